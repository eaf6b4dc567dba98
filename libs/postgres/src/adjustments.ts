import { setTimeout as sleep } from 'node:timers/promises';
import type { EventData, StoredEvent } from '#contracts/events';
import { Fault } from '#contracts/problem';
import type { Period } from '#domain/limits/window';
import type { Database, Queryable } from './database.js';
import { eachPage, pageTo, selectEvents } from './event-pages.js';

type AdjustedEvent = Extract<StoredEvent, { type: 'Adjusted' }>;

const LOCK_WAIT_MS = 60_000;
const LOCK_POLL_MS = 200;

/** Runs the job under an advisory lock, because two concurrent runs would each post the same corrections. */
export async function withCorrectionsLock<Result>(database: Database, job: () => Promise<Result>): Promise<Result> {
  // Waiting inside Postgres would hold connections that the running job needs.
  for (const untilMs = performance.now() + LOCK_WAIT_MS; performance.now() < untilMs; await sleep(LOCK_POLL_MS)) {
    const done = await database.session(async (session) => {
      const [lock] = await session.query<{ taken: boolean }>(
        "select pg_try_advisory_lock(hashtextextended('earmark corrections', 0)) as taken",
      );
      return lock?.taken ? { result: await job() } : undefined;
    });
    if (done) return done.result;
  }
  throw new Fault('overloaded', 'Another reconciliation or repricing is being applied. Try again when it is done.');
}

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
