import type { CounterChange } from '#domain/limits/counter-changes';
import type { Draft } from '#domain/operation/draft';
import { type Attempt, isOperation } from '#domain/operation/operation';
import { countedIn } from '#domain/limits/series';
import type { Counters, RateCorrection } from '#redis/counters';
import type { Committed } from '../write/append.js';
import type { Entry } from '../write/entry.js';
import type { Outbox } from './redis-sync.js';
import { groupOfCheck, refundsOf } from '../write/precheck.js';

const BUSY_BATCH = 8;

/** The admission that took what the change corrects, and when. */
function takerOf({ stream }: Draft, change: CounterChange): Pick<Attempt, 'admitted' | 'askedAtMs'> | undefined {
  if (!isOperation(stream)) return undefined;
  const { shape, series, timeMs } = change;
  const { tenantId, reserved, reservedAtMs, attempts } = stream;
  if (timeMs === reservedAtMs && countedIn(shape, tenantId, reserved.attributes, timeMs)?.name === series.name)
    return { admitted: reserved, askedAtMs: timeMs };
  return attempts.find(({ admittedAtMs }) => admittedAtMs === timeMs);
}

/** What a committed command changes in rates, beyond what its admission took. A request is never given back. */
function addCorrections({ plan, job }: Entry, nowMs: number, corrections: RateCorrection[]): void {
  const { tenant, situation } = plan.draft;
  for (const counted of plan.changes) {
    const { shape, series, counter, timeMs, used, held } = counted;
    const change = used + held;
    if (shape.kind !== 'rate' || change === 0n) continue;
    if (change > 0n ? plan.asking : shape.counts === 'requests' || shape.counts === 'attempts') continue;
    const rule = tenant.rules.find((each) => each.shape.id === shape.id);
    // Usage from before the last window is history, not load.
    if (!rule?.rate || (job.command.name === 'usage' && timeMs <= nowMs - rule.rate.windowMs)) continue;
    const taker = takerOf(plan.draft, counted);
    if (taker?.admitted?.shadowed?.includes(rule.id)) continue;
    const takenAtMs = taker?.askedAtMs ?? timeMs;
    const raise = situation.control.grants.raise(rule, job.command.tenantId, series.scope, nowMs);
    corrections.push({ gauge: counter, rate: rule.rate, limit: rule.limit + raise, takenAtMs, change });
  }
}

/** Sends Redis the new totals and the corrections to rates, and gives back the rates taken by whatever did not commit. */
export function publish(
  counters: Counters,
  outbox: Outbox,
  entries: readonly Entry[],
  committed: Committed | undefined,
  nowMs: number,
): void {
  const corrections: RateCorrection[] = [];
  for (const entry of entries) {
    const { job } = entry;
    const inDoubt = !committed && entry.writes;
    if (inDoubt) addCorrections(entry, nowMs, (job.owed = []));
    if (committed && entry.writes) addCorrections(entry, nowMs, corrections);
    else if (committed && job.owed && entry.plan.repeat && !entry.stale) corrections.push(...job.owed);
    else if (entry.takenIn.length > 0) {
      const taken = entry.plan.checks.filter(
        (check) => check.takes && entry.takenIn.includes(groupOfCheck(counters, check)),
      );
      for (const refund of refundsOf(taken, nowMs)) {
        corrections.push(refund);
        if (inDoubt) job.owed?.push({ ...refund, change: -refund.change });
      }
    }
  }
  if (corrections.length > 0 || entries.some((entry) => entry.writes)) {
    outbox.add(committed?.head ?? 0, levelsOf(committed, committed?.changed ?? []), corrections);
  }
  // Copies can wait, since they are never trusted alone, and so can a busy batch's refunds. Nothing waits after a refusal.
  const busy = entries.length >= BUSY_BATCH;
  if (committed && entries.every(({ writes }) => writes) && corrections.every(({ change }) => busy && change < 0n))
    return;
  outbox.flush();
}

function levelsOf(committed: Committed | undefined, names: Iterable<string>): [string, bigint][] {
  const levels: [string, bigint][] = [];
  for (const name of names) {
    const total = committed?.totals.get(name);
    if (total) levels.push([name, total.used + total.held]);
  }
  return levels;
}

/** Overwrites the copies that gave a wrong verdict, whatever position they claim. Gives their number. */
export function republish(counters: Counters, entries: readonly Entry[], committed: Committed, nowMs: number): number {
  const disputed = entries
    .filter((entry) => entry.disputed)
    .flatMap(({ plan }) => plan.checks.filter((check) => check.durable));
  if (disputed.length === 0) return 0;
  const levels = levelsOf(committed, new Set(disputed.flatMap((check) => check.counters)));
  void counters.publish({ nowMs, position: committed.head, levels, forced: true });
  return levels.length;
}
