import type { Check } from './check.js';

/** What the append must find true of one counter, under the log's lock, before it writes a batch. */
export interface Guard {
  readonly totals: readonly string[];
  /** The highest sum of those totals at which all of the batch's admissions fit. */
  readonly maxLevel: bigint;
}

/** Takes the checks of each admission that is about to be written, in order. Each needs room after those before it. */
export function guardsOf(admissions: Iterable<readonly Check[]>): Guard[] {
  const guards = new Map<string, Guard>();
  const taken = new Map<string, bigint>();
  for (const checks of admissions) {
    for (const { counter, totals, maxLevel: alone } of checks) {
      if (alone === undefined || totals.length === 0) continue;
      const maxLevel = alone - (taken.get(counter) ?? 0n);
      const lowest = guards.get(counter)?.maxLevel;
      if (lowest === undefined || maxLevel < lowest) guards.set(counter, { totals, maxLevel });
    }
    for (const { counter, totals, takes, amount } of checks) {
      if (takes && totals.length > 0) taken.set(counter, (taken.get(counter) ?? 0n) + amount);
    }
  }
  return [...guards.values()];
}
