import type { EventRow } from '#contracts/upcast';
import { timestamp } from '#domain/timestamp';
import type { Queryable } from './database.js';
import { inPages, type Page, pageTo, selectRows } from './event-pages.js';

/** The first page of a range of the log as it is stored, for readers that copy it. */
export async function readRows(database: Queryable, after: number, to: number): Promise<Page<EventRow>> {
  const select = 'select * from earmark.events where position > $1 and position <= $2 order by position';
  return pageTo(to, await selectRows(database, select, [after, to]));
}

export async function* scanRows(database: Queryable, after: number, to: number): AsyncGenerator<EventRow[]> {
  for await (const { events } of inPages(after, to, (from, until) => readRows(database, from, until))) yield events;
}

/** Adds rows to the log, or to a table that begins with its columns. No id may contain \x1e. */
export async function insertRows(
  session: Queryable,
  rows: readonly EventRow[],
  table = 'earmark.events',
): Promise<void> {
  if (rows.length === 0) return;
  const list = (textOf: (row: EventRow) => string | number): string => `\x1e${rows.map(textOf).join('\x1e')}`;
  await session.query(
    `insert into ${table} select * from unnest(
       earmark.split($1)::bigint[], earmark.split($2)::timestamptz[], earmark.split($3)::integer[], earmark.split($4)::smallint[],
       earmark.split($5), earmark.split($6), earmark.split($7), earmark.split($8)::json[])`,
    [
      list((row) => row.position),
      list((row) => timestamp(row.timeMs)),
      list((row) => row.version),
      list((row) => row.schemaVersion),
      list((row) => row.type),
      list((row) => row.tenantId),
      list((row) => row.operationId),
      list((row) => row.data),
    ],
  );
}

/** Of the operations reserved before a time, those with no ending up to a position: how many, and the first few. */
export function openOperations(
  database: Queryable,
  beforeMs: number,
  position: number,
): Promise<{ tenantId: string; operationId: string; count: number }[]> {
  return database.query(
    `select tenant_id as "tenantId", operation_id as "operationId", (count(*) over ())::float8 as count
     from earmark.events r
     where type = 'Reserved' and time < $1 and position <= $2 and not exists (
       select from earmark.events e
       where e.operation_id = r.operation_id and e.tenant_id = r.tenant_id
         and e.type in ('Settled', 'Released', 'Expired') and e.position <= $2)
     order by position limit 3`,
    [timestamp(beforeMs), position],
    { timeoutMs: 0 },
  );
}
