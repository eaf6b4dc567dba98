import { PLATFORM, type StoredEvent } from '#contracts/events';
import { addTotal, counterChanges, type Total } from '#domain/limits/counter-changes';
import { movementsOf } from '#domain/limits/movements';
import { parseCounter, type Shape } from '#domain/limits/shape';
import type { Queryable } from '#postgres/database';
import { scanEvents } from '#postgres/read-events';
import type { TotalDrift, TotalsSnapshot } from '#postgres/totals-snapshot';

export interface Recount {
  /** The shapes to count for a tenant's events. Live traffic must be counting them too. */
  readonly shapesOf: (tenantId: string) => readonly Shape[];
  /** Reads only this tenant's events. */
  readonly tenantId?: string | undefined;
  /** Called with each page of events and its last position, so that the caller needs no scan of its own. */
  readonly read?: ((events: readonly StoredEvent[], position: number) => void | Promise<void>) | undefined;
}

/** Counters held in memory before they are flushed to a scratch table. */
const MAX_PENDING = 50_000;

/**
 * Recounts the log up to the snapshot's position, and yields how `totals` differed from it then. `verify` reports the
 * drift; a replay and a new rule correct it. It is safe to interrupt: a second run finds what is left.
 */
export async function* recount(
  database: Queryable,
  snapshot: TotalsSnapshot,
  { shapesOf, tenantId, read }: Recount,
): AsyncGenerator<TotalDrift[]> {
  const { head } = snapshot.state;
  const pending = new Map<string, Total>();
  for await (const { events, position } of scanEvents(database, { after: 0, to: head, tenantId })) {
    for (const event of events) {
      for (const change of counterChanges(shapesOf(event.tenantId), event.tenantId, movementsOf([event]))) {
        addTotal(pending, change.counter, change);
      }
    }
    if (pending.size >= MAX_PENDING || position === head) {
      await snapshot.add(pending);
      pending.clear();
    }
    await read?.(events, position);
  }
  // Rows left over from removed rules are not drift.
  const isCounted = ({ counter }: TotalDrift): boolean => {
    const { shapeId, owner } = parseCounter(counter);
    return shapesOf(owner).some(({ id, platform }) => id === shapeId && platform === (owner === PLATFORM));
  };
  for await (const drifts of snapshot.drifts()) yield drifts.filter(isCounted);
}
