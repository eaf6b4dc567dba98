import { REASON_STATUS } from '#contracts/problem';
import type { Check } from '#domain/limits/check';
import { type Admission, isAdmission } from '#domain/operation/command';
import { allowed } from '#domain/operation/decision';
import { degradeFurther } from '#domain/operation/degrade';
import { longestRefusal, type Refusal } from '#domain/limits/refusal';
import { reservationOf } from '#domain/operation/reservation';
import type { Committed } from './append.js';
import type { Entry } from './entry.js';
import type { Job, Result } from '../scheduling/request.js';
import type { Refunds } from '../redis-sync/redis-sync.js';

/** What becomes of a job after its batch: an answer, a refusal (which may yet be waited out), or another batch. */
export type Verdict =
  Result | { readonly kind: 'refusal'; readonly refusal: Refusal; readonly command: Admission } | 'again';

/**
 * Whether a rate's refusal may no longer hold. Settlements never stop on a busy node, so their refunds earn one retry;
 * after that, only being crowded out by requests that did not commit does.
 */
function mayFitNow({ gauge, hopeless, used, amount, bound = 0n }: Check, job: Job, refunded: Refunds): boolean {
  const undone = refunded.get(gauge);
  return undone !== undefined && !hopeless && (!job.retriedForRefunds || used - undone + amount <= bound);
}

function judgeAdmission(entry: Entry, command: Admission, refunded: Refunds, nowMs: number): Verdict {
  const { job, plan } = entry;
  const { asking, checks, repeat } = plan;
  const refusal = plan.refusal ?? (entry.writes || repeat ? undefined : longestRefusal(checks, nowMs));
  if (!refusal) {
    if (asking && (entry.writes || repeat || entry.dryRun))
      return { kind: 'decision', body: allowed(plan.draft, asking), replayed: repeat };
    // It fits after all: Redis was stale, or what crowded it out did not commit or has been given back since.
    job.wrongRefusals++;
    entry.disputed ||= job.wrongRefusals > 1;
    return 'again';
  }
  if (!plan.refusal && checks.every((check) => !check.refuses || mayFitNow(check, job, refunded))) {
    job.retriedForRefunds = true;
    return 'again';
  }
  const degrading = degradeFurther(plan.refusal ? undefined : asking, job.degrading);
  if (!degrading) return { kind: 'refusal', refusal, command };
  job.degrading = degrading;
  return 'again';
}

export function judge(entry: Entry, committed: Committed, refunded: Refunds, nowMs: number): Verdict {
  const { plan, job } = entry;
  if (entry.stale) return 'again';
  if (plan.fault && entry.dryRun && REASON_STATUS[plan.fault.code] === 409) {
    // A dry run always gets a decision, even about an id that is taken.
    const refusal = { code: plan.fault.code, detail: plan.fault.message };
    return { kind: 'refusal', refusal, command: job.command as Admission };
  }
  if (plan.fault) return { kind: 'fault', body: plan.fault, replayed: false };
  if (!entry.writes || !plan.asking) {
    for (const check of plan.checks) {
      if (!check.durable) continue;
      // A report's own amount is in the totals already.
      if (!plan.asking) check.amount = 0n;
      check.read(committed.totals);
    }
  }
  if (isAdmission(job.command)) return judgeAdmission(entry, job.command, refunded, nowMs);
  const { operation, tenant } = plan.draft;
  if (!operation.reserved) return { kind: 'recorded', body: { position: operation.position }, replayed: plan.repeat };
  return { kind: 'reservation', body: reservationOf(operation, tenant), replayed: plan.repeat };
}
