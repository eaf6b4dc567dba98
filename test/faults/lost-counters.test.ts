import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { cli } from '../support/cli.js';
import { acme, fakeClock, published, testNode } from '../support/node.js';
import { tcpProxy } from '../support/proxy.js';
import { atOnce, budget, statuses } from '../support/scene.js';
import { ownRedis, query, redisCall } from '../support/servers.js';
import { hourly, recovered, refusal } from './setting.js';

const redis = await ownRedis({ args: ['--repl-diskless-sync-delay', '0'] });
const call = (...command) => redisCall(redis.url, ...command);
const nodeWith = (rules, rest = {}) => testNode({ redisUrl: redis.url, policy: acme(rules), ...rest });
const spend = async (node, cost) => expect((await node.reserve(cost, { settle: true })).status).toBe(201);
const copiesOf = async (node) => (await node.ledger.counters.copies().next()).value.map(({ level }) => level);
const flush = (node) => published(node).then(() => call('flushall'));
const USD = 10n ** 12n;

test('after a flush, six nodes find what was spent, and none adds it again', async () => {
  const first = await nodeWith([budget(150)]);
  const nodes = [first, ...(await atOnce(5, () => first.another({ role: 'api' })))];
  await spend(first, 100);
  await flush(first);
  expect(statuses(await Promise.all(nodes.map((node) => node.reserve(1))))).toEqual({ 201: 6 });
  expect(await first.balance('cap')).toMatchObject({ used: '100', held: '6' });
  await Promise.all(nodes.map((node) => node.close()));
});

test('a Redis restarted from an old snapshot opens no cap, and is corrected', async () => {
  onTestFinished(() => rm(join(redis.dir, 'dump.rdb')));
  const node = await nodeWith([budget(100)], { role: 'api' });
  await spend(node, 40);
  await expect.poll(() => copiesOf(node)).toEqual([40n * USD]);
  await call('save');
  await spend(node, 55);
  // A publication that is still unanswered would be sent again to the restarted server.
  await expect.poll(() => copiesOf(node)).toEqual([95n * USD]);
  await redis.kill();
  await redis.restart();
  await recovered(node);
  expect(await copiesOf(node)).toEqual([40n * USD]);
  expect(await node.reserve(10)).toMatchObject({ status: 402, body: { used: '95', remaining: '5' } });
  await expect.poll(() => copiesOf(node)).toEqual([95n * USD]);
  expect((await node.get('/metrics')).body).toMatch(/^earmark_copies_corrected_total 1$/m);
});

test('a promoted replica that lagged neither opens a cap nor closes one', async () => {
  const replica = await ownRedis({ password: redis.password, args: ['--replicaof', '127.0.0.1', String(redis.port)] });
  const address = await tcpProxy(redis.url);
  const node = await nodeWith([budget(100, { per: ['user_id'] })], { redisUrl: address.url, role: 'api' });
  const by = (user_id, rest = {}) => ({ subject: { user_id }, ...rest });
  await node.reserve(40, by('spender', { settle: true }));
  await node.reserve(100, by('holder', { operation_id: 'hold' }));
  await published(node);
  await call('set', 'replicated', 'yes');
  await expect.poll(() => redisCall(replica.url, 'get', 'replicated')).toBe('yes');
  await redisCall(replica.url, 'replicaof', 'no', 'one');

  await node.reserve(55, by('spender', { settle: true }));
  await node.release('hold');
  await published(node);
  const { connections } = node.ledger.counters;
  address.pointTo(replica.url);
  await expect.poll(() => node.ledger.counters.connections).toBeGreaterThan(connections);
  expect(await node.reserve(10, by('spender'))).toMatchObject({ status: 402, body: { used: '95' } });
  expect((await node.reserve(100, by('holder'))).status).toBe(201);
});

