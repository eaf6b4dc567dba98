import { Fault, REASON_STATUS } from '#contracts/problem';
import { fits } from '#domain/limits/check';
import { crossingsOf } from '#domain/limits/crossings';
import { levelOf, type Reading, refuses } from '#domain/limits/reading';
import { longestRefusal, type Refusal } from '#domain/limits/refusal';
import { type CommandOf, isAdmission, isDryRun } from '#domain/operation/command';
import type { Plan } from '#domain/operation/decide';
import { allowed } from '#domain/operation/decision';
import { degradeFurther } from '#domain/operation/degrade';
import { isOperation } from '#domain/operation/operation';
import { reservationOf } from '#domain/operation/reservation';
import { incomplete } from '../log.js';
import { faultResult, type Result } from '../scheduling/request.js';
import type { Appended } from './append.js';
import type { Job, RetryReason } from './job.js';

/** A request that keeps losing races is turned away after this many retries. */
const MAX_RETRIES = 200;

/** What is to be done with a job. A refusal may still be waited out. */
export type Next =
  | { readonly kind: 'answer'; readonly result: Result }
  | { readonly kind: 'refuse'; readonly refusal: Refusal }
  | { readonly kind: 'fail'; readonly error: unknown }
  | { readonly kind: 'retry'; readonly reason: RetryReason; readonly job: Job };

export interface Outcome {
  readonly job: Job;
  readonly next: Next;
  /** Absent if the job did not get as far as the append. */
  readonly appended?: Appended;
  /** The thresholds that it has crossed. Its answer waits until they are in the log. */
  readonly alerts?: readonly CommandOf<'alert'>[] | undefined;
}

export function retry(job: Job, reason: RetryReason, found: Partial<Job> = {}): Next {
  if (job.retries.length < MAX_RETRIES)
    return {
      kind: 'retry',
      reason,
      job: { ...job, prechecked: undefined, ...found, retries: [...job.retries, reason] },
    };
  const detail = 'Too many other requests are changing the same operation or counter. Send this one again.';
  return { kind: 'fail', error: new Fault('overloaded', detail) };
}

/**
 * The refused admissions that would fit if all that is pending on their rates were given back. Each that would is given
 * its room before the next is looked at, so in a flood only as many are retried as could get in.
 */
function waitingOnPending(entries: readonly Appended[]): Set<Appended> {
  const found = new Set<Appended>();
  const promised = new Map<string, bigint>();
  const fitsAtBest = (reading: Reading): boolean => {
    const { check, unchecked, pending } = reading;
    return unchecked || fits(check, levelOf(reading) - pending + (promised.get(check.counter) ?? 0n));
  };
  for (const appended of entries) {
    const { entry, readings } = appended;
    if (entry.writes || entry.refusal || !readings.some(({ pending }) => pending > 0n)) continue;
    // A total refuses only for what is committed, and never for what is promised here.
    if (!readings.every((reading) => (reading.check.rule.rate ? fitsAtBest(reading) : !refuses(reading)))) continue;
    if (entry.job.retries.length < MAX_RETRIES) found.add(appended);
    if (!readings.every(fitsAtBest)) continue;
    for (const { counter, amount, takes } of entry.plan.checks)
      if (takes) promised.set(counter, (promised.get(counter) ?? 0n) + amount);
  }
  return found;
}

const refusesBound = (reading: Reading): boolean =>
  reading.check.rule.shape.kind === 'total' && !reading.check.likely && refuses(reading);

function afterAdmission({ entry, readings, position }: Appended): Next {
  const { job, plan, writes } = entry;
  const { admission, repeat } = plan;
  const refusal =
    entry.refusal ??
    (writes || repeat ? undefined : longestRefusal(readings, plan.situation.nowMs, admission?.admitted));
  if (refusal) {
    const room = readings.some(refusesBound) ? admission?.roomToRetry?.(readings) : undefined;
    if (room) return retry(job, 'resized', { room });
    const degrading = degradeFurther(entry.refusal ? undefined : admission, readings, refusal, job.degrading);
    return degrading ? retry(job, 'degraded', { degrading, room: undefined }) : { kind: 'refuse', refusal };
  }
  if (!admission || !(writes || repeat || isDryRun(plan.command))) return retry(job, 'fits_now');
  const body = allowed(plan, admission.admitted, readings, position);
  return { kind: 'answer', result: { kind: 'decision', body, replayed: repeat } };
}

function afterReport({ stream, tenant, repeat: replayed }: Plan, position: number): Result {
  if (!isOperation(stream)) return { kind: 'recorded', body: { position }, replayed };
  return { kind: 'reservation', body: reservationOf(stream, tenant, position), replayed };
}

function nextFor(appended: Appended): Next {
  const { plan } = appended.entry;
  const { command, fault } = plan;
  // A dry run always gets a decision, even about an id that is taken.
  if (fault && isDryRun(command) && REASON_STATUS[fault.code] === 409)
    return { kind: 'refuse', refusal: { code: fault.code, detail: fault.message } };
  if (fault) return { kind: 'answer', result: faultResult(fault) };
  if (isAdmission(command)) return afterAdmission(appended);
  // Only totals that have lost rows leave it unknown what the tenant holds.
  if (plan.returns.length > 0 && !appended.entry.writes) return { kind: 'fail', error: incomplete() };
  return { kind: 'answer', result: afterReport(plan, appended.position) };
}

function alertsOf(
  { entry: { plan, writes, refusal }, readings }: Appended,
  next: Next,
): CommandOf<'alert'>[] | undefined {
  if (next.kind === 'retry' ? next.reason === 'resized' : next.kind === 'refuse' && next.refusal.code === 'room_held')
    return undefined;
  if (plan.tenant.alertRules.length === 0 || refusal || isDryRun(plan.command)) return undefined;
  return crossingsOf(readings, !writes && !plan.repeat, plan.situation.nowMs);
}

/** Stage 5: says for each job whether it is answered, refused or retried. It is pure. */
export function resolveOutcomes(entries: readonly Appended[]): Outcome[] {
  const waiting = waitingOnPending(entries);
  return entries.map((appended) => {
    const { entry } = appended;
    const reason = waiting.has(appended) ? 'rate_pending' : appended.retry;
    if (!reason) {
      const next = nextFor(appended);
      return { job: entry.job, next, appended, alerts: alertsOf(appended, next) };
    }
    const { holdings = entry.job.holdings } = appended;
    const next = retry(entry.job, reason, { prechecked: reason === 'batch_refused' ? entry : undefined, holdings });
    return { job: entry.job, next, appended, alerts: undefined };
  });
}

/** A lost connection is retried once, unless finding it out took so long that Postgres must be down or hung. */
const QUICK_FAILURE_MS = 1000;

/** What becomes of one job of a batch that threw. `owed` is what its rates are owed if it committed all the same. */
export function afterFailure(
  job: Job,
  error: unknown,
  batch: { size: number; elapsedMs: number },
  owed = job.owed,
): Next {
  if (!(error instanceof Fault)) return batch.size > 1 ? retry(job, 'batch_failed') : { kind: 'fail', error };
  const quick = error.code === 'ledger_unavailable' && batch.elapsedMs < QUICK_FAILURE_MS;
  return quick && !job.retries.includes('commit_unknown')
    ? retry(job, 'commit_unknown', { owed })
    : { kind: 'fail', error };
}
