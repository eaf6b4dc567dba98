import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { FIRST_POLICY } from '#domain/policy/default-policy';
import { cli } from '../support/cli.js';
import { api, fakeClock, testNode } from '../support/node.js';
import { as, budget, inTurn } from '../support/scene.js';

const clock = fakeClock();
const node = await testNode({ clock, role: 'api' });
const tenant = (tenant_id) => api(node.url, node.key, { tenant_id });

test('on a new ledger, a tenant that settles 150,000 is refused alone, and the platform gets an alert', async () => {
  await node.call('PUT', '/v1/policy/tenants/loud', {});
  await tenant('loud').reserve(1, as('runaway'));
  await tenant('loud').settle('runaway', { usage: { cost: 150_000 } });
  expect((await tenant('loud').reserve(1)).body).toMatchObject({ decision: 'DENY', rule_id: 'default-daily-spend' });
  expect((await tenant('quiet').reserve(1)).body).toMatchObject({ decision: 'ALLOW', remaining: '999' });
  expect(await node.events({ type: 'ThresholdCrossed' })).toMatchObject([
    { tenant_id: null, data: { rule_id: 'default-platform-spend', action: 'warn' } },
  ]);
});

test('a grant on a rule that all tenants share names no tenant; one on a rule that counts each serves only its own', async () => {
  const rules = [budget(10, { id: 'all' }), budget(10, { id: 'each', per: ['tenant_id'] })];
  await node.setPolicy({ platform: { rules }, plans: { any: {} }, default_plan: 'any' });
  const grant = { grant_id: 'g', rule_id: 'all', amount: 5, reason: 'launch' };
  for (const [query, named] of [
    ['', { tenant_id: 'a' }],
    ['', { scope: { tenant_id: 'a' } }],
    ['?tenant_id=a', {}],
  ]) {
    const { status, body } = await node.post(`/v1/grants${query}`, { ...grant, ...named });
    expect([status, body.detail]).toEqual([400, expect.stringContaining('all tenants share the rule "all"')]);
  }
  const command = ['grants', 'create', '--rule', 'all', '--amount', '5', '--reason', 'launch', '--tenant', 'a'];
  expect(await cli(node)(...command)).toMatchObject({ code: 2, stderr: expect.stringContaining('must be left out') });

  expect((await node.post('/v1/grants', grant)).status).toBe(201);
  expect((await node.post('/v1/grants', { ...grant, grant_id: 'h', rule_id: 'each', tenant_id: 'a' })).status).toBe(
    201,
  );
  const limits = async (tenant_id) => (await tenant(tenant_id).balances()).map(({ limit }) => limit);
  expect([await limits('a'), await limits('b')]).toEqual([
    ['15', '15'],
    ['15', '10'],
  ]);
});

test('a tenant that uses up its default rate, and opens 100,000 free holds, is refused alone', async () => {
  await node.setPolicy(FIRST_POLICY);
  const reserve = () => ({ command: 'reserve', operation_id: randomUUID(), estimate: {} });
  const openHalf = () =>
    inTurn(50, () => node.post('/v1/batch', { tenant_id: 'busy', commands: Array.from({ length: 1000 }, reserve) }));
  await openHalf();
  expect((await tenant('busy').reserve(0)).body).toMatchObject({ decision: 'DEFER', rule_id: 'default-rate' });
  expect((await tenant('idle').reserve(1)).status).toBe(201);
  clock.advance(1000);
  await openHalf();
  clock.advance(1000);
  expect((await tenant('busy').reserve(0)).body).toMatchObject({ decision: 'DEFER', rule_id: 'default-concurrency' });
  expect((await tenant('idle').reserve(1)).status).toBe(201);
}, 180_000);
