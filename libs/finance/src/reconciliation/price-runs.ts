import type { TokenClass } from '#contracts/finance';
import { SEPARATOR } from '#contracts/text';
import { CLASSES, type Comparison, costOf, hasClassCosts, listedCost } from './comparison.js';
import { abs } from '../shares.js';

/** The provider's cost against the ledger's. */
export interface Ratio {
  readonly billed: bigint;
  readonly booked: bigint;
  readonly rounding: bigint;
}

export type Ratios = Partial<Record<TokenClass | 'all', Ratio>>;

/** A run of days at one ratio may be broken by days that also differ for another cause. */
const MAX_STEP = 4;

export const isSameRatio = (a: Ratio, b: Ratio): boolean =>
  abs(a.billed * b.booked - b.billed * a.booked) <= a.rounding * b.booked + b.rounding * a.booked;

/** Undefined unless the two sides differ by clearly more than rounding. */
export function ratioOf(comparison: Comparison, series: keyof Ratios): Ratio | undefined {
  const { cost, classCosts, rounding } = comparison;
  if (cost === undefined || (series !== 'all' && !hasClassCosts(comparison))) return undefined;
  const billed = series === 'all' ? cost : (classCosts?.[series] ?? 0n);
  const booked = series === 'all' ? costOf(comparison.booked) : listedCost(comparison, series);
  return billed > 0n && booked > 0n && abs(billed - booked) > 3n * rounding ? { billed, booked, rounding } : undefined;
}

function runsIn(own: readonly (Ratio | undefined)[]): (Ratio | undefined)[] {
  const runs = own.map((): Ratio | undefined => undefined);
  for (const [from, a] of own.entries()) {
    for (let to = from + 1; a && to <= from + MAX_STEP; to++) {
      const b = own[to];
      // The same amount added each day is no sign of a price: the difference has to grow with the usage.
      if (!b || !isSameRatio(a, b) || abs(a.billed - a.booked - b.billed + b.booked) <= 2n * (a.rounding + b.rounding))
        continue;
      for (let day = from; day <= to; day++) runs[day] ??= a.booked > b.booked ? a : b;
    }
  }
  const extend = (day: number, neighbour: number): void => {
    const [ratio, run] = [own[day], runs[neighbour]];
    if (ratio && run && isSameRatio(ratio, run)) runs[day] = ratio;
  };
  for (const day of own.keys()) extend(day, day);
  for (const day of own.keys()) extend(day, day - 1);
  for (let day = own.length; day-- > 0;) extend(day, day + 1);
  return runs;
}

/** Finds price changes from costs alone: runs of days with different usage and the same ratio. Days must be in order. */
export function priceRuns(comparisons: readonly Comparison[]): Map<Comparison, Ratios> {
  const withSpend = comparisons.filter(({ booked }) => booked.length > 0);
  const byModel = Map.groupBy(withSpend, ({ provider, key }) => [provider, key].join(SEPARATOR));
  const found = new Map<Comparison, Ratios>();
  for (const days of byModel.values()) {
    for (const series of ['all', ...CLASSES] as const) {
      const runs = runsIn(days.map((day) => ratioOf(day, series)));
      for (const [index, day] of days.entries()) {
        if (runs[index]) found.set(day, { ...found.get(day), [series]: runs[index] });
      }
    }
  }
  return found;
}
