import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { MAX_ROW_RESOURCES } from '#contracts/spend';
import { pruneRefusals } from '#postgres/refusals';
import { testNode } from '../support/node.js';
import { atOnce, budget, statuses } from '../support/scene.js';
import { query } from '../support/servers.js';

const policy = { platform: { rules: [] }, plans: { all: { rules: [budget(10)] } }, default_plan: 'all' };

async function start(settings = {}) {
  const node = await testNode({ policy, role: 'api', ...settings });
  const sql = (text) => query(node.settings.databaseUrl, text);
  return {
    ...node,
    sql,
    reader: (tenant_id) => node.withKey({ role: 'reader', tenant_id }),
    /** Queries of refusals are slow until the function that this gives is called. */
    async slowRefusals() {
      const client = new pg.Client(node.settings.databaseUrl);
      await client.connect();
      onTestFinished(() => client.end());
      await client.query('begin; lock earmark.refusals');
      return () => client.query('commit');
    },
    slowQueries: async () =>
      (await sql("select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'"))
        .length,
  };
}

test("a tenant's slow queries leave connections for another's, and for key checks and /readyz", async () => {
  const node = await start();
  const [loud, quiet] = [await node.reader('loud'), await node.reader('quiet')];
  const finish = await node.slowRefusals();
  const flood = atOnce(100, () => loud.get('/v1/refusals'));
  await expect.poll(node.slowQueries).toBe(3);
  const answers = [quiet.get('/v1/spend'), quiet.get('/v1/events'), quiet.get('/v1/balances'), node.get('/readyz')];
  expect(statuses(await Promise.all(answers))).toEqual({ 200: 4 });
  expect(await node.slowQueries()).toBe(3);
  await finish();
  expect(statuses(await flood)).toEqual({ 200: 100 });
});

test('300 searches of a large log by a tenant with no events hold up nobody else', async () => {
  const node = await start();
  const [loud, quiet] = [await node.reader('loud'), await node.reader('quiet')];
  // No worker has noted where each tenant's events are, so every search reads all of them.
  await node.sql(`insert into earmark.events select p, now(), 1, 1, 'Extended', 'busy', p::text, '{"expires_at_ms":0}'
    from generate_series(earmark.head() + 1, earmark.head() + 300000) p`);
  const leaving = new AbortController();
  const asked = { headers: { authorization: `Bearer ${loud.key}` }, signal: leaving.signal };
  const heard = [];
  const flood = Promise.allSettled(
    Array.from({ length: 300 }, async () => heard.push(await fetch(`${node.url}/v1/events`, asked))),
  );
  await expect.poll(() => heard.length, { timeout: 20_000 }).toBeGreaterThan(0);
  const answers = [quiet.get('/v1/events'), quiet.get('/v1/balances'), node.get('/readyz'), node.reserve(1)];
  expect(statuses(await Promise.all(answers))).toEqual({ 200: 3, 201: 1 });
  expect(heard.length).toBeLessThan(150);
  expect(statuses(heard)).toEqual({ 200: heard.length });
  leaving.abort();
  await flood;
});

test('with every connection for queries taken, balances, keys, writes and /readyz still answer', async () => {
  const node = await start();
  const quiet = await node.reader('quiet');
  const finish = await node.slowRefusals();
  const flood = atOnce(40, (index) => node.get('/v1/refusals', { tenant_id: `loud-${index % 10}` }));
  await expect.poll(node.slowQueries).toBe(6);
  const answers = [quiet.get('/v1/balances'), quiet.get('/v1/me'), node.get('/readyz'), node.reserve(1)];
  expect(statuses(await Promise.all(answers))).toEqual({ 200: 3, 201: 1 });
  await node.reader('new');
  await finish();
  expect(statuses(await flood)).toEqual({ 200: 40 });
});

test('a query past its time is cancelled in Postgres, says how to narrow it, and is no outage', async () => {
  const node = await start({ readLimits: { tenantMs: 300, operatorMs: 60_000 } });
  const loud = await node.reader('loud');
  const finish = await node.slowRefusals();
  const { status, headers, body } = await loud.get('/v1/refusals');
  expect([status, body.reason_code, headers.get('retry-after')]).toEqual([422, 'too_costly', null]);
  expect(body.detail).toMatch(/more than 0\.3 s.*shorter range/);
  expect(await node.slowQueries()).toBe(0);
  expect((await node.get('/readyz')).body.checks.postgres).toBe('ok');
  await finish();
});

test("a tenant's thousands of resource names are bounded in the operator's report, and marked", async () => {
  const node = await start();
  const named = (event) => Object.fromEntries(Array.from({ length: 30 }, (_, index) => [`r${event}_${index}`, 1]));
  const report = (tenant_id, usage, id) => ({
    specversion: '1.0',
    type: 'earmark.usage',
    source: 's',
    id,
    data: { tenant_id, usage },
  });
  const events = Array.from({ length: 100 }, (_, index) => report('loud', { cost: 2, ...named(index) }, String(index)));
  expect((await node.post('/v1/usage', [...events, report('quiet', { cost: 1, seats: 3 }, 'q')])).status).toBe(200);

  const { body } = await node.get('/v1/spend', { group_by: 'tenant_id' });
  expect(body.more_resources).toBe(true);
  expect(body.columns.filter((name) => /^r\d/.test(name))).toHaveLength(MAX_ROW_RESOURCES);
  expect(body.rows).toMatchObject([
    { tenant_id: 'loud', cost: '200', r0_0: 1, seats: null },
    { tenant_id: 'quiet', cost: '1', r0_0: 0, seats: 3 },
  ]);
  expect((await node.get('/v1/spend', { format: 'csv' })).headers.get('earmark-more-resources')).toBe('true');
  expect((await node.get('/v1/spend', { tenant_id: 'quiet' })).body.more_resources).toBeUndefined();
});

test('a page of spend ends early when each row adds columns to all the others', async () => {
  const node = await start();
  await node.sql(`insert into earmark.events
    select (select earmark.head()) + n, now(), 1, 1, 'UsageRecorded', 'loud', n, format(
      '{"attributes":{"task_id":"t%s"},"used_at_ms":0,"outcome":"complete","usage":{"cost":"1","%s":1},"lines":[{}]}',
      n, rpad('r' || n, 64, '_'))::json
    from generate_series(1, 1500) n`);
  const { body } = await node.get('/v1/spend', { group_by: 'task_id', format: 'csv' });
  expect(body.detail).toMatch(/^limit: is required to page through more than \d{3} rows/);
});

test("a tenant's many refusals fit a bounded answer, and push out only its own history", async () => {
  const node = await start();
  const insert = (tenant, count, since) =>
    node.sql(`insert into earmark.refusals
      select '${since}'::timestamptz + n * interval '15 min', '${tenant}', '${tenant}', 'cap', null,
        jsonb_build_object('user_id', rpad(n::text, 1000, '.')), 'budget_exhausted', false, 1
      from generate_series(1, ${count}) n`);
  await insert('quiet', 10, '2020-01-01');
  await insert('loud', 3000, '2021-01-01');
  const { body } = await node.get('/v1/refusals', { group_by: 'user_id', limit: 10_000 });
  expect(body.truncated).toBe(true);
  expect(body.rows.length).toBeGreaterThan(2000);
  await pruneRefusals(node.ledger.database, 0, 100);
  expect((await node.get('/v1/refusals', { group_by: 'tenant_id' })).body.rows).toMatchObject([
    { tenant_id: 'loud', count: 90 },
    { tenant_id: 'quiet', count: 10 },
  ]);
});
