import type { Attributes } from '#contracts/attributes';
import { type EventType, SCHEMA_VERSION, type StoredEvent } from '#contracts/events';
import type { StreamVersion } from './append.js';
import { type Queryable, QUICK_TIMEOUT_MS } from './database.js';
import { eachPage, inPages, type Page, pageTo, type Selected, selectEvents } from './event-pages.js';

export interface EventFilter {
  readonly after: number;
  /** Inclusive. */
  readonly to: number;
  readonly limit?: number | undefined;
  readonly types?: readonly EventType[] | undefined;
  readonly tenantId?: string | undefined;
  readonly operationId?: string | undefined;
  /** Only charges with this request id or response id. */
  readonly providerRequestId?: string | undefined;
  /** Only events that carry all of these. */
  readonly attributes?: Attributes | undefined;
}

/** Filters on an event's type or data let this through, so that the upcaster refuses it and it is never skipped. */
export const IS_NEWER = `schema_version > ${SCHEMA_VERSION}`;

// "offset 0" has the events found by an index, where the planner might walk the log in order.
const BY_OPERATION =
  '(select * from earmark.events where operation_id = $7 and ($4::text is null or tenant_id = $4) offset 0)';
const BY_PROVIDER_ID = `(
  select e.* from (
    select position from earmark.provider_ids where id_hash = hashtextextended($8, 0) and position > $1
    union select position from earmark.provider_ids_in(earmark.reader_position('spend'), $2) where id_hash = hashtextextended($8, 0)
  ) found, lateral (select * from earmark.events where position = found.position offset 0) e
)`;

/** One page, in order of position. It ends short of `to` if it is full, by its size or by `limit`. */
export async function readEvents(database: Queryable, filter: EventFilter): Promise<Page<StoredEvent>> {
  const { after, to, limit, types, tenantId, operationId, providerRequestId, attributes } = filter;
  const source =
    providerRequestId !== undefined ? BY_PROVIDER_ID : operationId !== undefined ? BY_OPERATION : 'earmark.events';
  const selected = await selectEvents(
    database,
    `select * from ${source} e where position > $1 and position <= $2
       and ($3::text[] is null or type = any ($3) or ${IS_NEWER}) and ($4::text is null or tenant_id = $4)
       and ($5::jsonb is null or (data -> 'attributes')::jsonb @> $5 or ${IS_NEWER})
       and ($7::text is null or operation_id = $7)
       and ($8::text is null or $8 in (data ->> 'provider_request_id', data ->> 'provider_response_id'))
     order by position limit $6`,
    [after, to, types, tenantId, attributes, limit, operationId, providerRequestId],
  );
  return pageTo(selected.events[(limit ?? 0) - 1]?.position ?? to, selected);
}

export function scanEvents(database: Queryable, filter: EventFilter): AsyncGenerator<Page<StoredEvent>> {
  return inPages(filter.after, filter.to, (after, to) => readEvents(database, { ...filter, after, to }));
}

/** The events of each stream after the version given, a page at a time. The streams come in turn, each in order. */
export async function* scanStreams(
  database: Queryable,
  streams: readonly StreamVersion[],
): AsyncGenerator<Selected<StoredEvent>> {
  while (streams.length > 0) {
    const page = await selectEvents(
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
    yield page;
    if (page.cutAt === undefined) return;
    const { tenantId, operationId, version } = page.events.at(-1) as StoredEvent;
    const reached = streams.findIndex((stream) => stream.operationId === operationId && stream.tenantId === tenantId);
    streams = [{ tenantId, operationId, version }, ...streams.slice(reached + 1)];
  }
}

export function scanControlEvents(database: Queryable, start: number, to: number): AsyncGenerator<Page<StoredEvent>> {
  const select = `select * from earmark.events
    where operation_id = E'\\x1fcontrol' and position > $1 and position <= $2 order by position`;
  return eachPage(start, to, async (after) =>
    pageTo(to, await selectEvents(database, select, [after, to], { timeoutMs: QUICK_TIMEOUT_MS })),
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
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
  return rows[0] as LedgerState;
}
