import { copyProjection, insertCounted, streamRows } from '#postgres/projection-copy';
import type { WriteBehind } from '#postgres/write-behind';
import { EXPIRY_READER, openReservationsReader } from '../projections/expiry.js';
import { streamKey } from '../scheduling/request.js';
import type { Ledger } from '../ledger.js';
import type { Audit } from './audit.js';
import { readerFindings, rebuilding } from './projection.js';

const check = 'open_reservations';

/** Reservations held in memory before they are handed to Postgres. */
const MAX_PENDING = 50_000;

/** Stands for an ending. An extension never shortens, so the greatest of an operation's times is the one that holds. */
const ENDED = Number.MAX_SAFE_INTEGER;

const DRIFTED = `
  select tenant_id, operation_id, s.expires_at_ms::float8 as stored, c.expires_at_ms::float8 as counted
  from stored_open_reservations s full join (
    select tenant_id, operation_id, max(expires_at_ms) as expires_at_ms from counted_open_reservations
    group by tenant_id, operation_id having max(expires_at_ms) < ${ENDED}
  ) c using (tenant_id, operation_id)
  where s.expires_at_ms is distinct from c.expires_at_ms`;

type Drifted = Record<'tenant_id' | 'operation_id', string> & Record<'stored' | 'counted', number | null>;

const standing = (expiresAtMs: number | null): string =>
  expiresAtMs === null ? 'not open' : `open until ${new Date(expiresAtMs).toJSON()}`;

/** Every reservation that is open at the reader's position is listed, with its expiry, and no other. */
export async function auditOpenReservations(ledger: Ledger, session: WriteBehind): Promise<Audit> {
  const at = await copyProjection(session, EXPIRY_READER, ['open_reservations']);
  const pending = new Map<
    string,
    { tenant_id: string; operation_id: string; expires_at_ms: number; opened: boolean }
  >();
  const hand = async (): Promise<void> => {
    await session.write(insertCounted('open_reservations', '$1'), [JSON.stringify([...pending.values()])]);
    pending.clear();
  };
  return {
    async read(events) {
      for (const { position, type, data, tenantId, operationId } of events) {
        const ends = type === 'Settled' || type === 'Released' || type === 'Expired';
        if (position > at.position || !(ends || type === 'Reserved' || type === 'Extended')) continue;
        const key = streamKey(tenantId, operationId);
        const opened = type === 'Reserved' || pending.get(key)?.opened === true;
        const expiry = ends ? ENDED : data.expires_at_ms;
        if (ends && opened) pending.delete(key);
        else pending.set(key, { tenant_id: tenantId, operation_id: operationId, expires_at_ms: expiry, opened });
      }
      if (pending.size >= MAX_PENDING) await hand();
    },
    async *findings() {
      await hand();
      yield* readerFindings(check, at);
      for await (const { stored, counted, ...id } of streamRows<Drifted>(session, DRIFTED)) {
        const difference = `is listed as ${standing(stored)}, and the log has it ${standing(counted)}`;
        yield { check, message: `Operation ${id.operation_id} of ${id.tenant_id} ${difference}.`, ...id };
      }
    },
    mend: rebuilding(ledger, openReservationsReader(ledger.database)),
  };
}
