import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Attributes } from '#contracts/attributes';
import { type EventType, SCHEMA_VERSION, type StoredEvent } from '#contracts/events';
import { type EventRow, upcast } from '#contracts/upcast';
import type { StreamVersion } from './append.js';
import { type Queryable, type QueryOptions, QUICK_TIMEOUT_MS } from './database.js';

export interface EventFilter {
  readonly after: number;
  /** Inclusive. */
  readonly to?: number | undefined;
  readonly limit?: number | undefined;
  readonly types?: readonly EventType[] | undefined;
  readonly tenantId?: string | undefined;
  readonly operationId?: string | undefined;
  /** Only events that carry all of these. */
  readonly attributes?: Attributes | undefined;
}

type Columns = { [Field in Exclude<keyof EventRow, 'data'>]: EventRow[Field][] } & { data: string | null };

/**
 * Runs a select of whole rows of `earmark.events` and keeps its order. They come as one row of arrays, which is quicker
 * to parse than a row each, and lets Postgres finish a page while Node is too busy to read from the socket.
 */
export async function selectRows(
  database: Queryable,
  select: string,
  values: unknown[],
  options?: QueryOptions,
): Promise<EventRow[]> {
  // No JSON text contains \x1e.
  const [page] = (await database.query<Columns>(
    `select to_json(array_agg(position)) as position, to_json(array_agg(type)) as type,
       to_json(array_agg(tenant_id)) as "tenantId", to_json(array_agg(operation_id)) as "operationId",
       to_json(array_agg(version)) as version, to_json(array_agg(schema_version)) as "schemaVersion",
       to_json(array_agg(round(date_part('epoch', time) * 1000)::bigint)) as "timeMs",
       string_agg(data::text, E'\\x1e') as data
     from (${select}) e`,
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
  return (page.data?.split('\x1e') ?? []).map(rowAt) as EventRow[];
}

/** As `selectRows`, with each event upcast to the current schema version. */
export async function selectEvents(...query: Parameters<typeof selectRows>): Promise<StoredEvent[]> {
  return (await selectRows(...query)).map(upcast);
}

/** Filters on an event's type or data let this through, so that the upcaster refuses it and it is never skipped. */
export const IS_NEWER = `schema_version > ${SCHEMA_VERSION}`;

/** In order of position. */
export function readEvents(database: Queryable, filter: EventFilter): Promise<StoredEvent[]> {
  const { after, to, limit, types, tenantId, operationId, attributes } = filter;
  return selectEvents(
    database,
    `select * from earmark.events
     where position > $1 and ($2::bigint is null or position <= $2)
       and ($3::text[] is null or type = any ($3) or ${IS_NEWER}) and ($4::text is null or tenant_id = $4)
       and ($5::jsonb is null or (data -> 'attributes')::jsonb @> $5 or ${IS_NEWER})
       and ($7::text is null or operation_id = $7)
     order by position limit $6`,
    [after, to, types, tenantId, attributes, limit, operationId],
  );
}

/** Few enough that a page's events die young, which spares the garbage collector. */
const PAGE_POSITIONS = 1000;

const PAGES_AHEAD = 2;

/** Pages through a range of the log in flat memory, reading the next pages while one is worked on. */
export async function* inPages<Event>(
  start: number,
  end: number,
  readPage: (after: number, to: number) => Promise<Event[]>,
): AsyncGenerator<{ events: Event[]; position: number }> {
  const pages: Promise<{ events: Event[]; position: number }>[] = [];
  for (let after = start; after < end || pages.length > 0;) {
    while (after < end && pages.length <= PAGES_AHEAD) {
      const position = Math.min(after + PAGE_POSITIONS, end);
      const page = readPage(after, position).then((events) => ({ events, position }));
      // The reader may stop before it asks for this page.
      page.catch(() => undefined);
      pages.push(page);
      after = position;
    }
    // A query is only sent once the event loop turns.
    await nextTurn();
    yield await (pages.shift() as (typeof pages)[number]);
  }
}

export function scanEvents(
  database: Queryable,
  filter: EventFilter & { to: number },
): AsyncGenerator<{ events: StoredEvent[]; position: number }> {
  return inPages(filter.after, filter.to, (after, to) => readEvents(database, { ...filter, after, to }));
}

/** The events of each stream after the version given, each stream's in order. */
export function readStreams(database: Queryable, streams: readonly StreamVersion[]): Promise<StoredEvent[]> {
  return selectEvents(
    database,
    `select e.* from unnest($1::text[], $2::text[], $3::integer[]) s (tenant_id, operation_id, version), lateral (
       select * from earmark.events e
       where e.operation_id = s.operation_id and e.tenant_id = s.tenant_id and e.version > s.version order by e.version
     ) e`,
    [
      streams.map((stream) => stream.tenantId),
      streams.map((stream) => stream.operationId),
      streams.map((stream) => stream.version),
    ],
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
}

export function readControlEvents(
  database: Queryable,
  after: number,
  to: number,
  limit: number,
): Promise<StoredEvent[]> {
  return selectEvents(
    database,
    `select * from earmark.events e
     where e.operation_id = E'\\x1fcontrol' and e.position > $1 and e.position <= $2 order by e.position limit $3`,
    [after, to, limit],
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
}

/** The last position whose event was written at or before the time. Events are dated in the order of their positions. */
export async function positionAt(database: Queryable, timeMs: number): Promise<number> {
  const [found] = await database.query<{ position: number }>(
    `with recursive search (low, high) as (
       select 0::bigint, earmark.head()
       union all
       select case when early then middle else low end, case when early then high else middle - 1 end
       from search, lateral (select (low + high + 1) / 2 as middle) m,
         lateral (select coalesce((select round(date_part('epoch', time) * 1000) <= $1 from earmark.events where position = middle), false) as early) e
       where low < high
     ) select max(low)::float8 as position from search`,
    [timeMs],
  );
  return found?.position ?? 0;
}

export interface LedgerState {
  readonly id: string;
  /** Changes with the id, and when a dump is restored in place, which cuts no connection. */
  readonly incarnation: string;
  readonly epoch: number;
  /** The highest position seen before the log fell behind it; null while the ledger is trusted. */
  readonly lostPosition: number | null;
  readonly head: number;
  readonly controlHead: number;
  /** Whether `totals` is whole. */
  readonly complete: boolean;
  readonly nowMs: number;
}

/** One statement, so that all of it is of one moment. */
export async function readLedgerState(database: Queryable): Promise<LedgerState> {
  const rows = await database.query<LedgerState>(
    `select id, id || ' ' || tableoid as incarnation, epoch::float8, lost_position::float8 as "lostPosition",
       earmark.head()::float8 as head,
       (select coalesce(max(position), 0)::float8 from earmark.events where operation_id = E'\\x1fcontrol') as "controlHead",
       exists (select from earmark.totals where counter = '' and used = 1) as complete,
       date_part('epoch', clock_timestamp()) * 1000 as "nowMs"
     from earmark.ledger`,
    [],
    { name: 'ledger-state', timeoutMs: QUICK_TIMEOUT_MS },
  );
  return rows[0] as LedgerState;
}
