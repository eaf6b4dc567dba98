import { type Queryable, QUICK_TIMEOUT_MS } from './database.js';

/** The times are by key id. Rows are locked in one order, since all nodes write them. */
export async function writeKeyUses(database: Queryable, uses: ReadonlyMap<string, number>): Promise<void> {
  await database.query(
    `insert into earmark.key_uses as k select * from unnest($1::text[], $2::bigint[]) order by 1
     on conflict (key_id) do update set used_at_ms = greatest(k.used_at_ms, excluded.used_at_ms)`,
    [[...uses.keys()], [...uses.values()].map(Math.floor)],
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
}

export async function readKeyUses(database: Queryable, keyIds: readonly string[]): Promise<Map<string, number>> {
  const rows = await database.query<{ key_id: string; used_at_ms: string }>(
    'select * from earmark.key_uses where key_id = any ($1)',
    [keyIds],
  );
  return new Map(rows.map((row) => [row.key_id, Number(row.used_at_ms)]));
}
