import { max } from '#domain/amounts';
import type { Total } from '#domain/limits/counter-changes';
import type { Guard } from '#domain/limits/guard';
import type { Prechecked } from './job.js';

/** The append must find that each tenant holds all the capacity that these entries give back. */
export function returnGuards(writing: readonly Prechecked[]): Guard[] {
  const returned = new Map<string, bigint>();
  for (const { plan } of writing)
    for (const { counter, used } of plan.returns) returned.set(counter, (returned.get(counter) ?? 0n) + used);
  return [...returned].map(([counter, amount]) => ({ totals: [counter], maxLevel: -amount }));
}

const heldAt = (totals: ReadonlyMap<string, Total>, counter: string): bigint =>
  max(0n, -(totals.get(counter)?.used ?? 0n));

/** The entries that give back more than their tenant holds, each after those before it that do not. */
export function overReturning(entries: readonly Prechecked[], totals: ReadonlyMap<string, Total>): Set<Prechecked> {
  const over = new Set<Prechecked>();
  const left = new Map<string, bigint>();
  const leftOf = (counter: string): bigint => left.get(counter) ?? heldAt(totals, counter);
  for (const entry of entries) {
    const { returns } = entry.plan;
    if (!entry.writes) continue;
    if (returns.some(({ counter, used }) => used > leftOf(counter))) over.add(entry);
    else for (const { counter, used } of returns) left.set(counter, leftOf(counter) - used);
  }
  return over;
}

/** What the entry's tenant holds, by counter, with what earlier passes found of its other counters. */
export function holdingsOf({ job, plan }: Prechecked, totals: ReadonlyMap<string, Total>): Map<string, bigint> {
  const holdings = new Map(job.holdings);
  for (const { counter } of plan.returns) holdings.set(counter, heldAt(totals, counter));
  return holdings;
}
