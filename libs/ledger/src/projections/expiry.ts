import type { Queryable } from '#postgres/database';
import type { BackgroundJob } from './background-jobs.js';
import type { Ledger } from '../ledger.js';
import { following, type LogReader } from './log-reader.js';

export const EXPIRY_READER = 'expiry';

/** Half the shortest lease, so that a reservation is known of before it is due. */
const LOOK_MS = 500;
/** Lets expiries that fall close together share a batch. */
const LEAST_PAUSE_MS = 100;
/** While the log is quiet, one look serves for this long. */
const HORIZON_MS = 3000;
const PAGE_ROWS = 1000;

export function openReservationsReader(database: Queryable): LogReader {
  return {
    name: EXPIRY_READER,
    maxStep: 50_000,
    gatherMs: LOOK_MS,
    advancesItself: true,
    async step({ after, to }) {
      await database.query('select earmark.track_reservations($1, $2)', [after, to], { name: 'track-reservations' });
    },
  };
}

interface Due {
  readonly expiresAtMs: number;
  readonly tenantId: string;
  readonly operationId: string;
}

/** Follows which reservations are open, and submits `expire` for each when its time comes. */
export function expiry(ledger: Ledger): BackgroundJob {
  const { database, log } = ledger;
  const tracking = following(ledger, openReservationsReader(database));
  const dueSoon = (after: Due, horizonMs: number): Promise<Due[]> =>
    database.query<Due>(
      `select expires_at_ms::float8 as "expiresAtMs", tenant_id as "tenantId", operation_id as "operationId"
       from earmark.open_reservations
       where expires_at_ms between $1 and $4 and (expires_at_ms, tenant_id, operation_id) > ($1, $2, $3)
       order by expires_at_ms, tenant_id, operation_id limit ${PAGE_ROWS}`,
      [after.expiresAtMs, after.tenantId, after.operationId, horizonMs],
      { name: 'due-reservations' },
    );
  let nextMs = 0;
  const pauseMs = (): number => Math.min(LOOK_MS, Math.max(LEAST_PAUSE_MS, nextMs - log.clock()));
  return {
    name: EXPIRY_READER,
    async run(stopping, quiet) {
      if (quiet && log.clock() < nextMs) return pauseMs();
      // While the reader is far behind, most of what looks due has ended since.
      if ((await tracking.run(stopping)) === 0) return 0;
      let last: Due | undefined = { expiresAtMs: 0, tenantId: '', operationId: '' };
      const horizonMs = Math.ceil(log.clock()) + HORIZON_MS;
      // Paging on, instead of starting over, keeps one that cannot be expired from holding up the rest.
      while (last && !stopping.aborted) {
        const page = await dueSoon(last, horizonMs);
        const due = page.filter(({ expiresAtMs }) => expiresAtMs <= log.clock());
        const results = await Promise.all(
          due.map(({ tenantId, operationId }) => ledger.submit({ name: 'expire', tenantId, operationId, body: {} })),
        );
        const faults = results.flatMap((result) => (result.kind === 'fault' ? [result.body] : []));
        const outage = faults.find(({ code }) => code !== 'not_found' && code !== 'internal_error');
        if (outage) throw outage;
        nextMs = page[due.length]?.expiresAtMs ?? horizonMs;
        last = due[PAGE_ROWS - 1];
      }
      return pauseMs();
    },
  };
}
