import type { Attributes } from '#contracts/attributes';
import { SEPARATOR } from '#contracts/text';
import { formatAmount, max } from '#domain/amounts';
import type { Limit } from '#domain/limits/check';
import { fullnessOf, type Reading } from '#domain/limits/reading';
import { isShared } from '#domain/limits/shape';
import type { Plan } from '#domain/operation/decide';
import type { Rule } from '#domain/policy/rule';
import { Shares } from '#domain/shares';
import { readLimits } from './balances.js';
import type { Ledger } from './ledger.js';

const MAX_WATCHED = 200;
/** Of one rule and tenant, so that a tenant with many full scopes cannot crowd out the others. */
const MAX_WATCHED_SCOPES = 5;
const MAX_UNREAD = 1000;
/** Counters this empty are not worth ranking against each other. */
const NEARLY_EMPTY = 0.01;
export const MAX_LIMIT_SERIES = 100;

/** Where one rule stands for one tenant, in the resource's unit. */
export interface LimitLevel {
  readonly labels: Record<string, string>;
  /** Used and held, over the limit. */
  readonly fullness: number;
  readonly headroom: number;
  readonly used: number;
  readonly held: number;
  readonly overshoot: number;
}

/** Remembers the fullest counters that this process has checked or added to, and reads them afresh for a scrape. */
export class FullestLimits {
  private watched = new Map<string, { check: Limit; share: number }>();
  /** A counter that is less full than this is not watched. */
  private floor = 0;
  /** Counters that were added to with no reading. The next scrape ranks them. */
  private readonly unread = new Map<string, Limit>();
  private readonly unreadShares = new Shares(MAX_UNREAD);

  constructor(private readonly ledger: Ledger) {
    ledger.signals.on('answered', (_command, result, _elapsedMs, _plan, readings) => {
      if (readings && result.kind === 'decision' && !result.body.dry_run) this.checked(readings);
    });
    ledger.signals.on('committed', (plans) => {
      for (const plan of plans)
        for (const { type, data } of plan.events)
          if (type === 'UsageRecorded' || type === 'Adjusted') this.recorded(plan, data.attributes);
    });
  }

  private checked(readings: readonly Reading[]): void {
    for (const reading of readings) {
      const { check } = reading;
      if (check.rule.shape.kind === 'ceiling') continue;
      const share = fullnessOf(reading);
      if (share < this.floor || (share < NEARLY_EMPTY && this.watched.size >= MAX_WATCHED)) continue;
      const known = this.watched.get(check.series.name);
      if (known) known.share = share;
      else if (this.watched.set(check.series.name, { check, share }).size >= 2 * MAX_WATCHED) this.narrow();
    }
  }

  /** Usage reports and adjustments pass no check, and can still fill a limit. */
  private recorded({ tenant, command, changes }: Plan, attributes: Attributes): void {
    for (const { shape, series, timeMs } of changes) {
      if (!this.unreadShares.hasRoom(command.tenantId)) return;
      if (shape.kind === 'rate' || this.watched.has(series.name) || this.unread.has(series.name)) continue;
      const rule = tenant.rules.find((each) => each.shape.id === shape.id);
      if (!rule) continue;
      this.unread.set(series.name, { rule, tenantId: command.tenantId, attributes, series, timeMs });
      this.unreadShares.add(command.tenantId, 1);
    }
  }

  /** For each rule and tenant, its fullest scope. With Postgres down there are none. */
  async levels(): Promise<LimitLevel[]> {
    const readings = await this.read().catch(() => []);
    const shown = new Map<string, Reading>();
    for (const reading of readings) {
      const key = Object.values(labelsOf(reading.check)).join(SEPARATOR);
      if (!shown.has(key) && shown.size < MAX_LIMIT_SERIES) shown.set(key, reading);
    }
    return [...shown.values()].map(levelOf);
  }

  private narrow(): void {
    const scopes = new Map<string, number>();
    const kept = [...this.watched]
      .toSorted(([, a], [, b]) => b.share - a.share)
      .filter(([, { check }]) => {
        const key = check.rule.id + SEPARATOR + check.tenantId;
        const count = (scopes.get(key) ?? 0) + 1;
        scopes.set(key, count);
        return count <= MAX_WATCHED_SCOPES;
      });
    this.watched = new Map(kept.slice(0, MAX_WATCHED));
    this.floor = kept[MAX_WATCHED - 1]?.[1].share ?? 0;
  }

  /** Fullest first, under today's policy and window. */
  private async read(): Promise<Reading[]> {
    const { log, counters } = this.ledger;
    const nowMs = log.clock();
    const unread = [...this.unread.values()];
    const known = [...unread];
    for (const entry of this.watched.values()) {
      known.push(entry.check);
      entry.share = 0;
    }
    const current = known.flatMap(({ tenantId, attributes, series, rule }) => {
      return log.control
        .tenant(tenantId)
        .rules.filter(({ shape }: Rule) => shape.id === rule.shape.id)
        .map((each) => ({ rule: each, tenantId, attributes, series, timeMs: nowMs }));
    });
    const read = (await readLimits(log, counters, current))
      .map((reading) => ({ reading, check: reading.check, share: fullnessOf(reading) }))
      .toSorted((a, b) => b.share - a.share);
    for (const { check, share } of read) {
      const entry = this.watched.get(check.series.name);
      if (entry) entry.share = Math.max(entry.share, share);
      else this.watched.set(check.series.name, { check, share });
    }
    for (const { series, tenantId } of unread) if (this.unread.delete(series.name)) this.unreadShares.add(tenantId, -1);
    if (this.watched.size >= 2 * MAX_WATCHED) this.narrow();
    this.floor = 0;
    return read.map(({ reading }) => reading);
  }
}

function labelsOf({ rule, tenantId }: Limit): Record<string, string> {
  return {
    rule_id: rule.id,
    tenant_id: isShared(rule.shape) ? '' : tenantId,
    kind: rule.spec.kind,
    resource: rule.resource,
    mode: rule.shadow ? 'shadow' : rule.enforcing ? 'enforce' : 'warn',
  };
}

function levelOf(reading: Reading): LimitLevel {
  const { check, used, held } = reading;
  const { rule, capacity } = check;
  const fullness = fullnessOf(reading);
  const inUnits = (amount: bigint): number => Number(formatAmount(rule.resource, amount));
  const [headroom, overshoot] = [inUnits(max(0n, capacity - used - held)), inUnits(max(0n, used - capacity))];
  return { labels: labelsOf(check), fullness, headroom, overshoot, used: inUnits(used), held: inUnits(held) };
}
