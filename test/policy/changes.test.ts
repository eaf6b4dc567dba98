import { describe, expect, test } from 'vitest';
import { fakeClock, testNode } from '../support/node.js';
import { as, atOnce, budget, permits, rate, scene, statuses } from '../support/scene.js';
import { freshDatabase } from '../support/servers.js';

const { given, first, second } = await scene();
const put = (path, body, headers?) => first.call('PUT', `/v1/policy${path}`, body, headers);

test('nodes that start together on an empty database make one ledger, in which any tenant works', async () => {
  const databaseUrl = await freshDatabase();
  const nodes = await atOnce(4, () => testNode({ databaseUrl, role: 'api', clock: fakeClock() }));
  expect(statuses(await atOnce(4, (index) => nodes[index].reserve(300, { tenant_id: 'new' })))).toEqual({
    201: 3,
    402: 1,
  });
  expect(await nodes[0].events({ type: 'PolicyChanged' })).toHaveLength(1);
  expect((await nodes[1].get('/v1/keys')).body.keys).toHaveLength(1);
  await Promise.all(nodes.map((node) => node.close()));
});

test('a policy with no platform section has the default ceilings', async () => {
  const acme = await given([], { platform: undefined });
  const refusals = await Promise.all([
    acme.reserve(100_001),
    acme.reserve(1001, { subject: { task_id: 't' } }),
    acme.reserve({ cost: 0, input_tokens: 10_000_001 }),
  ]);
  expect(refusals.map(({ body }) => body.rule_id)).toEqual([
    'default-daily-spend',
    'default-task-spend',
    'default-request-size',
  ]);
  expect((await acme.balances()).map(({ kind }) => kind)).toEqual(['rate', 'concurrency', 'budget', 'budget']);
});

test("a plan is counted for each tenant, a tenant's rule replaces the plan's, and the default plan is for the unlisted", async () => {
  const plans = { pro: { rules: [budget(5), rate(9)] }, free: { rules: [budget(1)] } };
  const tenants = { a: { plan: 'pro' }, b: { plan: 'pro', rules: [budget(7)] }, c: {} };
  await first.setPolicy({ platform: {}, plans, tenants });
  expect(await second.reserve(1, { tenant_id: 'd' })).toMatchObject({
    status: 403,
    body: { reason_code: 'unknown_tenant' },
  });
  await first.setPolicy({ platform: {}, plans, tenants, default_plan: 'free' });
  await second.reserve(2, { tenant_id: 'a' });
  const left = async (tenant_id) => (await second.balances({ tenant_id })).map(({ remaining }) => remaining).join();
  expect(await Promise.all(['a', 'b', 'c', 'd'].map(left))).toEqual(['3,8', '7,9', '', '1']);
});

test('a limit that is raised or lowered through one node holds on the other at once, and resets nothing', async () => {
  const acme = await given([budget(5)]);
  await acme.other.reserve(5);
  expect((await acme.other.reserve(1)).status).toBe(402);
  const { policy_version, changes } = await acme.setRules([budget(7)]);
  expect(changes).toEqual([
    { path: `tenants.${acme.tenant_id}.rules.cap.limit`, change: 'changed', from: '5', to: '7' },
  ]);
  expect((await acme.other.reserve(1)).body).toMatchObject({ decision: 'ALLOW', held: '6', policy_version });
  await acme.setRules([budget(6)]);
  expect((await acme.other.reserve(1)).status).toBe(402);
});

test('If-Match lets one of two racing changes through; a dry run and a change of nothing write nothing', async () => {
  await given([]);
  const { policy_version: version } = (await first.get('/v1/policy')).body;
  expect((await put('?dry_run=true', {})).body.changes).not.toEqual([]);
  expect((await put('', (await first.get('/v1/policy')).body)).body).toEqual({ policy_version: version, changes: [] });
  const race = await atOnce(2, (n) =>
    [first, second][n]!.call('PUT', '/v1/policy', { tenants: { [n]: {} } }, { 'if-match': `"${version}"` }),
  );
  expect(statuses(race)).toEqual({ 200: 1, 412: 1 });
});

test.each([
  [{}, { tenants: { plans: {} } }, 'tenants.plans'],
  [{ groups: { rules: ['a', 'z'] } }, { groups: { rules: ['b', 'z'] } }, 'groups.rules'],
])('a name that is also a field hides no change', async (from, to, path) => {
  await first.setPolicy(from);
  expect((await first.setPolicy(to)).changes).toMatchObject([{ path }]);
});

