import { type Cause, type TokenClass, tokenClass } from '#contracts/finance';
import type { Usage } from '#contracts/usage';
import type { Tokens } from '../bills/bill-entry.js';
import { abs, sum } from '../shares.js';

export const CLASSES = tokenClass.options;
export type ClassAmounts = Partial<Record<TokenClass, bigint>>;

interface Unpriced {
  charges: number;
  tokens: number;
}

/** Where an amount is booked. */
export interface Account {
  readonly tenantId: string;
  readonly model: string | undefined;
  readonly provider: string | undefined;
}

/** One account's spend on one day, as it was before any reconciliation. */
export interface Booked extends Account {
  cost: bigint;
  estimatedCost: bigint;
  readonly tokens: Tokens;
  readonly unpriced: Unpriced;
  attempts: number;
  /** What its tokens cost by the price list. */
  listed: ClassAmounts;
}

/** A correction to one account for one cause. */
export interface Part extends Account {
  readonly cause: Cause;
  cost: bigint;
  readonly tokens: Tokens;
  /** The unpriced charges whose cost this gives. */
  priced?: Unpriced | undefined;
}

/** What a reconciliation writes in the `details` of its adjustments. */
export type AdjustmentDetails = {
  readonly cause: Cause;
  readonly reconciliation_id: string;
  readonly files: string[];
  readonly match: Record<string, string>;
  /** How many adjustments the reconciliation had for this day and model, so that an interrupted run is detected. */
  readonly parts: number;
  readonly corrected_in?: string | undefined;
  readonly provider_cost?: string | undefined;
  readonly provider_tokens?: Tokens | undefined;
};

export interface Posted extends Part {
  readonly trace: AdjustmentDetails;
}

/** Both sides of one provider's model on one UTC day. */
export interface Comparison {
  readonly day: string;
  /** As `modelKey` spells it. */
  readonly key: string;
  readonly provider: string | undefined;
  /** The file's side. Cost and tokens are undefined if no file gives them for this day. */
  model: string | undefined;
  cost: bigint | undefined;
  rounding: bigint;
  classCosts: ClassAmounts | undefined;
  tokens: Tokens | undefined;
  requests: number | undefined;
  /** The ledger's side. */
  readonly booked: Booked[];
  /** Oldest first. */
  readonly posted: Posted[];
  /** Set if this compares only what a later month's bill adds to the day. `accounts` has that day's spend. */
  readonly correction?: { readonly month: string; readonly accounts: readonly (Account & { cost: bigint })[] };
}

export const costOf = (lines: readonly { cost: bigint }[]): bigint => sum(lines, ({ cost }) => cost);

export const countOf = (lines: readonly { tokens: Tokens }[], name: TokenClass): number =>
  lines.reduce((count, { tokens }) => count + (tokens[name] ?? 0), 0);

export const hasTokens = (tokens: Tokens | undefined): boolean => CLASSES.some((name) => tokens?.[name]);

export const listedCost = ({ booked }: Comparison, name: TokenClass): bigint =>
  sum(booked, ({ listed }) => listed[name] ?? 0n);

/** The rollups keep no cost by class, so it is known only where the price list reproduces the cost in the books. */
export function hasClassCosts(comparison: Comparison): boolean {
  const { booked, classCosts, rounding } = comparison;
  return (
    classCosts !== undefined && abs(sum(CLASSES, (name) => listedCost(comparison, name)) - costOf(booked)) <= rounding
  );
}

/** The file's tokens in all five classes. A class that it counts within its input is taken to be as the ledger has it. */
export function inAllClasses(tokens: Tokens, lines: readonly { tokens: Tokens }[]): Required<Tokens> {
  const all = { input: 0, cache_read: 0, cache_write: 0, cache_write_1h: 0, output: 0, ...tokens };
  for (const name of ['cache_read', 'cache_write', 'cache_write_1h'] as const) {
    if (tokens[name] !== undefined) continue;
    all[name] = Math.max(0, Math.min(all.input, countOf(lines, name)));
    all.input -= all[name];
  }
  return all;
}

export function tokensOf(usage: Usage): Tokens {
  const count = (resource: string): number => Number(usage[resource] ?? 0);
  const cached = {
    cache_read: count('cache_read_tokens'),
    cache_write: count('cache_write_tokens'),
    cache_write_1h: count('cache_write_1h_tokens'),
  };
  const input = count('input_tokens') - cached.cache_read - cached.cache_write - cached.cache_write_1h;
  return { input, ...cached, output: count('output_tokens') };
}

export function usageOf(tokens: Tokens): Usage {
  const { input = 0, cache_read: reads = 0, cache_write: writes = 0, cache_write_1h: long = 0, output = 0 } = tokens;
  const counts = {
    input_tokens: input + reads + writes + long,
    cache_read_tokens: reads,
    cache_write_tokens: writes,
    cache_write_1h_tokens: long,
    output_tokens: output,
  };
  return Object.fromEntries(Object.entries(counts).filter(([, count]) => count !== 0));
}
