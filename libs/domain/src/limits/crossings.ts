import { PLATFORM } from '#contracts/events';
import { formatAmount } from '../amounts.js';
import { resetOf } from './balance.js';
import type { Check } from './check.js';
import { type CommandOf, privateStream } from '../operation/command.js';
import { fixedPeriod, HOUR_MS } from './window.js';

/** Within what a threshold alerts only once. A counter that never resets alerts again when its limit has moved. */
function occasionOf({ rule, series: { name: series }, gauge, limit }: Check, nowMs: number): unknown {
  const lengthMs =
    rule.rate?.windowMs ?? rule.shape.window.rollingMs ?? (rule.shape.kind === 'concurrency' ? HOUR_MS : undefined);
  if (lengthMs) return [series, fixedPeriod(nowMs, lengthMs).startMs];
  return gauge === series ? [series, limit.toString()] : gauge;
}

/**
 * The alerts that a command gives rise to; one given before is a repeat. A request that was stopped moved nothing,
 * so it crosses only the threshold that stopped it.
 */
export function crossingsOf(checks: readonly Check[], stopped: boolean, nowMs: number): CommandOf<'alert'>[] {
  const alerts: CommandOf<'alert'>[] = [];
  for (const check of checks) {
    const { rule } = check;
    if (!rule.alerts || check.unchecked) continue;
    const passed = check.passed();
    if (stopped && (!check.refuses || passed.some((step) => step.isLimit))) continue;
    const level = check.used + check.held + check.amount;
    for (const step of passed) {
      if (stopped ? step !== check.stop : step.isLimit && step.action !== 'warn') continue;
      alerts.push({
        name: 'alert',
        tenantId: rule.shape.platform ? PLATFORM : check.tenantId,
        operationId: privateStream('alert', rule.id, step.at, step.action, occasionOf(check, nowMs)),
        body: {
          rule_id: rule.id,
          scope: check.series.scope,
          resource: rule.resource,
          at: step.at,
          action: step.action,
          limit: formatAmount(rule.resource, check.limit),
          level: formatAmount(rule.resource, level),
          reset_at: resetOf(check, level, nowMs),
          shadow: rule.shadow || undefined,
        },
      });
    }
  }
  return alerts;
}
