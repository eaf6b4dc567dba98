import type { ReasonCode, RefusalCode } from '#contracts/problem';
import { formatAmount } from '../amounts.js';
import type { Check } from './check.js';
import type { Step } from '../policy/rule.js';
import { periodsOf } from './window.js';

export interface Refusal {
  readonly code: ReasonCode;
  readonly detail: string;
  readonly ruleId?: string | undefined;
  readonly haltId?: string;
  /** The rule's reading, and the step that stopped the request. */
  readonly check?: Check;
  readonly step?: Step | undefined;
  readonly retryAfterMs?: number | undefined;
  /** An envelope's figures. */
  readonly figures?: Readonly<Record<string, string>>;
}

/** When a permit will come free is not known; this is a hint. */
const CONCURRENCY_RETRY_MS = 1000;

const CODES = {
  rate: 'rate_exceeded',
  concurrency: 'concurrency_exceeded',
  budget: 'budget_exhausted',
  quota: 'quota_exhausted',
  ceiling: 'too_large',
} as const;

export function codeOf({ rule, amount, bound, capacity }: Check): RefusalCode {
  return rule.rate && amount > (bound ?? capacity) ? 'too_large' : CODES[rule.spec.kind];
}

/** How long until the request would fit, if nothing else came; undefined if waiting cannot help. */
function waitOf(check: Check, nowMs: number): number | undefined {
  const { kind, window } = check.rule.shape;
  if (check.hopeless) return undefined;
  if (kind === 'rate') return check.waitMs;
  if (kind === 'concurrency') return CONCURRENCY_RETRY_MS;
  let excess = check.used + check.held + check.amount - (check.bound ?? 0n);
  for (const [index, period] of periodsOf(window, check.timeMs).entries()) {
    excess -= check.buckets?.[index] ?? (window.rollingMs ? 0n : excess);
    const waitMs = period.endMs + (window.rollingMs ?? 0) - nowMs;
    if (excess <= 0n) return waitMs > 0 && waitMs < Infinity ? waitMs : undefined;
  }
  return undefined;
}

function refusalBy(check: Check, nowMs: number): Refusal {
  const { rule, amount } = check;
  const passed = check.passed().filter(({ action }) => action !== 'warn');
  const step =
    passed.find(({ action }) => action === 'halt') ??
    passed.findLast(({ action }) => action !== 'degrade') ??
    check.stop;
  const part = step?.isLimit ? 'limit' : `threshold at ${step?.at} of its limit`;
  const asked = `${formatAmount(rule.resource, amount)} ${rule.resource === 'cost' ? 'USD' : `of ${rule.resource}`}`;
  return {
    code: codeOf(check),
    detail: `The request asks for ${asked}, which would take the rule "${rule.id}" past its ${part}.`,
    ruleId: rule.id,
    check,
    step,
    retryAfterMs: waitOf(check, nowMs),
  };
}

function rank({ step, code, retryAfterMs }: Refusal): number {
  if (step?.action === 'halt') return Infinity;
  return code === 'too_large' ? Number.MAX_VALUE : (retryAfterMs ?? Number.MAX_SAFE_INTEGER);
}

/** Of the checks that refuse, the one that lasts longest. */
export function longestRefusal(checks: readonly Check[], nowMs: number): Refusal | undefined {
  let longest: Refusal | undefined;
  for (const check of checks) {
    if (!check.refuses) continue;
    const refusal = refusalBy(check, nowMs);
    if (!longest || rank(refusal) > rank(longest)) longest = refusal;
  }
  return longest;
}

/** Applies each rule's `on_failure` to checks that Redis could not be asked about. */
export function failureRefusal(checks: readonly Check[]): Refusal | undefined {
  const denying = checks.filter((check) => check.bound !== undefined && check.rule.onFailure === 'deny');
  for (const check of checks) {
    if (check.bound === undefined || check.rule.onFailure !== 'allow' || check.hopeless) continue;
    check.unchecked = true;
    check.bound = undefined;
  }
  const { rule } = denying.find((check) => check.rule.spec.kind === 'budget') ?? denying[0] ?? {};
  if (!rule) return undefined;
  return {
    code: rule.spec.kind === 'budget' ? 'budget_unverifiable' : 'limit_unverifiable',
    detail: `The rule "${rule.id}" cannot be checked while Redis is unreachable.`,
    ruleId: rule.id,
    retryAfterMs: 1000,
  };
}
