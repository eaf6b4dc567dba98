import type { Balance } from '#contracts/answers';
import type { Attributes } from '#contracts/attributes';
import { PLATFORM } from '#contracts/events';
import type { Refusals } from '#contracts/refusals';
import { balanceOf, forecastOf } from '#domain/limits/balance';
import { checkOf, type Limit } from '#domain/limits/check';
import { type Reading, readTotals } from '#domain/limits/reading';
import { pinned, tenantFilter } from '#domain/policy/caller';
import { attributeOf, compileMatch } from '#domain/policy/pattern';
import { withProvider } from '#domain/operation/quote';
import type { Rule } from '#domain/policy/rule';
import { seriesOf } from '#domain/limits/series';
import { readRefusals, type RefusalFilter } from '#postgres/refusals';
import type { Counters } from '#redis/counters';
import { expireGrants } from './control/grants.js';
import type { Ledger } from './ledger.js';
import type { Log } from './log.js';
import type { Asker } from './scheduling/reads.js';

/** A rule is left out only if an attribute that was given contradicts its `match`. */
function mayApply({ spec }: Rule, tenantId: string, attributes: Attributes): boolean {
  const given = Object.entries(spec.match ?? {}).filter(([name]) => attributeOf(name, tenantId, attributes));
  return compileMatch(Object.fromEntries(given))(tenantId, attributes);
}

/** Tells where the limits stand, and what they have refused. */
export class LimitService {
  constructor(private readonly ledger: Ledger) {}

  /**
   * Where each rule stands whose `per` attributes are given: totals from Postgres, and rates from Redis while it answers.
   * Only a key that is bound to no tenant is shown the platform's rules, and only those if it names no tenant.
   */
  async balances({ caller, party }: Asker, namedTenant: string | undefined, named: Attributes): Promise<Balance[]> {
    const { log, counters, reads } = this.ledger;
    const tenantId = tenantFilter(caller, namedTenant) ?? PLATFORM;
    const given = pinned(caller, named);
    await expireGrants(log);
    const { control } = log;
    const nowMs = log.clock();
    const attributes = withProvider(given, control.prices, nowMs);
    const limits = control.tenant(tenantId).rules.flatMap((rule) => {
      const { shape } = rule;
      const shown = shape.platform
        ? caller.tenantId === undefined && (tenantId !== PLATFORM || !shape.per.includes('tenant_id'))
        : tenantId !== PLATFORM;
      const series =
        shown &&
        shape.kind !== 'ceiling' &&
        mayApply(rule, tenantId, attributes) &&
        seriesOf(shape, tenantId, attributes);
      return series ? [{ rule, tenantId, attributes, series, timeMs: nowMs }] : [];
    });
    return (await reads.lookUp(party, () => readLimits(log, counters, limits))).map((reading) => ({
      ...balanceOf(reading, false, nowMs),
      exhausts_at: forecastOf(reading),
      rolling: /^rolling (.+)/.exec(reading.check.rule.spec.window ?? '')?.[1],
      mode: reading.check.rule.shadow ? 'shadow' : undefined,
    }));
  }

  /** Includes the counts that this node has not yet written. */
  async refusals(asker: Asker, filter: RefusalFilter): Promise<Refusals> {
    await this.ledger.refusals.flush();
    const advice = 'Give a shorter range with from and to, or group by fewer names.';
    return this.ledger.reads.query(asker, advice, (snapshot) => readRefusals(snapshot, filter));
  }
}

/** Reads each limit's counter, and leaves out the rates that Redis cannot be asked about. */
export async function readLimits(log: Log, counters: Counters, limits: readonly Limit[]): Promise<Reading[]> {
  const checks = limits.map((limit) => checkOf(limit, log.control.grants));
  const { totals } = await log.read(checks.flatMap((check) => check.totals));
  const readings = checks.map(async (check) => {
    if (!check.rule.rate) return [readTotals(check, totals)];
    const candidates = [{ checks: [check], takes: false }];
    return (await counters.admit(counters.groupOfLimit(check), 'read', check.timeMs, candidates))?.[0]?.rates ?? [];
  });
  return (await Promise.all(readings)).flat();
}
