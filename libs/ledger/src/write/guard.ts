import { addTotal, type Total } from '#domain/limits/counter-changes';
import type { Guard } from '#postgres/append';
import type { Entry } from './entry.js';

/** For each gauge, the highest starting total under which every admission that is about to be written still fits. */
export function guardsOf(entries: readonly Entry[]): Guard[] {
  const gauges = new Map<string, { counters: string[]; taken: bigint; ceiling: bigint | undefined }>();
  for (const { writes, plan } of entries) {
    if (!writes || !plan.asking) continue;
    for (const check of plan.checks) {
      if (check.amount <= 0n || !check.durable) continue;
      let gauge = gauges.get(check.gauge);
      if (!gauge) gauges.set(check.gauge, (gauge = { counters: check.counters, taken: 0n, ceiling: undefined }));
      if (check.takes) gauge.taken += check.amount;
      if (check.bound === undefined) continue;
      const ceiling = check.bound - (check.fleeting ? gauge.taken + check.amount : gauge.taken);
      if (gauge.ceiling === undefined || ceiling < gauge.ceiling) gauge.ceiling = ceiling;
    }
  }
  return [...gauges.values()].filter((gauge): gauge is typeof gauge & Guard => gauge.ceiling !== undefined);
}

/** Gives each writing admission, in order, its true reading. One that does not fit stops writing, and leaves its room to the next. */
export function readInOrder(entries: readonly Entry[], totals: ReadonlyMap<string, Total>): void {
  const earlier = new Map<string, Total>();
  for (const entry of entries) {
    const { asking, checks } = entry.plan;
    if (!entry.writes || !asking) continue;
    for (const check of checks) {
      if (!check.durable) continue;
      check.read(totals, earlier.get(check.gauge));
      if (!check.refuses) continue;
      entry.writes = false;
      entry.disputed = true;
    }
    if (!entry.writes) continue;
    for (const { takes, durable, gauge, amount, uses } of checks) {
      if (takes && durable) addTotal(earlier, gauge, { used: uses, held: amount - uses });
    }
  }
}
