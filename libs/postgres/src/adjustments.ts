import type { EventData, StoredEvent } from '#contracts/events';
import type { Period } from '#domain/limits/window';
import type { Queryable } from './database.js';
import { eachPage, pageTo, selectEvents } from './event-pages.js';

type AdjustedEvent = Extract<StoredEvent, { type: 'Adjusted' }>;

/** The adjustments of one kind to a period's books, oldest first. */
export async function readAdjustments(
  database: Queryable,
  kind: EventData<'Adjusted'>['kind'],
  { startMs, endMs }: Period,
  position: number,
): Promise<AdjustedEvent[]> {
  const select = `with dated as materialized (
      select * from earmark.events
      where type = 'Adjusted' and (data ->> 'used_at_ms')::bigint >= $1 and (data ->> 'used_at_ms')::bigint < $2
    ) select * from dated e where e.data ->> 'kind' = $3 and e.position > $4 and e.position <= $5 order by e.position`;
  const pages = eachPage(0, position, async (after, to) =>
    pageTo(to, await selectEvents(database, select, [startMs, endMs, kind, after, to])),
  );
  const found = [];
  for await (const { events } of pages) found.push(events);
  return found.flat() as AdjustedEvent[];
}
