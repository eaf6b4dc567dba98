import type { Queryable } from './database.js';

/** The most positions that one query searches. It is also the size of a block in `earmark.tenant_ranges`. */
const SEARCH_POSITIONS = 8192;

/**
 * The next range of the log in which the tenant, or anyone, may have events after a position. It is empty at the end of
 * the log. Past the rollups' position nothing is known, so every range is searched.
 */
export async function nextRange(
  database: Queryable,
  after: number,
  tenantId: string | undefined,
): Promise<{ after: number; to: number; head: number }> {
  const [{ first, last, indexed, head }] = (await database.query(
    `select r.first_position::float8 as first, r.last_position::float8 as last,
       earmark.reader_position('spend')::float8 as indexed, earmark.head()::float8 as head
     from (select) one left join lateral (
       select * from earmark.tenant_ranges
       where tenant_id = $2 and block >= $1::bigint / ${SEARCH_POSITIONS} and last_position > $1 order by block limit 1
     ) r on true`,
    [after, tenantId],
  )) as [{ first: number | null; last: number | null; indexed: number; head: number }];
  const skipTo = tenantId === undefined ? after : Math.min(indexed, head, (first ?? Infinity) - 1);
  const from = Math.max(after, skipTo);
  return { after: from, to: Math.min(head, from + SEARCH_POSITIONS, last ?? Infinity), head };
}
