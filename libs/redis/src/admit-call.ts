import type { Check } from '#domain/limits/check';
import type { Rule } from '#domain/policy/rule';
import { Doubles } from './doubles.js';

/** One request's checks. */
export interface Candidate {
  readonly checks: readonly Check[];
  /** Whether it takes its amounts if it fits. */
  readonly takes: boolean;
  /** Redis has been wrong about its totals, so they are left to the guard. */
  readonly skipsTotals?: boolean;
}

export const ALGORITHM_CODES: Record<NonNullable<Rule['rate']>['algorithm'], number> = {
  token_bucket: 0,
  leaky_bucket: 0,
  fixed_window: 1,
  sliding_window: 2,
};

const MODE = { counted: 0, binding: 1, shadow: 2 };

/** Joins the items of a list, for `lua/lists.lua`. */
export const LIST_SEPARATOR = '\x1e';

/** The rates' keys and the last three arguments of `lua/admit.lua`. Doubles cost far less to write and read than digits. */
export function encodeAdmit(
  candidates: readonly Candidate[],
  keyPrefix: string,
): { keys: string[]; packed: (Buffer | string)[] } {
  const checkCount = candidates.reduce((count, { checks }) => count + checks.length, 0);
  const gauges = new Doubles(3 * checkCount);
  const input = new Doubles(2 * candidates.length + 6 * checkCount);
  const keys: string[] = [];
  const totals: string[] = [];
  const numberOf = new Map<string, number>();
  for (const { checks, takes, skipsTotals } of candidates) {
    input.push(takes ? 1 : 0).push(checks.length);
    for (const check of checks) {
      const { rule, gauge, bound, amount } = check;
      let number = numberOf.get(gauge);
      if (number === undefined) {
        numberOf.set(gauge, (number = numberOf.size + 1));
        if (rule.rate) {
          keys.push(keyPrefix + gauge);
          gauges.push(ALGORITHM_CODES[rule.rate.algorithm]).push(rule.rate.windowMs).push(Number(check.limit));
        } else {
          const { counters } = check;
          for (const counter of counters) totals.push(counter);
          gauges.push(-counters.length).push(0).push(0);
        }
      }
      const binds = bound !== undefined && !(skipsTotals && check.durable);
      input.push(number).push(binds ? MODE.binding : rule.shadow ? MODE.shadow : MODE.counted);
      input.pushLimbs((bound ?? check.capacity) - amount).pushLimbs(check.takes ? amount : 0n);
    }
  }
  return { keys, packed: [gauges.bytes, input.bytes, totals.join(LIST_SEPARATOR)] };
}

/** Whether each candidate fits. With `read`, its rate checks get their readings. */
export function decodeAdmit(candidates: readonly Candidate[], reply: readonly number[], read: boolean): boolean[] {
  let at = 0;
  return candidates.map(({ checks }) => {
    for (const check of checks) {
      if (!check.rule.rate) continue;
      if (read) {
        check.used = BigInt(reply[at] ?? 0);
        check.waitMs = reply[at + 1] ?? 0;
      }
      at += 2;
    }
    return reply[at++] === 1;
  });
}
