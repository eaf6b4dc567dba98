import { expect, test } from 'vitest';
import { cli } from '../support/cli.js';
import { api, fakeClock, testNode } from '../support/node.js';
import { as, budget } from '../support/scene.js';

const node = await testNode({ clock: fakeClock(), role: 'api' });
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

test("a tenant's holds and requests take nothing from another's default ceilings", async () => {
  const commands = Array.from({ length: 1000 }, (_, index) => ({
    command: 'reserve',
    ...as(`${index}`),
    estimate: {},
  }));
  await node.post('/v1/batch', { tenant_id: 'busy', commands });
  const left = async (tenant_id) => (await tenant(tenant_id).balances()).slice(1, 3).map(({ remaining }) => remaining);
  expect(await left('busy')).toEqual(['49000', '99000']);
  expect(await left('idle')).toEqual(['50000', '100000']);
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