test('with no rollups at all, a flush loses neither spend nor holds', async () => {
  const node = await nodeWith([budget(100)], { role: 'api' });
  await spend(node, 90);
  await node.reserve(5);
  await flush(node);
  expect(await node.reserve('5.01')).toMatchObject({ status: 402, body: { used: '90', held: '5', remaining: '5' } });
  expect((await node.reserve(5)).status).toBe(201);
});

test('with the totals emptied too, nothing is admitted; verify says why, and replay mends it', async () => {
  const node = await nodeWith([budget(100)]);
  await spend(node, 100);
  await query(node.settings.databaseUrl, 'truncate earmark.totals');
  await flush(node);
  expect(await node.reserve(1)).toMatchObject(refusal(503, 'budget_unverifiable'));
  const earmark = cli(node);
  expect(await earmark('verify')).toMatchObject({ code: 1, stdout: expect.stringMatching(/incomplete/) });
  expect(await earmark('replay')).toMatchObject({ code: 0 });
  expect(await node.reserve(1)).toMatchObject({ status: 402, body: { used: '100' } });
});

test.each(['allkeys-random', 'noeviction'])('a Redis out of memory (%s) leaves caps exact', async (policy) => {
  const node = await nodeWith([budget(100), hourly(1000)]);
  const other = await node.another();
  await spend(node, 50);
  await published(node);
  await call('config', 'set', 'maxmemory-policy', policy, 'maxmemory', 1);
  onTestFinished(() => call('config', 'set', 'maxmemory', 0));
  const answers = await atOnce(30, (index) => (index % 2 ? node : other).reserve(5));
  expect(statuses(answers)).toEqual({ 201: 10, 402: 20 });
  expect(answers.find(({ status }) => status === 201).body.unchecked).toEqual(['hourly']);
});

test('Redis keeps nothing for good but one mark of the ledger, however many tasks and windows have passed', async () => {
  const clock = fakeClock();
  const per = ['task_id'];
  const rates = ['token_bucket', 'fixed_window', 'sliding_window'].map((algorithm) =>
    hourly(10, { id: algorithm, algorithm, window: '1m', per }),
  );
  const rules = [budget(5, { per }), budget(1000, { id: 'daily', window: 'day' }), ...rates];
  const node = await nodeWith([...rules, { id: 'permits', kind: 'concurrency', limit: 1, per }], { clock });
  for (let day = 0; day < 3; day++, clock.advance(86_400_000))
    await atOnce(10, (task) => node.reserve(1, { settle: true, subject: { task_id: `${day}-${task}` } }));
  await published(node);
  const keys = await call('keys', `*${node.ledger.log.id}*`);
  const lives = await call(
    'eval',
    "for i, k in ipairs(KEYS) do ARGV[i] = redis.call('pttl', k) end return ARGV",
    keys.length,
    ...keys,
  );
  expect(keys.length).toBeGreaterThan(90);
  expect(keys.filter((_, index) => lives[index] < 0 || lives[index] > 300_000)).toEqual([
    expect.stringMatching(/:seen$/),
  ]);
});

test('the copies are dropped when they are too many, and the caps still hold', async () => {
  const node = await nodeWith([budget(100)], { role: 'api' });
  await spend(node, 100);
  await published(node);
  const { counters, log } = node.ledger;
  const publish = async (names) => {
    await recovered(node);
    await counters.publish({
      nowMs: log.clock(),
      position: 1,
      totals: names.map((name) => [name, { used: 7n, held: 0n }]),
    });
  };
  for (let page = 0; page < 20; page++) await publish(Array.from({ length: 5000 }, (_, n) => `task-${page}-${n}`));
  const [key] = await call('keys', `*${log.id}*:copies`);
  await expect.poll(() => call('hlen', key)).toBe(100_001);
  await publish(['one-more']);
  await expect.poll(() => copiesOf(node)).toEqual([7n]);
  expect(await node.reserve(1)).toMatchObject({ status: 402, body: { used: '100' } });
});
