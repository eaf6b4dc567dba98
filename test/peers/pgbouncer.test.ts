import { join } from 'node:path';
import pg from 'pg';
import { beforeAll, expect, test } from 'vitest';
import { shapesLock } from '#postgres/long-job';
import { close, spend, statements, storedEvents } from '../archive/books.js';
import { recovered } from '../faults/setting.js';
import { released } from '../released/fixtures.js';
import { cli } from '../support/cli.js';
import { acme, fakeClock, testNode } from '../support/node.js';
import { serveProcess } from '../support/process.js';
import { atOnce, budget, inTurn, statuses, user } from '../support/scene.js';
import { freshDatabase, ownPostgres, query, sharedRedisUrl } from '../support/servers.js';
import { pgBouncer } from './pgbouncer.js';

const POOL_SIZE = 3;

let postgres;
let pooled;
beforeAll(async () => {
  postgres = await ownPostgres();
  pooled = await pgBouncer(postgres.url, POOL_SIZE);
});

const pooledDatabase = async () => pooled(await freshDatabase(postgres.url));

/** What each of the pooler's server connections has that a new session would not. */
async function sessionStates(url) {
  const clients = await atOnce(POOL_SIZE, async () => {
    const client = new pg.Client(url);
    await client.connect();
    await client.query('begin');
    return client;
  });
  const left = `select array(
    select name from pg_settings where source = 'session'
      and name not in ('application_name', 'client_encoding', 'DateStyle', 'TimeZone', 'standard_conforming_strings') union all
    select name from unnest(array['earmark.version', 'earmark.reader']) name where current_setting(name, true) <> '' union all
    select name from pg_prepared_statements union all
    select name from pg_cursors where is_holdable union all
    select pg_listening_channels() union all
    select relname::text from pg_class where relnamespace = pg_my_temp_schema() union all
    select locktype from pg_locks where pid = pg_backend_pid() and locktype = 'advisory') as found`;
  return Promise.all(
    clients.map(async (client) => (await client.query(left).finally(() => client.end())).rows[0].found),
  );
}

test('two nodes keep the books through the pooler, from the first start to a restore', async () => {
  const databaseUrl = await pooledDatabase();
  const clock = fakeClock();
  const nodes = await atOnce(2, () => testNode({ databaseUrl, clock }));
  const [first, second] = nodes;
  const sessions = await inTurn(10, () => first.ledger.database.query('select pg_backend_pid() as pid'));
  expect(new Set(sessions.map(([{ pid }]) => pid)).size).toBeGreaterThan(1);

  const total = budget(100);
  const others = { default_plan: 'open', plans: { open: { rules: [] } } };
  await first.setPolicy(acme([total], others));
  const answers = await atOnce(60, (n) => nodes[n % 2].reserve(2, user(`u${n % 2}`, { ttl_ms: 1000 })));
  expect(statuses(answers)).toEqual({ 201: 50, 402: 10 });
  clock.advance(1000);
  await expect.poll(() => second.balance('cap')).toMatchObject({ used: '100', held: '0' });

  let busy = true;
  let operations = 0;
  const traffic = atOnce(2, async (n) => {
    for (; busy; operations++)
      expect((await nodes[n].reserve(1, { tenant_id: 'globex', settle: true })).status).toBe(201);
  });
  const earmark = cli(first);
  try {
    await second.setPolicy(acme([budget(200), budget(1000, { id: 'each', per: ['user_id'] })], others));
    const used = await atOnce(2, async (n) => Number((await first.balance('each', { user_id: `u${n}` })).used));
    expect(used[0] + used[1]).toBe(100);
    await query(databaseUrl, "update earmark.totals set used = used + 1 where counter like '%u0%'");
    expect(await earmark('verify')).toMatchObject({ code: 1 });
    expect(await earmark('replay')).toMatchObject({ code: 0 });
    expect(await earmark('verify')).toMatchObject({ code: 0 });
  } finally {
    busy = false;
    await traffic;
  }
  const rolledUp = 'select sum(cost)::int as cost from earmark.spend_by_day';
  await expect.poll(() => query(databaseUrl, rolledUp)).toEqual([{ cost: 100 + operations }]);
  const { rows } = (await second.get('/v1/spend', { tenant_id: 'acme', from: '2027-01-01' })).body;
  expect(rows).toMatchObject([{ cost: '100' }]);
  expect((await second.get('/readyz')).body.status).toBe('ready');

  clock.set('2027-02-03T00:00:00Z');
  expect((await close(first, '2027-01')).status).toBeLessThan(300);
  await earmark.json('export', '--output', 'events.jsonl');
  const copyUrl = await pooledDatabase();
  const restored = await cli(first, { EARMARK_DATABASE_URL: copyUrl }).json(
    'restore',
    join(earmark.folder, 'events.jsonl'),
  );
  expect(restored).toMatchObject({ lost_position: null, findings: [] });
  expect(await storedEvents(copyUrl)).toEqual(await storedEvents(databaseUrl));
  const closed = await statements(second, '2027-01');
  for (const node of nodes) await node.close();
  const copy = await testNode({ databaseUrl: copyUrl, clock });
  expect(await statements(copy, '2027-01')).toEqual(closed);
  await copy.close();

  for (const url of [databaseUrl, copyUrl]) expect(await sessionStates(url)).toEqual([[], [], []]);
});

