import { type Queryable, QUICK_TIMEOUT_MS } from './database.js';

/** A node that has gone quiet for this long no longer says which Redis is in use. */
const LEASE_MS = 3000;

/** What the node that has run longest last found in its Redis. Times are by the database's clock. */
export interface OldestUser {
  /** Null if no node is running. */
  readonly identity: string | null;
  readonly readAfterMs: number | null;
  readonly nowMs: number;
}

/** Notes the identity that a node found in its Redis after `readAfterMs`, or with null that it uses none. */
export async function compareRedis(
  database: Queryable,
  node: string,
  identity: string | null,
  readAfterMs: number,
): Promise<OldestUser> {
  const [oldest] = await database.query<OldestUser>(
    `select identity, read_after_ms as "readAfterMs", date_part('epoch', clock_timestamp()) * 1000 as "nowMs"
     from earmark.compare_redis($1, $2, $3, $4)`,
    [node, identity, readAfterMs, LEASE_MS],
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
  return oldest as OldestUser;
}
