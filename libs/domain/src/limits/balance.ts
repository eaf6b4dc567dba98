import type { Balance } from '#contracts/answers';
import { formatAmount, max } from '../amounts.js';
import { levelOf, type Reading } from './reading.js';
import { timestamp } from '../timestamp.js';
import { fixedPeriod, periodsOf } from './window.js';

/** When the level next falls by itself: a window's end, the oldest bucket's leaving, or a bucket's being empty again. */
export function resetOf({ check, buckets }: Reading, level: bigint, nowMs: number): string | null {
  const { rule, timeMs, limit } = check;
  const { rate, shape } = rule;
  if (rate?.algorithm.endsWith('window')) return timestamp(fixedPeriod(nowMs, rate.windowMs).endMs);
  if (rate)
    return limit > 0n
      ? timestamp(Math.min(nowMs + Math.ceil((Number(level) * rate.windowMs) / Number(limit)), MAX_TIME_MS))
      : null;
  const { window } = shape;
  if (!window.rollingMs)
    return window.periodAt(timeMs).endMs === Infinity ? null : timestamp(window.periodAt(timeMs).endMs);
  const oldest =
    periodsOf(window, timeMs)[buckets?.findIndex((bucket) => bucket > 0n) ?? -1] ?? window.periodAt(timeMs);
  return timestamp(oldest.endMs + window.rollingMs);
}

const MAX_TIME_MS = Date.UTC(9999, 0);

/** A reading as callers see it, with the request's amount included if it was `taken`. */
export function balanceOf(reading: Reading, taken: boolean, nowMs: number): Balance {
  const { check } = reading;
  const { rule, limit, capacity } = check;
  const { resource } = rule;
  const level = levelOf(reading) + (taken ? check.amount : 0n);
  const used = reading.used + (taken ? check.uses : 0n);
  return {
    rule_id: rule.id,
    kind: rule.spec.kind,
    scope: check.series.scope,
    resource,
    limit: formatAmount(resource, limit),
    used: formatAmount(resource, used),
    held: formatAmount(resource, level - used),
    remaining: formatAmount(resource, max(0n, capacity - level)),
    reset_at: resetOf(reading, level, nowMs),
  };
}

/** When a calendar quota or budget runs out at the pace of its period so far, if that is before the period ends. */
export function forecastOf({ check: { rule, limit, timeMs }, used, held }: Reading): string | undefined {
  const { startMs, endMs } = rule.shape.window.periodAt(timeMs);
  if (rule.shape.window.rollingMs || endMs === Infinity || used <= 0n) return undefined;
  const elapsedMs = timeMs - Math.max(startMs, rule.shape.sinceMs);
  const exhaustsMs = timeMs + Math.round((Number(max(0n, limit - used - held)) / Number(used)) * elapsedMs);
  return exhaustsMs < endMs ? timestamp(exhaustsMs) : undefined;
}
