import type { Balance } from '#contracts/answers';
import type { Attributes } from '#contracts/attributes';
import { PLATFORM } from '#contracts/events';
import { balanceOf, forecastOf } from '#domain/limits/balance';
import { Check } from '#domain/limits/check';
import { attributeOf, compileMatch } from '#domain/policy/pattern';
import { withProvider } from '#domain/operation/quote';
import type { Rule } from '#domain/policy/rule';
import { seriesOf } from '#domain/limits/series';
import type { Counters } from '#redis/counters';
import { expireGrants } from './control/grants.js';
import type { Log } from './log.js';
import { groupOfCheck } from './write/precheck.js';

/** A rule is left out only if an attribute that was given contradicts its `match`. */
function mayApply({ spec }: Rule, tenantId: string, attributes: Attributes): boolean {
  const given = Object.entries(spec.match ?? {}).filter(([name]) => attributeOf(name, tenantId, attributes));
  return compileMatch(Object.fromEntries(given))(tenantId, attributes);
}

/**
 * Where each rule stands whose `per` attributes are given: totals from Postgres, and rates from Redis while it answers.
 * With PLATFORM for the tenant, only the platform's rules.
 */
export async function balances(
  log: Log,
  counters: Counters,
  tenantId: string,
  given: Attributes,
  withPlatform: boolean,
): Promise<Balance[]> {
  await expireGrants(log);
  const { control } = log;
  const nowMs = log.clock();
  const attributes = withProvider(given, control.prices, nowMs);
  const checks = control.tenant(tenantId).rules.flatMap((rule) => {
    const { shape } = rule;
    const shown = shape.platform
      ? withPlatform && (tenantId !== PLATFORM || !shape.per.includes('tenant_id'))
      : tenantId !== PLATFORM;
    const series =
      shown &&
      shape.kind !== 'ceiling' &&
      mayApply(rule, tenantId, attributes) &&
      seriesOf(shape, tenantId, attributes);
    return series ? [new Check(rule, tenantId, attributes, series, nowMs, control.grants)] : [];
  });
  const read = await readChecks(log, counters, checks, nowMs);
  return read.map((check) => ({
    ...balanceOf(check, false, nowMs),
    exhausts_at: forecastOf(check),
    rolling: /^rolling (.+)/.exec(check.rule.spec.window ?? '')?.[1],
    mode: check.rule.shadow ? 'shadow' : undefined,
  }));
}

/** Takes each check's reading, and leaves out the rates that Redis cannot be asked about. */
export async function readChecks(log: Log, counters: Counters, checks: Check[], nowMs: number): Promise<Check[]> {
  const { totals } = await log.read(checks.flatMap((check) => (check.durable ? check.counters : [])));
  const read = await Promise.all(
    checks.map(async (check) => {
      if (check.durable) check.read(totals);
      else if (
        !(await counters.admit(groupOfCheck(counters, check), 'read', nowMs, [{ checks: [check], takes: false }]))
      )
        return [];
      return [check];
    }),
  );
  return read.flat();
}
