import type { Total } from '#domain/limits/counter-changes';
import type { RateCorrection } from '#redis/counters';
import { correctionsOf, refundsOf } from '../redis-sync/rate-corrections.js';
import type { Update } from '../redis-sync/redis-sync.js';
import type { Appended, AppendedBatch } from './append.js';
import { type Prechecked, retryCount } from './job.js';
import type { Outcome } from './outcome.js';

export const refundsFor = ({ taken, plan }: Prechecked): RateCorrection[] => refundsOf(taken, plan.situation.nowMs);

/** What undoes `refundsFor`, and makes the entry's corrections, if a commit whose reply was lost did happen. */
export function owedIfCommitted(entry: Prechecked): readonly RateCorrection[] | undefined {
  if (!entry.writes) return entry.job.owed;
  return [...correctionsOf(entry.plan), ...refundsFor(entry).map((refund) => ({ ...refund, change: -refund.change }))];
}

function correctionsFor({ entry, retry }: Appended): readonly RateCorrection[] {
  if (!retry && entry.writes) return correctionsOf(entry.plan);
  if (!retry && entry.plan.repeat) return entry.job.owed ?? [];
  return refundsFor(entry);
}

/** What Redis is told after an append. A job that is appended again keeps its rates, and they stay pending. */
export function updateOf(batch: AppendedBatch, outcomes: readonly Outcome[], lane: string): Update {
  const corrections: RateCorrection[] = [];
  let ended = true;
  for (const { appended, next } of outcomes) {
    if (next.kind === 'retry' && next.job.prechecked) ended = false;
    else if (appended) corrections.push(...correctionsFor(appended));
  }
  const wrote = batch.status === 'done' && batch.entries.some(({ entry }) => entry.writes);
  return { position: wrote ? batch.head : 0, totals: batch.changed, corrections, lane: ended ? lane : undefined };
}

/**
 * The true totals of the copies that gave a wrong verdict: they let through what the guard stopped, or twice refused what
 * fitted. One such refusal proves nothing, since a settlement in the same batch may have made the room.
 */
export function wrongCopiesOf({ totals }: AppendedBatch, outcomes: readonly Outcome[]): Map<string, Total> {
  const wrong = new Map<string, Total>();
  for (const { appended, next } of outcomes) {
    const refusedTwice = next.kind === 'retry' && next.reason === 'fits_now' && retryCount(next.job, 'fits_now') > 1;
    if (!appended || !(appended.stoppedByGuard || refusedTwice)) continue;
    for (const counter of appended.entry.plan.checks.flatMap((check) => check.totals))
      wrong.set(counter, totals.get(counter) as Total);
  }
  return wrong;
}