test('a wrong policy is refused with line and field, and the old one stays', async () => {
  const acme = await given([budget(1)]);
  const { status, body } = await put(
    `/tenants/${acme.tenant_id}`,
    'rules:\n  - id: a\n    kind: budget\n    limt: 5\n',
  );
  expect(status).toBe(400);
  expect(body.errors).toContainEqual({ line: 4, field: 'rules.0.limt', message: 'is not a known field' });
  expect((await put(`/tenants/${acme.tenant_id}`, { plan: 'none' })).body.errors).toMatchObject([{ field: 'plan' }]);
  expect((await acme.reserve(2)).status).toBe(402);
});

describe('a rule that is added under live traffic knows all that came before', () => {
  const rules = (pool) => [budget(1e6, { window: 'month', match: { pool } }), permits(1e6, { match: { pool } })];
  const plans = (pool) => ({ open: {}, capped: { rules: rules(pool) } });

  test.each<[string, (id: string, on: boolean) => Promise<unknown>]>([
    ['platform', (id, on) => put('', { platform: { rules: on ? rules(id) : [] }, tenants: { [id]: {} } })],
    ['default', (id, on) => put('', { platform: {}, plans: plans(id), default_plan: on ? 'capped' : 'open' })],
    [
      'plan',
      (id, on) =>
        put('', { platform: {}, plans: { p: { rules: on ? rules(id) : [] } }, tenants: { [id]: { plan: 'p' } } }),
    ],
    ['own', (id, on) => put(`/tenants/${id}`, { rules: on ? rules(id) : [] })],
    ['moved', (id, on) => put(`/tenants/${id}`, { plan: on ? 'capped' : 'open' })],
  ])('%s: added, removed and added again', async (tenant_id, change) => {
    await given([], { plans: plans(tenant_id) });
    await change(tenant_id, false);
    const counts = { reserved: 0, settled: 0 };
    let running = true;
    const call = async (index) => {
      const id = `${++counts.reserved}`;
      const [here, there] = index % 2 ? [first, second] : [second, first];
      expect((await here.reserve(3, as(id, { tenant_id, dimensions: { pool: tenant_id } }))).status).toBe(201);
      if (Number(id) % 3 === 0) return;
      expect((await there.settle(id, { tenant_id, usage: { cost: 1 } })).status).toBe(200);
      counts.settled++;
    };
    const traffic = atOnce(6, async (index) => {
      while (running) await call(index);
    });
    for (const on of [true, false, true]) {
      await atOnce(6, call);
      expect(await change(tenant_id, on)).toMatchObject({ status: 200 });
    }
    running = false;
    await traffic;
    const open = counts.reserved - counts.settled;
    expect(await second.balances({ tenant_id })).toMatchObject([
      { used: `${counts.settled}`, held: `${open * 3}` },
      { held: `${open}` },
    ]);
  });
});

test('more changes at once than a node has connections are all applied', async () => {
  await given([]);
  const send = (n) => [first, second][n % 2]!.call('PUT', `/v1/policy/tenants/many-${n}`, { rules: [budget(n)] });
  const answers = await atOnce(60, send);
  expect(statuses(answers)).toEqual({ 200: 60 });
  expect(new Set(answers.map(({ body }) => body.policy_version)).size).toBe(60);
});

test('with 10,000 tenants that have rules of their own, a change to one writes only that one', async () => {
  const tenants = Object.fromEntries(
    Array.from({ length: 10_000 }, (_, n) => [`t${n}`, { rules: [budget(n + 1, { window: 'month' }), rate(n + 1)] }]),
  );
  await first.setPolicy({ platform: {}, tenants });
  const before = await second.reserve(10_000, { tenant_id: 't9999' });
  expect(before.body).toMatchObject({ decision: 'ALLOW', remaining: '0' });
  await put('/tenants/t7', { rules: [budget(50, { window: 'month' })] });
  expect(await first.events({ after: before.body.position })).toMatchObject([
    { type: 'PolicyChanged', tenant_id: 't7' },
  ]);
  expect((await second.reserve(50, { tenant_id: 't7' })).status).toBe(201);
  expect((await second.reserve(50, { tenant_id: 't8' })).body).toMatchObject({
    limit: '9',
    policy_version: before.body.policy_version,
  });
});
