import type { Policy, RuleSpec } from '#contracts/policy';

/** The platform's rules when a policy has no `platform` section: far above ordinary use, but an end to a runaway. */
export const DEFAULT_CEILINGS: RuleSpec[] = [
  { id: 'default-rate', kind: 'rate', limit: '50000', window: '1s' },
  { id: 'default-concurrency', kind: 'concurrency', limit: '100000', on_failure: 'ledger' },
  { id: 'default-request-size', kind: 'ceiling', resource: 'tokens', limit: '10000000' },
  {
    id: 'default-task-spend',
    kind: 'budget',
    limit: '1000',
    window: 'lifetime',
    per: ['tenant_id', 'task_id'],
    when_absent: 'skip',
    on_failure: 'ledger',
  },
  { id: 'default-daily-spend', kind: 'budget', limit: '100000', window: 'day', on_failure: 'ledger' },
];

/** The policy of a new ledger. */
export const FIRST_POLICY: Policy = {
  plans: { default: { rules: [{ id: 'monthly-spend', kind: 'budget', limit: '1000', window: 'month' }] } },
  default_plan: 'default',
};
