import type { EventData, StoredEvent } from '#contracts/events';
import { countOf } from '#contracts/usage';
import { max } from '../amounts.js';
import { type CounterChange, counterChanges } from '../limits/counter-changes.js';
import { type Movement, movementsOf } from '../limits/movements.js';
import type { Rule } from '../policy/rule.js';
import { type CommandOf, privateStream } from './command.js';
import type { Draft } from './draft.js';

/** The changes by which a report gives capacity back. The append confirms that the tenant holds each. */
export function returnsOf({ tenant, command, events }: Draft): CounterChange[] {
  return counterChanges(tenant.returnShapes, command.tenantId, movementsOf(events)).filter(({ used }) => used > 0n);
}

/** Cancels an amount of a change to a capacity's returns, which is one of those that the movements make. */
function cancellation(
  rule: Rule,
  tenantId: string,
  movements: readonly Movement[],
  { shape, counter }: CounterChange,
  amount: bigint,
): EventData<'CapacityKept'> {
  const { attributes, timeMs } = movements.find(
    (movement) => counterChanges([shape], tenantId, [movement])[0]?.counter === counter,
  ) as Movement;
  const usage = { [shape.counts]: countOf(amount) };
  return { rule_id: rule.id, capacity: shape.baseId, attributes, used_at_ms: timeMs, usage };
}

/**
 * Cancels as much of what the draft gives back as the tenant does not hold. A reversed charge gives back too, so the
 * report stands as it was made, and `CapacityKept` corrects the counters.
 */
export function keepUnheldCapacity(draft: Draft, holdings: ReadonlyMap<string, bigint>): void {
  const movements = movementsOf(draft.events);
  for (const change of returnsOf(draft)) {
    const excess = change.used - (holdings.get(change.counter) ?? change.used);
    if (excess <= 0n) continue;
    const rule = draft.tenant.rules.find(({ shape }) => shape.id === change.shape.baseId) as Rule;
    draft.emit({ type: 'CapacityKept', data: cancellation(rule, draft.command.tenantId, movements, change, excess) });
  }
}

/** One counter of returns, as the log has moved it so far. */
interface Returned {
  /** What was given back, less what was used. */
  level: bigint;
  /** The highest level, which is all that was given back without being held. */
  peak: bigint;
  kept: bigint;
}

/** Follows the log, to find what tenants gave back without holding it while no rule checked that. */
export class UnheldCapacity {
  private readonly counters = new Map<string, Returned>();
  /** By counter: the command that keeps what the log has not kept yet. */
  readonly due = new Map<string, CommandOf<'keep'>>();

  /** `rules` are the tenant's capacity rules to follow. */
  read(event: StoredEvent, rules: readonly Rule[]): void {
    const { tenantId, position } = event;
    const movements = movementsOf([event]);
    for (const rule of rules) {
      for (const change of counterChanges(rule.returns ? [rule.returns.shape] : [], tenantId, movements)) {
        const { counter, used } = change;
        const returned = this.counters.get(counter) ?? { level: 0n, peak: 0n, kept: 0n };
        this.counters.set(counter, returned);
        if (event.type === 'CapacityKept') returned.kept -= used;
        else returned.level += used;
        returned.peak = max(returned.peak, returned.level);
        if (returned.peak <= returned.kept) {
          this.due.delete(counter);
          continue;
        }
        const body = cancellation(rule, tenantId, movements, change, returned.peak - returned.kept);
        this.due.set(counter, { name: 'keep', tenantId, operationId: privateStream('keep', counter, position), body });
      }
    }
  }
}
