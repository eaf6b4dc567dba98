import type { Check } from '#domain/limits/check';
import type { CounterChange } from '#domain/limits/counter-changes';
import { countedIn } from '#domain/limits/series';
import type { Plan } from '#domain/operation/decide';
import { type Attempt, isOperation } from '#domain/operation/operation';
import type { RateCorrection } from '#redis/counters';

/** The admission that took what the change corrects, and when. */
function takerOf({ stream }: Plan, change: CounterChange): Pick<Attempt, 'admitted' | 'askedAtMs'> | undefined {
  if (!isOperation(stream)) return undefined;
  const { shape, series, timeMs } = change;
  const { tenantId, reserved, reservedAtMs, attempts } = stream;
  if (timeMs === reservedAtMs && countedIn(shape, tenantId, reserved.attributes, timeMs)?.name === series.name)
    return { admitted: reserved, askedAtMs: timeMs };
  return attempts.find(({ admittedAtMs }) => admittedAtMs === timeMs);
}

/** What a committed command changes in rates, beyond what the precheck took for it. A request is never given back. */
export function correctionsOf(plan: Plan): RateCorrection[] {
  const { command, tenant, situation } = plan;
  const corrections: RateCorrection[] = [];
  for (const counted of plan.changes) {
    const { shape, series, counter, timeMs, used, held } = counted;
    const change = used + held;
    if (shape.kind !== 'rate' || change === 0n) continue;
    if (change > 0n ? plan.admission : shape.counts === 'requests' || shape.counts === 'attempts') continue;
    const rule = tenant.rules.find((each) => each.shape.id === shape.id);
    // Usage from before the last window is history, not load.
    if (!rule?.rate || (command.name === 'usage' && timeMs <= situation.nowMs - rule.rate.windowMs)) continue;
    const taker = takerOf(plan, counted);
    if (taker?.admitted?.shadowed?.includes(rule.id)) continue;
    const takenAtMs = taker?.askedAtMs ?? timeMs;
    const raise = situation.control.grants.raise(rule, command.tenantId, series.scope, situation.nowMs);
    corrections.push({ counter, rate: rule.rate, limit: rule.limit + raise, takenAtMs, change });
  }
  return corrections;
}

/** What gives back the amounts that these checks took from rates at this time. */
export function refundsOf(taken: readonly Check[], takenAtMs: number): RateCorrection[] {
  return taken.flatMap(({ rule: { rate }, counter, limit, amount }) =>
    rate ? [{ counter, rate, limit, takenAtMs, change: -amount }] : [],
  );
}
