import ms from 'ms';
import { LRUCache } from 'lru-cache';
import { IANAZone } from 'luxon';
import { z } from 'zod';
import { match } from './attributes.js';
import { MAX_WAIT_MS } from './commands.js';
import { price } from './price.js';
import { id, name, text, time } from './text.js';
import { quantity, quantityProblem } from './usage.js';

const DAY_MS = 86_400_000;
const MAX_RULES = 200;

/** Milliseconds in `10s`, `1m`, `24h` or `7d`; undefined for anything else. */
export function durationMs(value: string): number | undefined {
  return /^[1-9]\d{0,8}(?:ms|[smhd])$/.test(value) ? ms(value as ms.StringValue) : undefined;
}

function isDuration(value: string, minMs: number, maxMs: number): boolean {
  const length = durationMs(value) ?? 0;
  return length >= minMs && length <= maxMs;
}

const duration = (minMs: number, maxMs: number): z.ZodString =>
  z.string().refine((value) => isDuration(value, minMs, maxMs), `must be a duration from ${ms(minMs)} to ${ms(maxMs)}`);

/** Asking Intl is slow, and luxon's own cache would keep every name that a caller makes up. */
const zones = new LRUCache<string, boolean>({ max: 1000, memoMethod: (zone) => IANAZone.isValidZone(zone) });

export const timezone = z
  .string()
  .refine((zone) => zones.memo(zone), 'must be an IANA time zone, such as Europe/Paris');

export const CALENDAR_UNITS = ['hour', 'day', 'week', 'month'] as const;
const PERIODS: readonly string[] = [...CALENDAR_UNITS, 'lifetime', 'capacity'];

const action = z.enum(['deny', 'throttle', 'degrade', 'halt', 'warn']);
export type Action = z.infer<typeof action>;

const actionOptions = {
  to: text.optional().describe('The model that degrade substitutes'),
  max_wait: duration(1, MAX_WAIT_MS).optional().describe('How long throttle waits'),
  obligations: z.array(text).max(16).optional().describe('Returned to the caller once this point is passed'),
};

const threshold = z.strictObject({
  at: z.number().gt(0).max(1).describe('A fraction of the limit'),
  action,
  match: match.optional(),
  ...actionOptions,
});

const ruleFields = z.strictObject({
  id,
  kind: z.enum(['rate', 'quota', 'budget', 'concurrency', 'ceiling']),
  resource: name.optional(),
  limit: quantity,
  window: z
    .string()
    .optional()
    .describe('Rate: 10s, 1m, 1h. Quota and budget: hour, day, week, month, rolling 24h, lifetime, capacity'),
  algorithm: z.enum(['token_bucket', 'fixed_window', 'sliding_window', 'leaky_bucket']).optional(),
  burst: quantity.optional(),
  timezone: timezone.optional(),
  anchor_day: z.int().min(1).max(31).optional(),
  since: z
    .union([time, z.iso.date()], 'must be a date or an RFC 3339 time, such as 2027-01-31 or 2027-01-31T09:00:00Z')
    .optional(),
  per: z.array(name).max(8).optional(),
  match: match.optional(),
  when_absent: z.enum(['deny', 'skip']).optional(),
  on_exceed: action.optional(),
  ...actionOptions,
  thresholds: z.array(threshold).max(16).optional(),
  mode: z.enum(['enforce', 'shadow']).optional(),
  on_failure: z.enum(['deny', 'allow', 'ledger']).optional(),
});
export type RuleSpec = z.output<typeof ruleFields>;

export function resourceOf(rule: RuleSpec): string {
  return rule.resource ?? (rule.kind === 'budget' ? 'cost' : 'requests');
}

function windowProblem({ kind, window }: RuleSpec): string | undefined {
  if (kind === 'concurrency' || kind === 'ceiling')
    return window === undefined ? undefined : `does not apply to a ${kind} rule`;
  if (kind === 'rate') {
    return isDuration(window ?? '', 100, 31 * DAY_MS)
      ? undefined
      : 'must be a duration from 100ms to 31d, such as 10s, 1m or 1h';
  }
  if (
    window?.startsWith('rolling ') ? isDuration(window.slice(8), 1000, 366 * DAY_MS) : PERIODS.includes(window ?? '')
  ) {
    return undefined;
  }
  return `must be one of ${PERIODS.join(', ')}, or rolling with a duration from 1s to 366d, such as "rolling 24h"`;
}

