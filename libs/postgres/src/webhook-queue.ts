import type { Queryable } from './database.js';

export interface Delivery {
  readonly id: string;
  readonly tenant_id: string;
  readonly position: number;
  readonly alerted_at_ms: number;
  readonly body: string;
  readonly failures: number;
}

/** One that is already waiting stays as it is. */
export async function queueDeliveries(database: Queryable, deliveries: readonly Delivery[]): Promise<void> {
  await database.query(
    `insert into earmark.webhook_queue (id, tenant_id, position, alerted_at_ms, body, failures)
     select id, tenant_id, position, alerted_at_ms, body, failures
     from json_populate_recordset(null::earmark.webhook_queue, $1) on conflict do nothing`,
    [JSON.stringify(deliveries)],
  );
}

/**
 * The deliveries to start beside those `underWay`, up to `perTenant` in all for each tenant. The tenants with the fewest
 * come first, and new alerts before retries. It skips through the index by tenant, so a long backlog costs nothing.
 */
export function dueDeliveries(
  database: Queryable,
  nowMs: number,
  underWay: readonly Delivery[],
  { perTenant, inAll }: { perTenant: number; inAll: number },
): Promise<Delivery[]> {
  return database.query<Delivery>(
    `with recursive tenants (tenant_id) as (
       select min(tenant_id) from earmark.webhook_queue
       union all
       select (select min(q.tenant_id) from earmark.webhook_queue q where q.tenant_id > t.tenant_id)
       from tenants t where t.tenant_id is not null
     )
     select id, q.tenant_id, position::float8, alerted_at_ms::float8, body, failures
     from tenants t, cardinality(array_positions($3::text[], t.tenant_id)) busy, lateral (
       select * from earmark.webhook_queue q
       where q.tenant_id = t.tenant_id and due_at_ms <= $1 and id <> all ($2::text[])
       order by due_at_ms, position limit $4 - busy
     ) q
     order by busy + row_number() over (partition by q.tenant_id order by due_at_ms, position), due_at_ms, position
     limit $5`,
    [
      Math.floor(nowMs),
      underWay.map(({ id }) => id),
      underWay.map(({ tenant_id }) => tenant_id),
      perTenant,
      inAll - underWay.length,
    ],
  );
}

export async function postponeDelivery(database: Queryable, id: string, dueAtMs: number): Promise<void> {
  await database.query('update earmark.webhook_queue set failures = failures + 1, due_at_ms = $2 where id = $1', [
    id,
    Math.floor(dueAtMs),
  ]);
}

export async function endDelivery(database: Queryable, id: string): Promise<void> {
  await database.query('delete from earmark.webhook_queue where id = $1', [id]);
}

export async function isRetrying(database: Queryable): Promise<boolean> {
  return (await database.query('select from earmark.webhook_queue where failures > 0 limit 1')).length > 0;
}
