import { PLATFORM } from '#contracts/events';
import type { Check } from '#domain/limits/check';
import type { Admitted } from '#domain/operation/operation';
import { failureRefusal } from '#domain/limits/refusal';
import { type Counters, PLATFORM_GROUP, type RateCorrection } from '#redis/counters';
import type { Entry } from './entry.js';

interface Part {
  readonly entry: Entry;
  readonly checks: Check[];
  takes: boolean;
  readonly skipsTotals: boolean;
}

export const groupOfCheck = (counters: Counters, { rule, tenantId }: Check): string =>
  counters.groupOf(rule.shape.platform ? PLATFORM : tenantId);

/** What gives back the rates that these checks took. */
export function refundsOf(checks: readonly Check[], nowMs: number): RateCorrection[] {
  return checks.flatMap(({ rule: { rate }, gauge, limit, amount, shadowed }) =>
    rate && !shadowed ? [{ gauge, rate, limit, takenAtMs: nowMs, change: -amount, undoes: true }] : [],
  );
}

/** Says in the admission's event which rates took nothing, so that no node corrects them later. */
function noteShadowed({ plan }: Entry, checks: readonly Check[]): void {
  const admitted = plan.events[0]?.data as Admitted;
  for (const { shadowed, rule } of checks) if (shadowed) (admitted.shadowed ??= []).push(rule.id);
}

async function screenGroup(
  counters: Counters,
  group: string,
  lane: string,
  nowMs: number,
  parts: Part[],
): Promise<void> {
  for (const part of parts) part.takes = part.entry.writes;
  const verdicts = await counters.admit(group, lane, nowMs, parts, (fits) => {
    const corrections = parts.flatMap((part, index) =>
      part.takes && fits[index] ? refundsOf(part.checks, nowMs) : [],
    );
    void counters.publish({ nowMs, position: 0, corrections });
  });
  for (const [index, { entry, checks, takes }] of parts.entries()) {
    if (verdicts?.[index]) {
      if (!takes) continue;
      entry.takenIn.push(group);
      noteShadowed(entry, checks);
    } else if (verdicts) {
      entry.writes = false;
    } else if (takes || entry.dryRun) {
      // A full Redis has answered, and lacks only room for the rates: the guard decides the totals.
      entry.plan.refusal ??= failureRefusal(verdicts === null ? checks.filter((check) => !check.durable) : checks);
      entry.writes &&= entry.plan.refusal === undefined;
    }
  }
}

/** Asks Redis which admissions fit: the platform's group first, then the tenants'. Those that do have taken their rates. */
export async function screen(
  counters: Counters,
  lane: string,
  nowMs: number,
  entries: readonly Entry[],
): Promise<void> {
  const groups = new Map<string, Part[]>();
  for (const entry of entries) {
    if (!entry.plan.asking) continue;
    for (const check of entry.plan.checks) {
      if (check.amount <= 0n || check.rule.shape.kind === 'ceiling') continue;
      const group = groupOfCheck(counters, check);
      let parts = groups.get(group);
      if (!parts) groups.set(group, (parts = []));
      const last = parts.at(-1);
      if (last?.entry === entry) last.checks.push(check);
      else parts.push({ entry, checks: [check], takes: false, skipsTotals: entry.job.wrongRefusals > 1 });
    }
  }
  const platform = groups.get(PLATFORM_GROUP);
  groups.delete(PLATFORM_GROUP);
  if (platform) await screenGroup(counters, PLATFORM_GROUP, lane, nowMs, platform);
  if (groups.size > 0)
    await Promise.all([...groups].map(([group, parts]) => screenGroup(counters, group, lane, nowMs, parts)));
}
