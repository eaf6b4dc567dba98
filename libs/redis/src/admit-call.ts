import { max } from '#domain/amounts';
import type { Check } from '#domain/limits/check';
import { type Reading, readingOf } from '#domain/limits/reading';
import type { Rule } from '#domain/policy/rule';

/** One request's checks. */
export interface Candidate {
  readonly checks: readonly Check[];
  /** Whether it takes its amounts if it fits. */
  readonly takes: boolean;
  /** Redis's copies have been wrong about it, so its totals are left to the guard. */
  readonly skipsCopies?: boolean;
}

/** What Redis says of a candidate. */
export interface Verdict {
  readonly fits: boolean;
  /** A reading for each of its rates. */
  readonly rates: readonly Reading[];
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

/** Lua's numbers are exact only to 2⁵³, so amounts travel as two limbs. All negative amounts compare alike, as -1. */
const LIMB = 10n ** 15n;
const high = (amount: bigint): number => (amount < LIMB ? 0 : Number(amount / LIMB));
const low = (amount: bigint): number => (amount < 0n ? -1 : Number(amount < LIMB ? amount : amount % LIMB));

const doubles = (values: readonly number[]): Buffer => Buffer.from(new Float64Array(values).buffer);

/** The rates' keys and arguments 3 to 5 of `lua/admit.lua`. Doubles cost far less to write and read than digits. */
export function encodeAdmit(
  candidates: readonly Candidate[],
  keyPrefix: string,
): { keys: string[]; packed: (Buffer | string)[] } {
  const counters: number[] = [];
  const input: number[] = [];
  const keys: string[] = [];
  const totals: string[] = [];
  const numberOf = new Map<string, number>();
  for (const { checks, takes, skipsCopies } of candidates) {
    input.push(takes ? 1 : 0, checks.length);
    for (const check of checks) {
      const { rule, counter, maxLevel, amount } = check;
      let number = numberOf.get(counter);
      if (number === undefined) {
        numberOf.set(counter, (number = numberOf.size + 1));
        if (rule.rate) {
          keys.push(keyPrefix + counter);
          counters.push(ALGORITHM_CODES[rule.rate.algorithm], rule.rate.windowMs, Number(check.limit));
        } else {
          for (const total of check.totals) totals.push(total);
          counters.push(-check.totals.length, 0, 0);
        }
      }
      const binds = maxLevel !== undefined && !(skipsCopies && !rule.rate);
      const bound = maxLevel ?? check.capacity - amount;
      const taken = check.takes ? amount : 0n;
      input.push(number, binds ? MODE.binding : rule.shadow ? MODE.shadow : MODE.counted);
      input.push(high(bound), low(bound), high(taken), low(taken));
    }
  }
  return { keys, packed: [doubles(counters), doubles(input), totals.join(LIST_SEPARATOR)] };
}

export function decodeAdmit(candidates: readonly Candidate[], reply: readonly number[]): Verdict[] {
  let at = 0;
  const next = (): number => reply[at++] ?? 0;
  return candidates.map(({ checks }) => {
    const rates: Reading[] = [];
    for (const check of checks) {
      if (!check.rule.rate) continue;
      const level = BigInt(next());
      const waitMs = next();
      const pending = next();
      // Past 2⁵³ a level is rounded, and must not seem to fit where the script has refused.
      const used = waitMs > 0 ? max(level, (check.maxLevel ?? 0n) + 1n) : level;
      rates.push(readingOf(check, used, waitMs, pending > 0 ? BigInt(pending) : 0n));
    }
    return { fits: next() === 1, rates };
  });
}
