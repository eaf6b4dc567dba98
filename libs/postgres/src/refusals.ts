import type { Attributes } from '#contracts/attributes';
import type { RefusalRow, Refusals } from '#contracts/refusals';
import { fairLevel } from '#domain/shares';
import { type Queryable, QUICK_TIMEOUT_MS } from './database.js';

/** Every time zone's hours and days start on a quarter of an hour. */
export const REFUSAL_BUCKET_MS = 900_000;

export interface StoredRefusals {
  readonly time: string;
  readonly id: string;
  readonly tenant_id: string | undefined;
  readonly rule_id: string | undefined;
  readonly scope: Attributes | undefined;
  readonly attributes: Attributes;
  readonly reason_code: string;
  readonly shadow: boolean;
  count: number;
}

export async function writeRefusals(database: Queryable, rows: readonly StoredRefusals[]): Promise<void> {
  await database.query(
    `insert into earmark.refusals as r select * from json_populate_recordset(null::earmark.refusals, $1)
     on conflict (time, id) do update set count = greatest(r.count, excluded.count)`,
    [JSON.stringify(rows)],
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
}

/** Deletes what is older than `beforeMs`. Past `maxRows`, the tenants that have the most lose their oldest buckets. */
export async function pruneRefusals(database: Queryable, beforeMs: number, maxRows: number): Promise<void> {
  await database.query('delete from earmark.refusals where time < $1', [new Date(beforeMs)]);
  const tenants = await database.query<{ id: string | null; rows: number }>(
    'select tenant_id as id, count(*)::integer as rows from earmark.refusals group by 1',
  );
  const level = Math.ceil(
    fairLevel(
      tenants.map(({ rows }) => rows),
      maxRows,
    ),
  );
  const own = '(tenant_id = $1 or tenant_id is null and $1 is null)';
  for (const { id } of tenants.filter(({ rows }) => rows > level)) {
    await database.query(
      `delete from earmark.refusals
       where ${own} and time < (select time from earmark.refusals where ${own} order by time desc offset $2 limit 1)`,
      [id, level - 1],
    );
  }
}

export interface RefusalFilter {
  readonly fromMs: number | undefined;
  readonly toMs: number | undefined;
  readonly groupBy: readonly string[];
  readonly interval: string | undefined;
  readonly timezone: string;
  readonly columns: Readonly<Record<'tenant_id' | 'rule_id' | 'reason_code' | 'shadow', string | boolean | undefined>>;
  readonly attributes: Attributes;
  readonly limit: number;
}

/** An answer is truncated once its groups take this much. */
const MAX_ANSWER_BYTES = 2 << 20;

const GROUP_COLUMNS = new Set(['tenant_id', 'rule_id', 'scope', 'reason_code']);

export async function readRefusals(database: Queryable, filter: RefusalFilter): Promise<Refusals> {
  const { fromMs, toMs, groupBy, interval, timezone, columns, attributes, limit } = filter;
  const values: unknown[] = [];
  const bind = (value: unknown): string => `$${values.push(value)}`;
  const conditions = [`attributes @> ${bind(JSON.stringify(attributes))}`];
  if (fromMs !== undefined) conditions.push(`time > ${bind(new Date(fromMs - REFUSAL_BUCKET_MS))}`);
  if (toMs !== undefined) conditions.push(`time < ${bind(new Date(toMs))}`);
  for (const [column, value] of Object.entries(columns))
    if (value !== undefined) conditions.push(`${column} = ${bind(value)}`);
  const groups = groupBy.map((name) => (GROUP_COLUMNS.has(name) ? name : `attributes ->> ${bind(name)}::text`));
  const rows = await database.query<{
    period: Date | null;
    groups: unknown[];
    shadow: boolean;
    count: string;
    found: number;
  }>(
    `select * from (
       select *, count(*) over ()::integer as found, sum(octet_length(groups::text)) over (order by period, count desc, groups, shadow) as bytes
       from (
         select ${interval ? `date_trunc(${bind(interval)}, time, ${bind(timezone)})` : 'null::timestamptz'} as period,
           jsonb_build_array(${groups.join(', ')}) as groups, shadow, sum(count) as count
         from earmark.refusals where ${conditions.join(' and ')}
         group by 1, 2, 3 order by 1, 4 desc, 2, 3 limit ${bind(limit + 1)}
       ) counted
     ) measured where bytes <= ${MAX_ANSWER_BYTES} order by bytes limit ${bind(limit)}`,
    values,
  );
  return {
    rows: rows.map((row): RefusalRow => ({
      period: row.period?.toISOString(),
      ...Object.fromEntries(groupBy.map((name, index) => [name, row.groups[index]])),
      shadow: row.shadow,
      count: Number(row.count),
    })),
    truncated: rows.length < (rows[0]?.found ?? 0),
  };
}
