import { setImmediate as nextTurn } from 'node:timers/promises';
import type { StoredEvent } from '#contracts/events';
import { type EventRow, upcast } from '#contracts/upcast';
import type { Queryable, QueryOptions } from './database.js';

/** A page ends with the event that takes it to this size, so it always has one event, however large. */
const PAGE_BYTES = 1 << 20;

/** Some events in order, and the position up to which the log was read for them. */
export interface Page<Event> {
  readonly events: Event[];
  readonly position: number;
  readonly bytes: number;
}

/** The first rows of a select. `cutAt` is the position of the last, if the page is full and more may follow. */
export interface Selected<Event> {
  readonly events: Event[];
  readonly bytes: number;
  readonly cutAt: number | undefined;
}

type Columns = { [Field in Exclude<keyof EventRow, 'data'>]: EventRow[Field][] } & {
  data: string | null;
  bytes: number;
  full: boolean;
};

const ENVELOPE_BYTES = '150 + octet_length(tenant_id) + octet_length(operation_id)';
/** Only compressed data has to be read to be measured. */
const DATA_BYTES = `case when pg_column_compression(data) is null then pg_column_size(data) else octet_length(data::text) end`;

/**
 * Runs a select of whole rows of `earmark.events`, and gives a page of them in its order. Postgres runs the select no
 * further than the page goes. The rows come as one row of arrays, which is quicker to parse than a row each, and lets
 * Postgres finish a page while Node is too busy to read from the socket.
 */
export async function selectRows(
  database: Queryable,
  select: string,
  values: unknown[],
  options?: QueryOptions,
): Promise<Selected<EventRow>> {
  // No JSON text contains \x1e.
  const [page] = (await database.query<Columns>(
    `with selected as materialized (${select}), cut as (
       select count from (
         select row_number() over so_far as count, sum(${ENVELOPE_BYTES} + ${DATA_BYTES}) over so_far as bytes
         from selected window so_far as (rows unbounded preceding)
       ) sizes where bytes >= ${PAGE_BYTES} limit 1
     )
     select to_json(array_agg(position)) as position, to_json(array_agg(type)) as type,
       to_json(array_agg(tenant_id)) as "tenantId", to_json(array_agg(operation_id)) as "operationId",
       to_json(array_agg(version)) as version, to_json(array_agg(schema_version)) as "schemaVersion",
       to_json(array_agg(round(date_part('epoch', time) * 1000)::bigint)) as "timeMs",
       string_agg(data::text, E'\\x1e') as data, exists (table cut) as full,
       coalesce(sum(${ENVELOPE_BYTES}) + octet_length(string_agg(data::text, E'\\x1e')), 0)::float8 as bytes
     from (select * from selected limit (table cut)) e`,
    values,
    options,
  )) as [Columns];
  const rowAt = (data: string, index: number): unknown => ({
    position: page.position[index],
    type: page.type[index],
    tenantId: page.tenantId[index],
    operationId: page.operationId[index],
    version: page.version[index],
    schemaVersion: page.schemaVersion[index],
    timeMs: page.timeMs[index],
    data,
  });
  const events = (page.data?.split('\x1e') ?? []).map(rowAt) as EventRow[];
  return { events, bytes: page.bytes, cutAt: page.full ? page.position.at(-1) : undefined };
}

/** As `selectRows`, with each event upcast to the current schema version. */
export async function selectEvents(...query: Parameters<typeof selectRows>): Promise<Selected<StoredEvent>> {
  const selected = await selectRows(...query);
  return { ...selected, events: selected.events.map(upcast) };
}

/** The page of a select that is in order of position and ends at `to`. */
export const pageTo = <Event>(to: number, { events, bytes, cutAt }: Selected<Event>): Page<Event> => ({
  events,
  bytes,
  position: cutAt ?? to,
});

/** Reads from `after` to `to`, each page from where the one before it ended. */
export async function* eachPage<Event>(
  after: number,
  to: number,
  readPage: (after: number, to: number) => Promise<Page<Event>>,
): AsyncGenerator<Page<Event>> {
  while (after < to) {
    const page = await readPage(after, to);
    after = page.position;
    yield page;
  }
}

/** Few enough that a page's events die young, which spares the garbage collector. */
const PAGE_POSITIONS = 1000;

const PAGES_AHEAD = 2;

/** Pages through a long range of the log in flat memory, reading the next pages while one is worked on. */
export async function* inPages<Event>(
  start: number,
  end: number,
  readPage: (after: number, to: number) => Promise<Page<Event>>,
): AsyncGenerator<Page<Event>> {
  const ahead: { first: Promise<Page<Event>>; to: number }[] = [];
  for (let after = start; after < end || ahead.length > 0;) {
    while (after < end && ahead.length <= PAGES_AHEAD) {
      const to = Math.min(after + PAGE_POSITIONS, end);
      const first = readPage(after, to);
      // The reader may stop before it asks for this page.
      first.catch(() => undefined);
      ahead.push({ first, to });
      after = to;
    }
    // A query is only sent once the event loop turns.
    await nextTurn();
    const { first, to } = ahead.shift() as (typeof ahead)[number];
    const page = await first;
    yield page;
    yield* eachPage(page.position, to, readPage);
  }
}
