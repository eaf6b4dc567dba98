import type { Bill, TokenClass } from '#contracts/finance';
import { formatMoney, MONEY_PLACES } from '#contracts/money';
import { Fault } from '#contracts/problem';
import { SEPARATOR } from '#contracts/text';
import { max } from '#domain/amounts';
import { DAY_MS } from '#domain/limits/window';
import { addTokens, type BillEntry, type Tokens } from './bill-entry.js';
import { BillDays } from './bill-days.js';
import { readJsonBill } from './bill-json.js';
import { billLayout } from './bill-layouts.js';
import { BillOwners } from './bill-owners.js';
import { abs } from '../shares.js';
import { peek, readTable } from '#tabular/table';
import { dayOf } from '../utc-calendar.js';

const MAX_TOTALS = 200_000;
/** Providers add in floating point and spreadsheets keep about ten digits, so no amount is trusted beyond nine. */
const DIGITS = 10n ** 9n;

interface Total {
  readonly first: BillEntry;
  cost: bigint;
  size: bigint;
  costRows: bigint;
  /** Undefined once a row's cost has no class. */
  classCosts: Map<TokenClass, bigint> | undefined;
  tokens?: Tokens;
  requests?: number;
}

function add(total: Total, { cost, tokenClass, tokens, requests }: BillEntry): void {
  if (cost) {
    total.cost += cost.value;
    total.size += abs(cost.value);
    total.costRows++;
    if (tokenClass) total.classCosts?.set(tokenClass, (total.classCosts.get(tokenClass) ?? 0n) + cost.value);
    else if (cost.value !== 0n) total.classCosts = undefined;
  }
  if (tokens) total.tokens = addTokens(total.tokens ?? {}, tokens);
  if (requests !== undefined) total.requests = (total.requests ?? 0) + requests;
}

export const isJsonBill = (file: Buffer): boolean => /^\s*(?:\{|\[\s*[{\]])/.test(file.toString('utf8', 0, 1024));

/** Recognises a provider's file and adds it up by UTC day and model, as it streams past. */
export async function readBill(name: string, input: AsyncIterable<Uint8Array>): Promise<Bill> {
  const { head, whole } = await peek(input);
  const isJson = isJsonBill(head);
  const totals = new Map<string, Total>();
  const providers = new Set<string>();
  const covered = new BillDays(isJson);
  const owners = new BillOwners();
  let format: Bill['format'] | undefined;
  let [rows, skipped, firstMs, lastMs] = [0, 0, Infinity, -Infinity];
  // A spreadsheet drops trailing zeros, so the longest fraction shows how the file was rounded: to cents at worst.
  let places = 2;
  for await (const entry of isJson ? readJsonBill(whole) : readTable(whole, billLayout())) {
    const { timeMs, model, provider, correctedIn, cost, tokens } = entry;
    format = entry.format;
    rows++;
    [firstMs, lastMs] = [Math.min(firstMs, timeMs), Math.max(lastMs, timeMs)];
    covered.add(entry);
    owners.add(entry);
    if (entry.skipped) skipped++;
    if (provider !== undefined) providers.add(provider);
    if (!cost && !tokens) continue;
    if (cost && cost.value !== 0n) places = Math.max(places, cost.places);
    const key = [Math.floor(timeMs / DAY_MS), model, provider, correctedIn].join(SEPARATOR);
    let total = totals.get(key);
    if (!total) totals.set(key, (total = { first: entry, cost: 0n, size: 0n, costRows: 0n, classCosts: new Map() }));
    add(total, entry);
    if (totals.size > MAX_TOTALS)
      throw new Fault('body_too_large', `The file has over ${MAX_TOTALS} pairs of day and model: split it by date.`);
  }
  if (!format) throw new Fault('invalid_request', 'The file has no rows, so it covers no days.');

  const coverage = covered.list();
  const { days } = coverage;
  const leftOut = new Set(coverage.partial_days.filter((day) => !days.includes(day)));
  const kept = [...totals.values()].filter(({ first }) => first.correctedIn || !leftOut.has(dayOf(first.timeMs)));
  const rounding = max(10n ** BigInt(MONEY_PLACES - places) / 2n, 1000n);
  return {
    name: name.replace(/[\p{Cc}\p{Cs}]/gu, ' ').slice(-200),
    format,
    rows,
    skipped_rows: skipped,
    first_day: days[0] ?? dayOf(firstMs),
    last_day: days.at(-1) ?? dayOf(lastMs),
    ...coverage,
    empty_answer: isJson && format === 'openai-cost' && totals.size === 0,
    owners: owners.list(),
    has_cost: !format.endsWith('-usage'),
    has_tokens: kept.some(({ tokens }) => tokens),
    providers: [...providers],
    rounding: formatMoney(rounding),
    totals: kept.map(({ first, cost, size, costRows, classCosts, tokens, requests }) => ({
      day: dayOf(first.timeMs),
      model: first.model,
      provider: first.provider,
      corrected_in: first.correctedIn,
      cost: formatMoney(cost),
      rounding: formatMoney(max(costRows * rounding, size / DIGITS)),
      class_costs: classCosts && Object.fromEntries([...classCosts].map(([key, sum]) => [key, formatMoney(sum)])),
      tokens,
      requests,
    })),
  };
}
