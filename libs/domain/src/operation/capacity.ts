import { max, min } from '../amounts.js';
import { type CounterChange, counterChanges } from '../limits/counter-changes.js';
import { movementsOf } from '../limits/movements.js';
import type { Draft } from './draft.js';

const returnsIn = (changes: readonly CounterChange[]): CounterChange[] =>
  changes.filter(({ shape, used }) => shape.isReturns && used > 0n);

/** The changes by which a report gives capacity back. The append confirms that the tenant holds each. */
export function returnsOf({ tenant, command, events }: Draft): CounterChange[] {
  return returnsIn(counterChanges(tenant.returnShapes, command.tenantId, movementsOf(events)));
}

/**
 * Cancels as much of what the draft gives back as the tenant does not hold. A reversed charge gives back too, so the
 * report stands as it was made, and `CapacityKept` corrects the counters.
 */
export function keepUnheldCapacity(draft: Draft, holdings: ReadonlyMap<string, bigint>): void {
  const { tenantId } = draft.command;
  const excess = new Map<string, bigint>();
  for (const { counter, used } of returnsOf(draft)) excess.set(counter, used - (holdings.get(counter) ?? used));

  for (const movement of movementsOf(draft.events)) {
    const returns = returnsIn(counterChanges(draft.tenant.returnShapes, tenantId, [movement]));
    const kept = new Map<string, bigint>();
    for (const { shape, counter, used } of returns)
      kept.set(shape.counts, max(kept.get(shape.counts) ?? 0n, min(used, excess.get(counter) ?? 0n)));
    const amounts = [...kept].filter(([, amount]) => amount > 0n);
    if (amounts.length === 0) continue;
    for (const { counter, shape } of returns)
      excess.set(counter, (excess.get(counter) ?? 0n) - (kept.get(shape.counts) ?? 0n));
    const usage = Object.fromEntries(amounts.map(([resource, amount]) => [resource, Number(amount)]));
    draft.emit({ type: 'CapacityKept', data: { attributes: movement.attributes, used_at_ms: movement.timeMs, usage } });
  }
}