/** Fields that are each valid but make no sense together, as [path, message]. */
function* ruleProblems(rule: RuleSpec): Generator<[(string | number)[], string]> {
  const { kind, window = '' } = rule;
  const badWindow = windowProblem(rule);
  if (badWindow) yield [['window'], badWindow];
  if (kind === 'ceiling' && !rule.resource) yield [['resource'], 'is required for a ceiling'];
  if (window === 'capacity' && resourceOf(rule) === 'cost') yield [['window'], 'capacity does not apply to cost'];
  for (const field of ['limit', 'burst'] as const) {
    const badAmount = quantityProblem(resourceOf(rule), rule[field] ?? '0');
    if (badAmount) yield [[field], badAmount];
  }
  const applies: Partial<Record<keyof RuleSpec, [boolean, string]>> = {
    algorithm: [kind === 'rate', 'rate rules'],
    burst: [kind === 'rate' && (rule.algorithm ?? 'token_bucket') === 'token_bucket', 'token buckets'],
    timezone: [CALENDAR_UNITS.some((unit) => unit === window), 'calendar windows'],
    anchor_day: [window === 'month', 'the month window'],
    since: [kind === 'quota' || kind === 'budget', 'quotas and budgets'],
  };
  for (const [field, [holds, where]] of Object.entries(applies)) {
    if (!holds && field in rule) yield [[field], `applies only to ${where}`];
  }
  if (kind === 'rate' && rule.on_failure === 'ledger')
    yield [['on_failure'], 'cannot be ledger for a rate: its window lives in Redis alone'];
  const steps = [{ ...rule, action: rule.on_exceed }, ...(rule.thresholds ?? [])];
  for (const [index, step] of steps.entries()) {
    const path = index === 0 ? [] : ['thresholds', index - 1];
    if ((step.action === 'degrade') !== (step.to !== undefined))
      yield [[...path, 'to'], 'goes with the action degrade, which needs it'];
    if (step.action !== 'throttle' && step.max_wait)
      yield [[...path, 'max_wait'], 'applies only to the action throttle'];
  }
}

const rule = ruleFields.check(({ value, issues }) => {
  if (issues.length > 0) return;
  for (const [path, message] of ruleProblems(value)) issues.push({ code: 'custom', input: value, path, message });
});

const rules = z
  .array(rule)
  .max(MAX_RULES)
  .check(({ value, issues }) => {
    value.forEach((spec, index) => {
      if (value.findIndex((other) => other?.id === spec?.id) === index) return;
      issues.push({
        code: 'custom',
        input: value,
        path: [index, 'id'],
        message: 'is already the id of a rule in this list',
      });
    });
  });

const plan = z.strictObject({
  rules: rules.optional(),
  timezone: timezone.optional(),
  models: z.array(text).max(1000).optional().describe('The allow list: names or * patterns'),
  on_expiry: z.enum(['charge', 'release']).optional(),
  max_age: duration(1000, 366 * DAY_MS)
    .optional()
    .describe('How far extend can take a reservation; 7d by default'),
  default_output_tokens: z
    .int()
    .min(1)
    .max(10_000_000)
    .optional()
    .describe('Caps the output of every call that states no limit'),
});

export const tenantPolicy = plan.extend({ plan: id.optional() });
export type TenantPolicy = z.output<typeof tenantPolicy>;

/** Everything in a policy but its tenants. */
export const sharedPolicy = z.strictObject({
  platform: z.strictObject({ rules: rules.optional(), timezone: timezone.optional() }).optional(),
  plans: z.record(id, plan).optional(),
  default_plan: id.optional(),
  groups: z.record(text, z.array(text).min(1).max(100)).optional(),
  prices: z.array(price).max(5000).optional(),
  discounts: z
    .record(text, z.number().min(0).max(1))
    .optional()
    .describe("The fraction taken off each provider's bundled prices"),
});
export type SharedPolicy = z.output<typeof sharedPolicy>;

/** A record drops the key `__proto__`, which is a tenant id like any other, so that one passes under another name. */
const STAND_IN = `__proto__ (${crypto.randomUUID()})`;

function renamed<Value>(map: Value, from: string, to: string): Value {
  if (typeof map !== 'object' || map === null || !Object.hasOwn(map, from)) return map;
  return Object.fromEntries(Object.entries(map).map(([key, part]) => [key === from ? to : key, part])) as Value;
}

const tenants = z.preprocess(
  (given) => renamed(given, '__proto__', STAND_IN),
  z.record(id, tenantPolicy).overwrite((parts) => renamed(parts, STAND_IN, '__proto__')),
);

export const policy = sharedPolicy.extend({ tenants: tenants.optional() }).check(({ value, issues }) => {
  if (issues.length > 0) return;
  const checkPlan = (planId: string | undefined, ...path: string[]): void => {
    if (planId === undefined || Object.hasOwn(value.plans ?? {}, planId)) return;
    issues.push({
      code: 'custom',
      input: planId,
      path,
      message: `names the plan "${planId}", which is not in plans`,
    });
  };
  checkPlan(value.default_plan, 'default_plan');
  for (const [tenantId, tenant] of Object.entries(value.tenants ?? {}))
    checkPlan(tenant.plan, 'tenants', tenantId, 'plan');
});
export type Policy = z.output<typeof policy>;

const policyChange = z.object({
  path: z.string(),
  change: z.enum(['added', 'removed', 'changed']),
  from: z.unknown().optional(),
  to: z.unknown().optional(),
});
export type PolicyChange = z.infer<typeof policyChange>;

export const policyApplied = z.object({ policy_version: z.int(), changes: z.array(policyChange) });
export type PolicyApplied = z.infer<typeof policyApplied>;

/** The policy's JSON Schema, as editors can read it. */
export function policySchema(): object {
  const described = z.toJSONSchema(policy, { io: 'input', target: 'draft-7' });
  // Editors' patterns have no Unicode classes, so they would reject valid text.
  const portable = JSON.stringify({ ...described, title: 'Earmark policy' }, (key, value: unknown) =>
    key === 'pattern' && String(value).includes('\\p{') ? undefined : value,
  );
  return JSON.parse(portable) as object;
}
