import { stringify } from 'safe-stable-stringify';
import type { GrantBody } from '#contracts/control';
import { PLATFORM } from '#contracts/events';
import { Fault, invalid } from '#contracts/problem';
import { quantityProblem } from '#contracts/usage';
import { formatAmount } from '#domain/amounts';
import { type Check, checkOf } from '#domain/limits/check';
import { levelOf, readTotals } from '#domain/limits/reading';
import type { Control } from '#domain/policy/control';
import { digest } from '#domain/digest';
import type { Grant } from '#domain/policy/grants';
import type { Rule } from '#domain/policy/rule';
import { Series } from '#domain/limits/series';
import { isShared, scopeOf } from '#domain/limits/shape';
import type { Log } from '../log.js';

/** Writes wait for their tenant's grants that are due, and all the grants of a promotion end together. */
const EXPIRIES_AT_ONCE = 500;

function findRule(control: Control, tenantId: string, ruleId: string): Rule | undefined {
  return control
    .tenant(tenantId)
    .rules.find(({ id, shape }) => id === ruleId && (tenantId !== PLATFORM || shape.platform));
}

function checkFor(log: Log, rule: Rule, scope: Record<string, string>, timeMs: number): Check {
  const tenantId = scope.tenant_id ?? PLATFORM;
  const series = new Series(rule.shape, tenantId, scope);
  return checkOf({ rule, tenantId, attributes: scope, series, timeMs }, log.control.grants);
}

/** Reads the checks' totals together, and gives the level of any of them. */
async function readLevels(log: Log, checks: readonly Check[]): Promise<(check: Check) => bigint> {
  const counters = new Set(checks.flatMap((check) => check.totals));
  const totals = counters.size === 0 ? new Map() : (await log.read(counters)).totals;
  return (check) => levelOf(readTotals(check, totals));
}

function checkedScope(rule: Rule, tenantId: string, given: Record<string, string>): Record<string, string> {
  const { per } = rule.shape;
  for (const name of Object.keys(given)) {
    if (name === 'tenant_id' ? given[name] === tenantId : per.includes(name)) continue;
    throw invalid({ field: `scope.${name}`, message: `is not part of the scope of "${rule.id}"` });
  }
  const absent = per.find((name) => (name === 'tenant_id' ? tenantId === PLATFORM : given[name] === undefined));
  if (absent)
    throw invalid({ field: `scope.${absent}`, message: `is required, because "${rule.id}" counts per ${absent}` });
  return scopeOf(rule.shape, tenantId, given);
}

/** A grant raises one rule's limit for one scope. */
export class GrantService {
  constructor(private readonly log: Log) {}

  async list(): Promise<Grant[]> {
    await expireGrants(this.log);
    return this.log.control.grants.list();
  }

  /** Idempotent by `grant_id`. */
  async create(body: GrantBody, author: string): Promise<{ grant: Grant; repeat: boolean }> {
    const { log } = this;
    const { grant_id, rule_id, amount, reason } = body;
    const tenantId = body.tenant_id ?? body.scope?.tenant_id ?? PLATFORM;
    const fingerprint = digest(body, 11);
    const find = ({ grants }: Control): Grant | undefined =>
      grants.get(tenantId, grant_id) ?? grants.get(PLATFORM, grant_id);
    let repeat = false;
    await log.changeControl(async (control) => {
      const earlier = find(control);
      repeat = earlier !== undefined;
      if (earlier?.fingerprint === fingerprint) return [];
      if (earlier) throw new Fault('conflict', 'grant_id: is already used by a grant with other content');
      const rule = findRule(control, tenantId, rule_id);
      if (!rule)
        throw invalid({
          field: 'rule_id',
          message: `is not a rule of ${tenantId === PLATFORM ? 'the platform; give tenant_id' : 'this tenant'}`,
        });
      if (tenantId !== PLATFORM && isShared(rule.shape))
        throw invalid({
          field: body.tenant_id === undefined ? 'scope.tenant_id' : 'tenant_id',
          message: `must be left out: all tenants share the rule "${rule_id}", so any of them could spend this grant`,
        });
      const badAmount = amount === '0' ? 'must be more than 0' : quantityProblem(rule.resource, amount);
      if (badAmount) throw invalid({ field: 'amount', message: badAmount });
      const expiresAtMs = body.expires_at === undefined ? undefined : Date.parse(body.expires_at);
      if ((expiresAtMs ?? Infinity) <= log.clock()) throw invalid({ field: 'expires_at', message: 'is in the past' });
      const scope = checkedScope(rule, tenantId, body.scope ?? {});
      const { resource } = rule;
      const check = checkFor(log, rule, scope, log.clock());
      const levelFor = await readLevels(log, [check]);
      const level = formatAmount(resource, levelFor(check));
      const data = {
        grant_id,
        rule_id,
        scope,
        resource,
        amount,
        level,
        expires_at_ms: expiresAtMs,
        reason,
        author,
        fingerprint,
      };
      return [{ owner: rule.shape.platform ? PLATFORM : tenantId, type: 'Granted', data }];
    });
    return { grant: find(log.control) as Grant, repeat };
  }
}

/** The grants that are due, soonest first. Of several for one scope only the first, since its outcome bears on the next. */
function dueGrants({ grants }: Control, nowMs: number): Grant[] {
  const taken = new Set<string>();
  return grants
    .list()
    .filter(({ expired, expires_at_ms: expiresAtMs = Infinity }) => !expired && expiresAtMs <= nowMs)
    .toSorted((a, b) => (a.expires_at_ms ?? 0) - (b.expires_at_ms ?? 0))
    .filter(({ owner, rule_id, scope }) => {
      const target = stringify([owner, rule_id, scope]);
      return taken.size < EXPIRIES_AT_ONCE && !taken.has(target) && taken.add(target);
    });
}

/** Takes back the unspent part of each grant that is due. Whoever is about to rely on a limit does this first. */
export async function expireGrants(log: Log): Promise<void> {
  while (log.clock() >= log.control.grants.nextExpiryMs) {
    await log.changeControl(async (control) => {
      const expiring = dueGrants(control, log.clock()).map((due) => {
        const rule = findRule(control, due.owner, due.rule_id);
        return {
          due,
          check: rule?.resource === due.resource ? checkFor(log, rule, due.scope, due.grantedAtMs) : undefined,
        };
      });
      const levelFor = await readLevels(
        log,
        expiring.flatMap(({ check }) => check ?? []),
      );
      return expiring.map(({ due, check }) => {
        const { spent, spentTo } = check
          ? control.grants.spentOf(due, check.rule, levelFor(check))
          : { spent: 0n, spentTo: 0n };
        const data = {
          grant_id: due.grant_id,
          spent: formatAmount(due.resource, spent),
          spent_to: formatAmount(due.resource, spentTo),
        };
        return { owner: due.owner, type: 'GrantExpired', data };
      });
    });
  }
}
