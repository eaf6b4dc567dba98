import { ADD_COUNTED_RESERVATIONS, copyProjection, driftedReservations, ENDED } from '#postgres/projection-drift';
import type { LongJob } from '#postgres/long-job';
import { EXPIRY_READER, openReservationsReader } from '../projections/expiry.js';
import { streamKey } from '../scheduling/request.js';
import type { Ledger } from '../ledger.js';
import type { Verifier } from './verifier.js';
import { readerFindings, rebuilding } from './projection.js';

const check = 'open_reservations';

/** Reservations held in memory before they are flushed to a scratch table. */
const MAX_PENDING = 50_000;

const describeExpiry = (expiresAtMs: number | null): string =>
  expiresAtMs === null ? 'not open' : `open until ${new Date(expiresAtMs).toJSON()}`;

/** Every reservation that is open at the reader's position is listed, with its expiry, and no other. */
export async function openReservationsVerifier(ledger: Ledger, job: LongJob): Promise<Verifier> {
  const at = await copyProjection(job, EXPIRY_READER, ['open_reservations']);
  const pending = new Map<
    string,
    { tenant_id: string; operation_id: string; expires_at_ms: number; opened: boolean }
  >();
  const flush = async (): Promise<void> => {
    await job.write(ADD_COUNTED_RESERVATIONS, [job.id, JSON.stringify([...pending.values()])]);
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
      if (pending.size >= MAX_PENDING) await flush();
    },
    async *findings() {
      await flush();
      yield* readerFindings(check, at);
      for await (const page of driftedReservations(job))
        for (const { stored, counted, ...id } of page) {
          const difference = `is listed as ${describeExpiry(stored)}, and the log has it ${describeExpiry(counted)}`;
          yield { check, message: `Operation ${id.operation_id} of ${id.tenant_id} ${difference}.`, ...id };
        }
    },
    rebuild: rebuilding(ledger, openReservationsReader(ledger.database)),
  };
}
