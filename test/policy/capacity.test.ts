import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { replay, verify } from '#ledger/verify/verify';
import { api } from '../support/node.js';
import { as, atOnce, budget, scene, statuses } from '../support/scene.js';
import { query } from '../support/servers.js';

const { first, second, clock } = await scene();
let resources = 0;

const setRules = (...rules) => first.setPolicy({ platform: { rules }, plans: { any: {} }, default_plan: 'any' });

/** A shared capacity of 100, of a resource that no other test has used. */
async function shared(rest = {}) {
  const resource = `disks_${++resources}`;
  const rule = budget(100, { kind: 'quota', resource, window: 'capacity', ...rest });
  await setRules(rule);
  const report = (tenant_id, amount, data = {}) => ({
    specversion: '1.0',
    type: 'earmark.usage',
    source: 'test',
    id: randomUUID(),
    data: { tenant_id, usage: { [resource]: amount }, ...data },
  });
  return {
    rule,
    report,
    of: (amount) => ({ [resource]: amount }),
    send: (...given) => first.post('/v1/usage', report(...given)),
    used: async (attributes = {}) => Number((await second.balance('cap', attributes)).used),
  };
}

const tenant = (tenant_id, node = first) => api(node.url, node.key, { tenant_id });

test('a full capacity stays full when a tenant that holds none gives back 1,000, also after a replay', async () => {
  const { of, send, used } = await shared();
  await tenant('a').reserve(of(100), { settle: true });
  expect((await send('b', -1000)).status).toBeLessThan(300);
  await tenant('b').reserve({}, as('delete'));
  const settled = await tenant('b', second).settle('delete', { usage: { ...of(-1000), cost: 2 } });
  expect(settled.body).toMatchObject({ status: 'settled', charged: { cost: '2' } });
  expect(await first.events({ type: 'CapacityKept' })).toMatchObject(Array(2).fill({ data: { usage: of(1000) } }));
  expect((await tenant('b').reserve(of(1))).status).toBe(402);
  expect(await replay(first.ledger)).toMatchObject({ clean: true, mended: [] });
  expect(await used()).toBe(100);

  await send('a', -40);
  await tenant('b').reserve(of(30), { settle: true });
  expect(await used()).toBe(90);
  await send('b', -1000);
  expect(await used()).toBe(60);
});

test('reports that race on two nodes give back what is held, once', async () => {
  const { report, send, used } = await shared();
  await Promise.all([send('a', 65), send('b', 35)]);
  const answers = await atOnce(60, (index) => (index % 2 ? first : second).post('/v1/usage', report('b', -10)));
  expect(Object.keys(statuses(answers))).toEqual([expect.stringMatching(/^20/)]);
  expect(await used()).toBe(65);
  expect((await verify(first.ledger)).findings).toEqual([]);
});

test('what is stored and deleted in one request is given back in full', async () => {
  const { report, send, used } = await shared();
  await send('a', 7);
  const reports = Array.from({ length: 1000 }, (_, index) => report('b', index % 2 ? -5 : 5));
  expect((await first.post('/v1/usage', reports)).status).toBeLessThan(300);
  expect(await used()).toBe(7);
});

test('an open hold cannot be given back, and an estimate that was given back is not reversed again', async () => {
  const { of, send, used } = await shared();
  await send('a', 50);
  await tenant('b').reserve(of(50), as('held'));
  await send('b', -50);
  expect(await used()).toBe(50);

  clock.advance(3_600_000);
  await first.ledger.submit({ name: 'expire', tenantId: 'b', operationId: 'held', body: {} });
  expect(await used()).toBe(100);
  await send('b', -30);
  expect((await tenant('b').release('held')).status).toBe(200);
  expect(await used()).toBe(50);
  expect((await verify(first.ledger)).findings).toEqual([]);
});

test('what a tenant holds in one pool frees nothing in another', async () => {
  const { send, used } = await shared({ per: ['pool'] });
  await send('a', 100, { dimensions: { pool: 'x' } });
  await send('b', 100, { dimensions: { pool: 'y' } });
  await send('b', -100, { dimensions: { pool: 'x' } });
  expect([await used({ pool: 'x' }), await used({ pool: 'y' })]).toEqual([100, 100]);
});

test('a new capacity rule knows what each tenant holds', async () => {
  const resource = `disks_${resources + 1}`;
  await tenant('a').reserve({ [resource]: 60 }, { settle: true });
  await tenant('b').reserve({ [resource]: 25 }, { settle: true });
  const { send, used } = await shared();
  await send('b', -60);
  expect(await used()).toBe(60);
});

test('while the totals have lost rows, capacity is neither given back nor kept', async () => {
  const { report, send, used } = await shared();
  await send('a', 60);
  await query(first.settings.databaseUrl, 'truncate earmark.totals');
  const deletion = report('a', -60);
  expect((await first.post('/v1/usage', deletion)).status).toBe(503);
  await replay(first.ledger);
  await first.post('/v1/usage', deletion);
  expect(await used()).toBe(0);
});

test('a rule that is widened frees nothing for what was given back outside it, and not held', async () => {
  const { of, rule, send, used } = await shared({ match: { pool: 'x' } });
  const wide = { ...rule, match: undefined };
  for (const amount of [90, -10]) await send('a', amount);
  for (const amount of [5, ...Array(10).fill(-1e15), 20]) await send('b', amount);
  await setRules(wide);
  expect(await used()).toBe(100);
  expect((await tenant('c').reserve(of(1))).status).toBe(402);
  await send('b', -30);
  expect(await used()).toBe(80);

  await setRules(rule);
  await send('b', -7);
  await setRules(wide);
  expect(await used()).toBe(80);
  expect((await verify(first.ledger)).findings).toEqual([]);
});

test('nothing is freed by what a tenant gives back while the rule is being changed', async () => {
  const { rule, send, used } = await shared();
  await send('a', 100);
  let isChanging = true;
  const giving = atOnce(4, async () => {
    while (isChanging) await send('b', -1);
  });
  await setRules({ ...rule, since: '2020-01-01' });
  isChanging = false;
  await giving;
  expect(await used()).toBe(100);
  expect((await verify(first.ledger)).findings).toEqual([]);
});

test('each rule keeps only what the tenant does not hold under it', async () => {
  const { rule, send, used } = await shared();
  await setRules(rule, { ...rule, id: 'trial', per: ['user_id'], mode: 'shadow' });
  await send('a', 60, { subject: { user_id: 'ada' } });
  await send('a', -50, { subject: { user_id: 'bo' } });
  expect(await used()).toBe(10);
  expect((await second.balance('trial', { user_id: 'bo' })).used).toBe('0');
});
