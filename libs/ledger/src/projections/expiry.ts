import type { Fault } from '#contracts/problem';
import type { Queryable } from '#postgres/database';
import { type OpenReservation, readExpiring, trackReservations } from '#postgres/projections';
import type { BackgroundJob } from './background-jobs.js';
import type { Ledger } from '../ledger.js';
import { following, type LogReader } from './log-reader.js';

export const EXPIRY_READER = 'expiry';

/** Half the shortest lease, so that a reservation is known of before it is due. */
const POLL_MS = 500;
/** Lets expiries that fall close together share a batch. */
const LEAST_PAUSE_MS = 100;
/** While the log is quiet, one query covers the expiries of this long. */
const HORIZON_MS = 3000;
const PAGE_ROWS = 1000;

export function openReservationsReader(database: Queryable): LogReader {
  return {
    name: EXPIRY_READER,
    maxStep: 50_000,
    gatherMs: POLL_MS,
    advancesItself: true,
    step: ({ after, to }) => trackReservations(database, after, to),
  };
}

/** Follows which reservations are open, and submits `expire` for each when its time comes. */
export function expiry(ledger: Ledger): BackgroundJob {
  const { database, log } = ledger;
  const tracking = following(ledger, openReservationsReader(database));
  let nextMs = 0;
  const pauseMs = (): number => Math.min(POLL_MS, Math.max(LEAST_PAUSE_MS, nextMs - log.clock()));
  return {
    name: EXPIRY_READER,
    async run(stopping, quiet) {
      if (quiet && log.clock() < nextMs) return pauseMs();
      // While the reader is far behind, most of what looks due has ended since.
      if ((await tracking.run(stopping)) === 0) return 0;
      let last: OpenReservation | undefined = { expiresAtMs: 0, tenantId: '', operationId: '' };
      const horizonMs = Math.ceil(log.clock()) + HORIZON_MS;
      let failure: Fault | undefined;
      // Paging on, instead of starting over, keeps one that cannot be expired from holding up the rest.
      while (last && !stopping.aborted) {
        const page = await readExpiring(database, last, horizonMs, PAGE_ROWS);
        const due = page.filter(({ expiresAtMs }) => expiresAtMs <= log.clock());
        const results = await Promise.all(
          due.map(({ tenantId, operationId }) => ledger.submit({ name: 'expire', tenantId, operationId, body: {} })),
        );
        const faults = results.flatMap((result) => (result.kind === 'fault' ? [result.body] : []));
        const outage = faults.find(({ code }) => code !== 'not_found' && code !== 'internal_error');
        if (outage) throw outage;
        failure ??= faults.find(({ code }) => code === 'internal_error');
        nextMs = page[due.length]?.expiresAtMs ?? horizonMs;
        last = due[PAGE_ROWS - 1];
      }
      if (failure) throw failure;
      return pauseMs();
    },
  };
}
