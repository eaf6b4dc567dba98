import type { Policy, RuleSpec } from '#contracts/policy';

/**
 * The edition says which counters a policy has beside those that its document spells out. Edition 2 counts the default
 * ceilings for each tenant, and what each tenant holds of a capacity. A ledger moves on once its log has been counted.
 */
export const EDITION = 2;

const perTenant = { per: ['tenant_id'] };

const REQUEST_SIZE: RuleSpec = { id: 'default-request-size', kind: 'ceiling', resource: 'tokens', limit: '10000000' };
const TASK_SPEND: RuleSpec = {
  id: 'default-task-spend',
  kind: 'budget',
  limit: '1000',
  window: 'lifetime',
  per: ['tenant_id', 'task_id'],
  when_absent: 'skip',
  on_failure: 'ledger',
};
const RATE: RuleSpec = { id: 'default-rate', kind: 'rate', limit: '50000', window: '1s' };
const CONCURRENCY: RuleSpec = { id: 'default-concurrency', kind: 'concurrency', limit: '100000', on_failure: 'ledger' };
const DAILY_SPEND: RuleSpec = {
  id: 'default-daily-spend',
  kind: 'budget',
  limit: '100000',
  window: 'day',
  on_failure: 'ledger',
};

/** The platform's rules when a policy has no `platform` section: far above ordinary use, but an end to a tenant's runaway. */
export const DEFAULT_CEILINGS: RuleSpec[] = [
  { ...RATE, ...perTenant },
  { ...CONCURRENCY, ...perTenant },
  REQUEST_SIZE,
  TASK_SPEND,
  { ...DAILY_SPEND, ...perTenant },
  { id: 'default-platform-spend', kind: 'budget', limit: '100000', window: 'day', on_exceed: 'warn' },
];

export const defaultCeilings = (edition: number): RuleSpec[] =>
  edition < EDITION ? [RATE, CONCURRENCY, REQUEST_SIZE, TASK_SPEND, DAILY_SPEND] : DEFAULT_CEILINGS;

/** The policy of a new ledger. */
export const FIRST_POLICY: Policy = {
  plans: { default: { rules: [{ id: 'monthly-spend', kind: 'budget', limit: '1000', window: 'month' }] } },
  default_plan: 'default',
};