test("the release's database is migrated through the pooler, by nodes that start together", async () => {
  const release = released('v1');
  const stores = await release.loadedStores(undefined, postgres.url);
  const nodes = await atOnce(2, () => release.serve({ ...stores, databaseUrl: pooled(stores.databaseUrl) }));
  expect((await nodes[1].settle('open', { usage: { cost: 3 } })).status).toBe(200);
  expect(await cli(nodes[0])('verify')).toMatchObject({ code: 0 });
  for (const node of nodes) await node.close();
});

test("the server's defaults for commits and isolation do not hold for Earmark, whichever session it gets", async () => {
  const direct = await freshDatabase(postgres.url);
  const name = new URL(direct).pathname.slice(1);
  await query(direct, `alter database ${name} set synchronous_commit = off`);
  await query(direct, `alter database ${name} set default_transaction_isolation = 'repeatable read'`);
  const nodes = await atOnce(2, () => testNode({ databaseUrl: pooled(direct) }));
  await nodes[0].setPolicy(acme([budget(100)]));
  expect(statuses(await atOnce(40, (n) => nodes[n % 2].reserve(5)))).toEqual({ 201: 20, 402: 20 });
  const settings =
    "select current_setting('synchronous_commit') as commit, current_setting('transaction_isolation') as level";
  const { database } = nodes[0].ledger;
  for (const found of [await database.query(settings), await database.transaction((each) => each.query(settings))])
    expect(found).toEqual([{ commit: 'on', level: 'read committed' }]);
  expect(await query(pooled(direct), settings)).toEqual([{ commit: 'off', level: 'repeatable read' }]);
  for (const node of nodes) await node.close();
});

test("a long job's lock holds across sessions, and ends with its node", async () => {
  const databaseUrl = await pooledDatabase();
  const node = await testNode({ databaseUrl, policy: acme([budget(100)]) });
  await spend(node, '1');
  const doomed = await serveProcess({ EARMARK_DATABASE_URL: databaseUrl, EARMARK_REDIS_URL: sharedRedisUrl() });
  const jobs = () => query(databaseUrl, 'select from earmark.long_jobs');
  await node.ledger.longJobs.run(shapesLock(), async () => {
    const change = doomed.call('PUT', '/v1/policy', acme([budget(5)])).catch(() => 'cut off');
    await expect.poll(jobs).toHaveLength(2);
    await doomed.stop('SIGKILL');
    expect(await change).toBe('cut off');
  });
  expect(await jobs()).toHaveLength(1);
  await node.setPolicy(acme([budget(7, { id: 'new', window: 'rolling 1d' })]));
  expect(await node.balance('new')).toMatchObject({ used: '1' });
  await node.close();
});

test('a node outlives a crash of Postgres behind the pooler', async () => {
  const node = await testNode({ databaseUrl: await pooledDatabase(), policy: acme([budget(100)]) });
  await spend(node, '60');
  await postgres.kill();
  expect((await node.get('/readyz')).status).toBe(503);
  await postgres.restart();
  await recovered(node);
  expect(await node.reserve(41)).toMatchObject({ status: 402, body: { used: '60' } });
  await spend(node, '40');
});
