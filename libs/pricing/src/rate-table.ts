import { formatMoney } from '#contracts/money';
import type { Usage } from '#contracts/usage';
import type { Origin } from '#domain/policy/prices';

/** Sums are kept in 10⁻¹⁸ USD, in which one token at any price per million is a whole number. */
export const SUBUNITS = 1_000_000n;

export interface Rate {
  /** 10⁻¹⁸ USD for one token or unit. */
  readonly each: bigint;
  /** As it is recorded: USD per million tokens, or per unit. */
  readonly label: string;
  readonly origin: Origin;
  /** The quantity that is billed for a count, if not the count itself. */
  readonly billed?: ((count: number) => number) | undefined;
}
export type Rates = ReadonlyMap<string, Rate>;
type Labels = Record<string, string>;

export const perMillion = (money: bigint, origin: Origin): Rate => ({ each: money, label: formatMoney(money), origin });
export const perUnit = (money: bigint, origin: Origin): Rate => ({
  ...perMillion(money, origin),
  each: money * SUBUNITS,
});

/** Each class of token, with the classes that count it too. A class comes before those it is within. */
export const TOKEN_CLASSES: Readonly<Record<string, readonly string[]>> = {
  cache_audio_read_tokens: ['cache_read_tokens', 'input_audio_tokens', 'input_tokens'],
  cache_image_read_tokens: ['cache_read_tokens', 'input_image_tokens', 'input_tokens'],
  cache_read_tokens: ['input_tokens'],
  cache_write_tokens: ['input_tokens'],
  cache_write_1h_tokens: ['input_tokens'],
  input_audio_tokens: ['input_tokens'],
  input_image_tokens: ['input_tokens'],
  input_video_tokens: ['input_tokens'],
  output_audio_tokens: ['output_tokens'],
  output_image_tokens: ['output_tokens'],
  output_video_tokens: ['output_tokens'],
  output_reasoning_tokens: ['output_tokens'],
  output_citation_tokens: ['output_tokens'],
  input_tokens: [],
  output_tokens: [],
};

export interface CostSum {
  /** In 10⁻¹⁸ USD. Undefined if nothing had a price. */
  sum: bigint | undefined;
  /** The rates that were applied. */
  rates: Labels | undefined;
  unpriced: boolean;
}

interface PricedClass {
  readonly name: string;
  readonly rate: Rate;
  /** The later entries of the table that count these tokens too. */
  readonly within: readonly number[];
  /** Cheaper than a class it is within, so an estimate must not rely on it. */
  readonly saving: boolean;
}

/** One model's token rates at one context size. A class with no rate is billed as the class it is within. */
export class RateTable {
  private readonly classes: readonly PricedClass[];
  /** A fee for each call that used tokens. */
  private readonly fee: Rate | undefined;

  constructor(
    readonly aboveInputTokens: number,
    readonly rates: Rates,
  ) {
    const names = Object.keys(TOKEN_CLASSES).filter((name) => rates.has(name));
    this.classes = names.map((name) => {
      const rate = rates.get(name)!;
      const wider = TOKEN_CLASSES[name]!.filter((other) => rates.has(other));
      const saving = wider.some((other) => rates.get(other)!.each > rate.each);
      return { name, rate, saving, within: wider.map((other) => names.indexOf(other)) };
    });
    this.fee = rates.get('requests');
  }

  sumCost(counts: Usage, upperBound: boolean): CostSum {
    const { classes } = this;
    const input = counts.input_tokens as number | undefined;
    const output = counts.output_tokens as number | undefined;
    const unpriced = (!!input && !this.rates.has('input_tokens')) || (!!output && !this.rates.has('output_tokens'));
    const left = classes.map(({ name }) => (counts[name] as number) ?? 0);
    let sum = 0n;
    let rates: Labels | undefined;
    for (const [index, { name, rate, within, saving }] of classes.entries()) {
      let count = left[index]!;
      if (count <= 0 || (upperBound && saving)) continue;
      for (const wider of within) count = Math.min(count, left[wider]!);
      if (count <= 0) continue;
      for (const wider of within) left[wider]! -= count;
      sum += BigInt(count) * rate.each;
      (rates ??= {})[name] = rate.label;
    }
    if (!rates) {
      const explicitZero = !unpriced && classes.length > 0 && (input ?? output) !== undefined;
      return { sum: explicitZero ? 0n : undefined, rates: undefined, unpriced };
    }
    if (this.fee) rates.requests = this.fee.label;
    return { sum: sum + (this.fee?.each ?? 0n), rates, unpriced };
  }
}

/** Everything that prices a call. */
export interface Tariff {
  /** From the largest context down; the last applies to any size. Never empty. */
  readonly tables: readonly RateTable[];
  /** Per-unit rates; the first that names a resource prices it. */
  readonly units: readonly Rates[];
  /** All output is `output_image_tokens`, unless the counts have that class. */
  readonly makesImages: boolean;
}

/** A tier is a cliff: once all input is strictly above it, every token of the call has its rates. */
export function sumCost({ tables, units, makesImages }: Tariff, given: Usage, upperBound: boolean): CostSum {
  const counts = makesImages ? { output_image_tokens: given.output_tokens, ...given } : given;
  const input = (counts.input_tokens as number | undefined) ?? 0;
  let tier = 0;
  while (tier < tables.length - 1 && input <= tables[tier]!.aboveInputTokens) tier++;
  const result = tables[tier]!.sumCost(counts, upperBound);
  if (units.length === 0) return result;
  for (const resource in counts) {
    if (resource === 'input_tokens' || resource === 'output_tokens') continue;
    const rate = units.find((rates) => rates.has(resource))?.get(resource);
    const count = counts[resource];
    if (!rate || typeof count !== 'number') continue;
    result.sum ??= 0n;
    if (count <= 0) continue;
    result.sum += BigInt(rate.billed?.(count) ?? count) * rate.each;
    (result.rates ??= {})[resource] = rate.label;
  }
  return result;
}
