import type { Queryable } from './database.js';

export const ROLLUP_READER = 'spend';

/** Adds sums and blocks to the rollups, and moves their reader from $1 to $2. Does nothing unless the reader is at $1. */
export const ROLL_UP = 'select earmark.roll_up($1, $2, $3, $4, $5)';

/** Brings `earmark.open_reservations` from one position to another, and moves its reader with it. */
export async function trackReservations(database: Queryable, after: number, to: number): Promise<void> {
  await database.query('select earmark.track_reservations($1, $2)', [after, to]);
}

export interface OpenReservation {
  readonly expiresAtMs: number;
  readonly tenantId: string;
  readonly operationId: string;
}

/** A page of the open reservations that expire by `untilMs`, soonest first. */
export function readExpiring(
  database: Queryable,
  after: OpenReservation,
  untilMs: number,
  limit: number,
): Promise<OpenReservation[]> {
  return database.query<OpenReservation>(
    `select expires_at_ms::float8 as "expiresAtMs", tenant_id as "tenantId", operation_id as "operationId"
     from earmark.open_reservations
     where expires_at_ms between $1 and $4 and (expires_at_ms, tenant_id, operation_id) > ($1, $2, $3)
     order by expires_at_ms, tenant_id, operation_id limit $5`,
    [after.expiresAtMs, after.tenantId, after.operationId, untilMs, limit],
  );
}
