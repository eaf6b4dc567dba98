import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { BackgroundJobs } from '#ledger/projections/background-jobs';
import { following } from '#ledger/projections/log-reader';
import { acme, testNode } from '../support/node.js';
import { budget } from '../support/scene.js';
import { freshDatabase, ownPostgres, ownRedis, query, redisCall } from '../support/servers.js';

const policy = acme([budget(100)]);
const readiness = (node) => expect.poll(() => node.get('/readyz'));
const unready = (postgres) => ({ status: 503, body: { checks: { postgres: expect.stringMatching(postgres) } } });
const degraded = (checks) => ({ status: 200, body: { status: 'degraded', checks } });
const READY = { status: 200, body: { status: 'ready' } };
const statesOf = async (node) =>
  Object.fromEntries((await node.get('/v1/readers')).body.readers.map(({ name, state }) => [name, state]));

test('a node is ready as soon as it has started', async () => {
  expect(await (await testNode()).get('/readyz')).toMatchObject(READY);
});

test('a read-only Postgres is named before any write has failed, and also by a node that starts on it', async () => {
  const { url } = await ownPostgres();
  const node = await testNode({ databaseUrl: await freshDatabase(url), policy });
  const setReadOnly = async (value) => {
    await query(url, `alter system set default_transaction_read_only = ${value}`);
    await query(url, 'select pg_reload_conf()');
  };
  await setReadOnly('on');
  await readiness(node).toMatchObject(unready(/read-only/));
  expect(await node.reserve(1)).toMatchObject({ status: 503, body: { detail: expect.stringMatching(/read-only/) } });
  expect((await node.get('/metrics')).body).toMatch(/^earmark_check_ok\{check="postgres"\} 0$/m);
  expect(await (await node.another()).get('/readyz')).toMatchObject(unready(/read-only/));
  await setReadOnly('off');
  await readiness(node).toMatchObject(READY);
});

test('a full disk makes a node unready until there is room, which it finds out without traffic', async () => {
  const node = await testNode({ policy });
  const sql = (text) => query(node.settings.databaseUrl, text);
  // As on a real one, a write that needs no new page still succeeds.
  await sql(`create function disk_full() returns trigger language plpgsql as $$ begin raise disk_full; end $$;
    create trigger disk_full before insert on earmark.events for each row execute function disk_full()`);
  const before = await sql('select position from earmark.events order by 1');
  expect((await node.reserve(1)).status).toBe(503);
  for (let again = 0; again < 2; again++) expect(await node.get('/readyz')).toMatchObject(unready(/disk is full/));
  await sql('drop trigger disk_full on earmark.events');
  await readiness(node).toMatchObject(READY);
  expect(await sql('select position from earmark.events order by 1')).toEqual(before);
});

test("a node that cannot get the log's lock is unready", async () => {
  const node = await testNode({ policy });
  const holder = new pg.Client(node.settings.databaseUrl);
  await holder.connect();
  await holder.query('begin; select earmark.lock_log()');
  expect((await node.reserve(1)).status).toBe(503);
  await readiness(node).toMatchObject(unready(/keeps a lock/));
  await holder.end();
  await readiness(node).toMatchObject(READY);
});

test('a Redis at its maxmemory is named, whether it refuses writes or evicts keys', async () => {
  const { url } = await ownRedis();
  const node = await testNode({ redisUrl: url, policy });
  const configure = (...settings) => redisCall(url, 'config', 'set', ...settings);
  const full = degraded({ redis: expect.stringMatching(/maxmemory/) });
  await configure('maxmemory', 1);
  await readiness(node).toMatchObject(full);
  await configure('maxmemory', '20mb', 'maxmemory-policy', 'allkeys-lru');
  await readiness(node).toMatchObject(READY);
  await redisCall(url, 'eval', "for n = 1, 3000 do redis.call('setrange', n, 10000, 'x') end", 0);
  await expect.poll(() => redisCall(url, 'info', 'stats')).toMatch(/evicted_keys:[1-9]/);
  await readiness(node).toMatchObject(full);
  expect((await node.reserve(1)).status).toBe(201);
});

test('a Redis user that may not call INFO is no trouble, and a Redis that refuses writes is', async () => {
  const { url } = await ownRedis();
  await redisCall(url, 'acl', 'setuser', 'default', '-info');
  const node = await testNode({ redisUrl: url });
  await readiness(node).toMatchObject(READY);
  await redisCall(url, 'config', 'set', 'min-replicas-to-write', 1);
  await readiness(node).toMatchObject(degraded({ redis: expect.stringMatching(/refuses writes/) }));
});

test('every node says when no worker is running', async () => {
  const node = await testNode({ role: 'api' });
  const none = degraded({ worker: expect.stringMatching(/not running/) });
  expect(await node.get('/readyz')).toMatchObject(none);
  const worker = await node.another({ role: 'worker' });
  await readiness(node).toMatchObject(READY);
  await expect.poll(() => statesOf(node)).toEqual({ expiry: 'running', spend: 'running' });
  await worker.close();
  expect(await node.get('/readyz')).toMatchObject(none);
  expect(await statesOf(node)).toEqual({ expiry: 'stopped', spend: 'stopped' });
});

test("every node says when another's reader fails or is stuck, and when it runs again", async () => {
  const node = await testNode({ role: 'api', policy });
  const { ledger } = await node.another();
  let behaviour = async () => {};
  const reader = following(ledger, { name: 'test', maxStep: 100, gatherMs: 10, step: () => behaviour() });
  const jobs = new BackgroundJobs(ledger, [reader], 200);
  const hanging = Promise.withResolvers<void>();
  onTestFinished(() => (hanging.resolve(), jobs.stop()));
  await jobs.start();
  await expect.poll(() => statesOf(node)).toEqual({ test: 'running' });

  behaviour = () => hanging.promise;
  await node.reserve(1);
  await readiness(node).toMatchObject(degraded({ worker: 'is stuck: test' }));
  expect(await statesOf(node)).toEqual({ test: 'stuck' });
  expect((await node.get('/metrics')).body).toMatch(/^earmark_background_job_ok\{name="test"\} 0$/m);

  behaviour = () => Promise.reject(new Error('not now'));
  hanging.resolve();
  await node.reserve(1);
  await readiness(node).toMatchObject(degraded({ worker: 'is retrying: test' }));
  expect(await statesOf(node)).toEqual({ test: 'failing' });

  behaviour = async () => {};
  await readiness(node).toMatchObject(READY);
  expect((await node.get('/metrics')).body).toMatch(/^earmark_background_job_ok\{name="test"\} 1$/m);
});
