import { type Check, isTooLarge } from '#domain/limits/check';
import { isShadowed, type Reading, readingOf } from '#domain/limits/reading';
import { failureRefusal, passesUnchecked } from '#domain/limits/refusal';
import { isDryRun } from '#domain/operation/command';
import { type Plan, withShadowed } from '#domain/operation/decide';
import type { Answer, RedisSync } from '../redis-sync/redis-sync.js';
import { type Decided, type Prechecked, retryCount } from './job.js';

/** Whether the plan's events are written if its counters have room. */
export const wantsToWrite = ({ events, command, checks }: Plan): boolean =>
  events.length > 0 && !isDryRun(command) && !checks.some(isTooLarge);

/** Redis keeps the rates, and forecasts the totals that can refuse. */
function needsRedis({ amount, rule, stop, counter }: Check, _index: number, checks: readonly Check[]): boolean {
  if ((amount <= 0n && !stop) || rule.shape.kind === 'ceiling') return false;
  return stop !== undefined || rule.rate !== undefined || checks.some((each) => each.stop && each.counter === counter);
}

function withAnswer({ job, plan: decided, versions, controlSeen }: Decided, answer: Answer): Prechecked {
  const { taken, unanswered } = answer;
  const mayWrite = wantsToWrite(decided) && answer.fits;
  const needsAnswer = unanswered.length > 0 && (mayWrite || isDryRun(decided.command));
  const refusal = decided.refusal ?? (needsAnswer ? failureRefusal(unanswered) : undefined);
  const unchecked = (check: Check): Reading => ({ ...readingOf(check), unchecked: true });
  const readings = needsAnswer ? [...answer.rates, ...unanswered.filter(passesUnchecked).map(unchecked)] : answer.rates;
  const writes = mayWrite && !refusal;
  const shadowed = writes ? answer.rates.filter(isShadowed).map(({ check }) => check.rule.id) : [];
  const plan = shadowed.length > 0 ? withShadowed(decided, shadowed) : decided;
  return { job, plan, versions, controlSeen, writes, refusal, readings, taken };
}

/**
 * Stage 3: asks Redis which admissions fit. Those that do have taken their rates. Its word on totals is only a forecast,
 * which spares Postgres the appends that its guard would refuse.
 */
export async function precheck(redis: RedisSync, lane: string, entries: readonly Decided[]): Promise<Prechecked[]> {
  const candidates = entries.map(({ job, plan }) => ({
    checks: plan.checks.filter(needsRedis),
    takes: wantsToWrite(plan),
    skipsCopies: retryCount(job, 'fits_now') > 1,
  }));
  const answers = await redis.admit(lane, entries[0]?.plan.situation.nowMs ?? 0, candidates);
  return entries.map((entry, index) => withAnswer(entry, answers[index] as Answer));
}
