import { PLATFORM } from '#contracts/events';
import { formatAmount } from '../amounts.js';
import { resetOf } from './balance.js';
import type { Check } from './check.js';
import { levelOf, type Reading, refuses, stepsPassed } from './reading.js';
import { type CommandOf, privateStream } from '../operation/command.js';
import { fixedPeriod, HOUR_MS } from './window.js';

/** Names the span in which a threshold alerts only once. A counter that never resets alerts again when its limit has moved. */
function occasionOf({ rule, series: { name: series }, totals: [counter], limit }: Check, nowMs: number): unknown {
  const lengthMs =
    rule.rate?.windowMs ?? rule.shape.window.rollingMs ?? (rule.shape.kind === 'concurrency' ? HOUR_MS : undefined);
  if (lengthMs) return [series, fixedPeriod(nowMs, lengthMs).startMs];
  return counter === series ? [series, limit.toString()] : counter;
}

/**
 * The alerts that a command gives rise to; one given before is a repeat. A request that was stopped moved nothing,
 * so it crosses only the threshold that stopped it.
 */
export function crossingsOf(readings: readonly Reading[], stopped: boolean, nowMs: number): CommandOf<'alert'>[] {
  const alerts: CommandOf<'alert'>[] = [];
  for (const reading of readings) {
    const { check } = reading;
    const { rule } = check;
    if (!rule.alerts || reading.unchecked) continue;
    const passed = stepsPassed(reading);
    if (stopped && (!refuses(reading) || passed.some((step) => step.isLimit))) continue;
    const level = levelOf(reading) + check.amount;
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
          reset_at: resetOf(reading, level, nowMs),
          shadow: rule.shadow || undefined,
        },
      });
    }
  }
  return alerts;
}
