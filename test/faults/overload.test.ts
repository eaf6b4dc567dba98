import { beforeAll, expect, test } from 'vitest';
import { testNode } from '../support/node.js';
import { budget, statuses } from '../support/scene.js';

const queueLimits = { admissions: 1200, reports: 1200 };
const policy = { platform: { rules: [] }, plans: { all: { rules: [budget(1e6)] } }, default_plan: 'all' };

let node;
beforeAll(async () => void (node = await testNode({ queueLimits, policy })));

const reserve = (tenant_id, id) => ({ command: 'reserve', tenant_id, operation_id: id, estimate: { cost: 1 } });
const settle = (tenant_id, id) => ({ command: 'settle', tenant_id, operation_id: id, usage: { cost: 1 } });
const many = (count, commandOf) => Array.from({ length: count }, (_, index) => commandOf(index));
/** A batch's commands are all queued before any is run. */
const send = async (commands) => (await node.post('/v1/batch', { commands })).body.results;

test("past the queue's bound reserves are turned away, while settlements and other tenants get through first", async () => {
  await node.reserve(1, { tenant_id: 'flood', operation_id: 'open' });
  const results = await send([
    ...many(900, (index) => reserve('flood', `r${index}`)),
    settle('flood', 'open'),
    reserve('quiet', 'a'),
  ]);
  const [settled, quiet] = results.splice(900);
  expect(statuses(results)).toEqual({ 201: 600, 503: 300 });
  expect(results.at(-1).body).toMatchObject({ decision: 'DENY', reason_code: 'overloaded', retry_after_ms: 1000 });
  expect([settled.status, quiet.status]).toEqual([200, 201]);
  expect(Math.max(settled.body.position, quiet.body.position)).toBeLessThan(results[599].body.position);
  expect(await node.balance('cap', { tenant_id: 'flood' })).toMatchObject({ used: '1', held: '600' });
  expect((await node.reserve(1, { tenant_id: 'flood' })).status).toBe(201);
});

test("one tenant's flood of settlements does not shut out another's", async () => {
  await node.reserve(1, { tenant_id: 'quiet', operation_id: 'b' });
  const results = await send([...many(900, (index) => settle('loud', `s${index}`)), settle('quiet', 'b')]);
  expect(results.pop().status).toBe(200);
  expect(statuses(results)).toEqual({ 404: 600, 503: 300 });
});

test('a request that is turned away is told when to come back', async () => {
  const full = await node.another({ queueLimits: { ...queueLimits, admissions: 0 } });
  const { status, headers } = await full.reserve(1);
  expect([status, headers.get('retry-after')]).toEqual([503, '1']);
});
