// What callers do. Amounts are whole thousandths of a dollar, so that the auditor's sums are exact.

export const TENANTS = ['strict', 'lenient'];
/** Their events are checked only for their order and their way to Kafka. */
export const NEIGHBOURS = ['hostile', 'quiet'];
export const CAPS = { task: 500, workflow: 1700, permits: 6 };
const USERS = 100;
/** All callers draw on the same few tasks at a time, and then move on, so caps are being reached all through a run. */
const TASKS_AT_ONCE = 40;
const OPERATIONS_PER_TASK = 24;
const TASKS_PER_WORKFLOW = 4;

export const usd = (amount) => String(amount / 1000);

const rules = (on_failure) =>
  [
    { id: 'total', kind: 'budget', limit: 1e9, window: 'lifetime' },
    { id: 'task', kind: 'budget', limit: usd(CAPS.task), window: 'lifetime', per: ['task_id'] },
    { id: 'workflow', kind: 'budget', limit: usd(CAPS.workflow), window: 'lifetime', per: ['workflow_id'] },
    { id: 'permits', kind: 'concurrency', limit: CAPS.permits, per: ['user_id'] },
  ].map((rule) => ({ ...rule, on_failure }));

export const POLICY = {
  platform: { rules: [{ id: 'all-requests', kind: 'rate', limit: 1e9, window: '1m' }] },
  tenants: {
    strict: { rules: rules('deny') },
    lenient: { rules: rules('ledger') },
    ...Object.fromEntries(
      NEIGHBOURS.map((tenant) => [
        tenant,
        { rules: rules('deny').filter(({ id }) => id === 'total' || id === 'permits') },
      ]),
    ),
  },
};

/** Gives whole numbers below a bound: a linear congruential generator, read from its high bits. */
export function seeded(seed) {
  let state = Math.imul(seed, 0x9e3779b1);
  return (bound) => Math.floor((((state = (Math.imul(state, 1664525) + 1013904223) | 0) >>> 0) / 2 ** 32) * bound);
}

/**
 * One command, and what its caller has been told of it. It is `doubted` once a send has ended with no word on whether
 * it took effect. `floor` and `sentAt` are the highest position that any caller knew, and the tick, at its first send.
 */
const step = (kind, cost = 0) => ({ kind, cost, done: false, doubted: false, position: 0, floor: 0, sentAt: 0 });

export function newOperation(number, random) {
  const round = Math.floor(number / (TENANTS.length * TASKS_AT_ONCE * OPERATIONS_PER_TASK));
  const task = round * TASKS_AT_ONCE + random(TASKS_AT_ONCE);
  const estimate = 1 + random(80);
  // One charge in six overruns its hold.
  const used = () => random(Math.ceil(estimate * 1.2) + 1);
  const die = random(1000);
  let steps;
  if (die < 400) steps = [step('spend', estimate)];
  else if (die < 403) steps = [step('abandon', estimate)];
  else if (die < 500) steps = [step('reserve', estimate), step('release')];
  else if (die < 950) steps = [step('reserve', estimate), step('settle', used())];
  else steps = [step('reserve', estimate), step('charge', used()), step('attempt', estimate), step('settle', used())];
  return {
    number,
    tenant: TENANTS[random(TENANTS.length)],
    task,
    workflow: Math.floor(task / TASKS_PER_WORKFLOW),
    user: random(USERS),
    steps,
    next: 0,
  };
}

/** A refused retry is followed by a release, and a refused reserve by nothing. */
export function giveUp(operation) {
  const retry = operation.steps[operation.next].kind === 'attempt';
  operation.steps.splice(operation.next + 1, Infinity, ...(retry ? [step('release')] : []));
}

/** For a reserve that was refused after an earlier send went unanswered: that one may have arrived since. */
export function releaseInCase(operation) {
  operation.steps.push({ ...step('release'), inCase: true });
}

export function commandOf({ number, tenant, task, workflow, user }, { kind, cost }) {
  const base = { command: kind, tenant_id: tenant, operation_id: String(number) };
  const amount = { cost: usd(cost) };
  if (kind === 'release') return base;
  if (kind === 'settle') return { ...base, usage: amount };
  if (kind === 'charge') return { ...base, attempt_id: '1', usage: amount, outcome: 'failed' };
  if (kind === 'attempt') return { ...base, attempt_id: '2', estimate: amount };
  return {
    ...base,
    command: 'reserve',
    estimate: amount,
    subject: { task_id: String(task), workflow_id: String(workflow), user_id: String(user) },
    ttl_ms: kind === 'abandon' ? 1000 : 3_600_000,
    settle: kind === 'spend' || undefined,
  };
}
