import { type Step, thresholdOf } from '../policy/rule.js';
import { appliesTo, type Check, fits } from './check.js';
import type { Total } from './counter-changes.js';

/** Where a check's counter stood before the request: a total from Postgres, or a rate from Redis. */
export interface Reading {
  readonly check: Check;
  readonly used: bigint;
  readonly held: bigint;
  /** A rolling window's levels, by bucket. */
  readonly buckets: readonly bigint[] | undefined;
  /** For a rate that refuses: how long until the request fits. */
  readonly waitMs: number;
  /** For a rate that refuses: how much of `used` was taken by requests that have not committed yet, and may never. */
  readonly pending: bigint;
  /** Redis could not be asked, and the rule lets the request pass without it. */
  readonly unchecked: boolean;
}

export function readingOf(check: Check, used = 0n, waitMs = 0, pending = 0n): Reading {
  return { check, used, held: 0n, buckets: undefined, waitMs, pending, unchecked: false };
}

/** Reads a check's totals, and adds what `earlier` requests in the same batch take. */
export function readTotals(check: Check, totals: ReadonlyMap<string, Total>, earlier?: Total): Reading {
  let used = earlier?.used ?? 0n;
  let held = earlier?.held ?? 0n;
  const buckets: bigint[] | undefined = check.rule.shape.window.rollingMs ? [] : undefined;
  const periods = check.totals.length / (check.likely ? 2 : 1);
  for (let index = 0; index < check.totals.length; index++) {
    const total = totals.get(check.totals[index] as string);
    if (buckets) buckets[index % periods] = (buckets[index % periods] ?? 0n) + (total ? levelOf(total) : 0n);
    if (!total) continue;
    used += total.used;
    held += total.held;
  }
  return { check, used, held, buckets, waitMs: 0, pending: 0n, unchecked: false };
}

export const levelOf = ({ used, held }: Readonly<Total>): bigint => used + held;

export const refuses = (reading: Reading): boolean => !reading.unchecked && !fits(reading.check, levelOf(reading));

/** How full the counter is with the request in it. A limit of zero counts as full. */
export function fullnessOf(reading: Reading): number {
  const { amount, capacity } = reading.check;
  return capacity > 0n ? Number(levelOf(reading) + amount) / Number(capacity) : 1;
}

/** The steps that the request takes the counter past, or finds it past, lowest first. */
export function stepsPassed(reading: Reading): Step[] {
  const { check } = reading;
  const level = levelOf(reading) + check.amount;
  return check.rule.steps.filter((step) => level > thresholdOf(step, check.capacity) && appliesTo(step, check));
}

/** A shadow rate takes nothing from a request that it would have refused. */
export function isShadowed({ check: { rule, amount, capacity }, used }: Reading): boolean {
  return rule.shadow && rule.rate !== undefined && amount > 0n && used + amount > capacity;
}
