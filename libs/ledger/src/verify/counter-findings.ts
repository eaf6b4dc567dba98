import { PLATFORM } from '#contracts/events';
import { formatAmount } from '#domain/amounts';
import type { Control } from '#domain/policy/control';
import type { Total } from '#domain/limits/counter-changes';
import type { Rule } from '#domain/policy/rule';
import { isDurable, parseCounter } from '#domain/limits/shape';
import type { TotalDrift } from '#postgres/totals-snapshot';
import type { Copy } from '#redis/counters';
import type { Finding } from './verifier.js';

/** The rule that a counter belongs to. Undefined if the rule was removed or is not yet in force. */
export function ruleOfCounter(control: Control, counter: string): Rule | undefined {
  const { shapeId, owner } = parseCounter(counter);
  return control.tenant(owner).counted.find(({ shape }) => shape.id === shapeId && isDurable(shape));
}

/** Names a counter by its rule, scope and window. */
function counterFinding<Amounts>(check: string, rule: Rule, counter: string, what: string, amounts: Amounts): Finding {
  const { owner, rest, isSlack } = parseCounter(counter);
  // A long scope is kept only as its hash, after an empty part.
  const hashed = rest[0] === '';
  const scope: Record<string, string | undefined> = owner === PLATFORM ? {} : { tenant_id: owner };
  rule.shape.per.forEach((name, index) => (scope[name] = hashed ? `(hash ${rest[1]})` : rest[index]));
  const startMs = rest[hashed ? 2 : rule.shape.per.length];
  const start = startMs === undefined ? null : new Date(Number(startMs)).toJSON();
  const whose = Object.entries(scope).map(([name, value]) => `${name}=${value}`);
  const part = isSlack ? 'Estimates less bounds under rule' : rule.shape.isReturns ? 'Returns to rule' : 'Rule';
  const where = `${part} ${rule.id} for ${whose.join(' ') || 'the platform'}${start ? ` from ${start}` : ''}`;
  return { check, message: `${where}: ${what}`, rule_id: rule.id, scope, window_start: start, ...amounts };
}

export function totalFinding(control: Control, { counter, stored: had, used, held }: TotalDrift): Finding {
  const rule = ruleOfCounter(control, counter) as Rule;
  const shown = (total: Total): Record<keyof Total, string> => ({
    used: formatAmount(rule.resource, total.used),
    held: formatAmount(rule.resource, total.held),
  });
  const [stored, expected] = [shown(had), shown({ used: had.used + used, held: had.held + held })];
  const what = `used ${stored.used} and held ${stored.held}, and the log gives used ${expected.used} and held ${expected.held}`;
  return counterFinding('totals', rule, counter, what, { stored, expected });
}

export function copyFinding(rule: Rule, { counter, level }: Copy, total: bigint): Finding {
  const [stored, expected] = [level, total].map((amount) => formatAmount(rule.resource, amount));
  return counterFinding('redis', rule, counter, `the copy is ${stored}, and the total is ${expected}`, {
    stored,
    expected,
  });
}
