import type { ReasonCode, RefusalCode } from '#contracts/problem';
import { amountOf, formatAmount, max } from '../amounts.js';
import { type Check, fits, isTooLarge } from './check.js';
import { levelOf, type Reading, refuses, stepsPassed } from './reading.js';
import type { Admitted } from '../operation/operation.js';
import type { Step } from '../policy/rule.js';
import { periodsOf } from './window.js';

export interface Refusal {
  readonly code: ReasonCode;
  readonly detail: string;
  readonly ruleId?: string | undefined;
  readonly haltId?: string;
  /** The rule's reading, and the step that stopped the request. */
  readonly reading?: Reading;
  readonly step?: Step | undefined;
  readonly retryAfterMs?: number | undefined;
  /** The envelope whose other children hold the room. */
  readonly envelopeId?: string;
  /** An envelope's figures. */
  readonly figures?: Readonly<Record<string, string>>;
}

/** When a permit or a hold will come free is not known; this is a hint. */
export const HELD_RETRY_MS = 1000;

const CODES = {
  rate: 'rate_exceeded',
  concurrency: 'concurrency_exceeded',
  budget: 'budget_exhausted',
  quota: 'quota_exhausted',
  ceiling: 'too_large',
} as const;

export function codeOf({ rule, amount, capacity, maxLevel = capacity - amount }: Check): RefusalCode {
  return rule.rate && maxLevel < 0n ? 'too_large' : CODES[rule.spec.kind];
}

/** How long until the request would fit, if nothing else came; undefined if waiting cannot help. */
function waitOf(reading: Reading, nowMs: number): number | undefined {
  const { check } = reading;
  const { kind, window } = check.rule.shape;
  if (isTooLarge(check)) return undefined;
  if (kind === 'rate') return reading.waitMs;
  if (kind === 'concurrency') return HELD_RETRY_MS;
  let level = levelOf(reading);
  for (const [index, period] of periodsOf(window, check.timeMs).entries()) {
    level -= reading.buckets?.[index] ?? level;
    const waitMs = period.endMs + (window.rollingMs ?? 0) - nowMs;
    if (fits(check, level)) return waitMs > 0 && waitMs < Infinity ? waitMs : undefined;
  }
  return undefined;
}

/** Whether a metered call would fit if nothing were held, not even a hold that it replaces. */
export function isOnlyHeld({ check, used }: Reading, admitted: Admitted | undefined): boolean {
  const { kind, counts } = check.rule.shape;
  if (!admitted?.bound || kind !== 'total') return false;
  const replaced = amountOf(check.likely ? admitted.estimate : admitted.bound, counts) - check.amount;
  return fits(check, used + max(0n, replaced));
}

function refusalBy(reading: Reading, nowMs: number, admitted: Admitted | undefined): Refusal {
  const { check } = reading;
  const { rule, amount } = check;
  if (isOnlyHeld(reading, admitted)) {
    const detail = `Other calls hold the room that this one needs under the rule "${rule.id}".`;
    return { code: 'room_held', detail, ruleId: rule.id, reading, retryAfterMs: HELD_RETRY_MS };
  }
  const passed = stepsPassed(reading).filter(({ action }) => action !== 'warn');
  const step =
    passed.find(({ action }) => action === 'halt') ??
    passed.findLast(({ action }) => action !== 'degrade') ??
    check.stop;
  const part = step?.isLimit ? 'limit' : `threshold at ${step?.at} of its limit`;
  const asked = `${formatAmount(rule.resource, amount)} ${rule.resource === 'cost' ? 'USD' : `of ${rule.resource}`}`;
  return {
    code: codeOf(check),
    detail:
      amount > 0n
        ? `The request asks for ${asked}, which would take the rule "${rule.id}" past its ${part}.`
        : `The request's ${rule.resource} is unknown, and the rule "${rule.id}" has reached its ${part}.`,
    ruleId: rule.id,
    reading,
    step,
    retryAfterMs: waitOf(reading, nowMs),
  };
}

function rank({ step, code, retryAfterMs }: Refusal): number {
  if (step?.action === 'halt') return Infinity;
  return code === 'too_large' ? Number.MAX_VALUE : (retryAfterMs ?? Number.MAX_SAFE_INTEGER);
}

/** Of the limits that refuse, the one that lasts longest. A metered call is told when its room is held, not spent. */
export function longestRefusal(readings: readonly Reading[], nowMs: number, admitted?: Admitted): Refusal | undefined {
  let longest: Refusal | undefined;
  for (const reading of readings) {
    if (!refuses(reading)) continue;
    const refusal = refusalBy(reading, nowMs, admitted);
    if (!longest || rank(refusal) > rank(longest)) longest = refusal;
  }
  return longest;
}

/** Whether a check's `on_failure` lets the request pass when Redis cannot be asked. */
export const passesUnchecked = (check: Check): boolean =>
  check.stop !== undefined && check.rule.onFailure === 'allow' && !isTooLarge(check);

/** The refusal, if any, that `on_failure` gives for checks that Redis could not be asked about. */
export function failureRefusal(checks: readonly Check[]): Refusal | undefined {
  const denying = checks.filter(({ stop, rule }) => stop && rule.onFailure === 'deny');
  const { rule } = denying.find((check) => check.rule.spec.kind === 'budget') ?? denying[0] ?? {};
  if (!rule) return undefined;
  return {
    code: rule.spec.kind === 'budget' ? 'budget_unverifiable' : 'limit_unverifiable',
    detail: `The rule "${rule.id}" cannot be checked while Redis is unreachable.`,
    ruleId: rule.id,
    retryAfterMs: 1000,
  };
}
