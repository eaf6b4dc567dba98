import { expect, test } from 'vitest';
import { acme, testNode } from '../support/node.js';
import { serveProcess } from '../support/process.js';
import { tcpProxy } from '../support/proxy.js';
import { atOnce, statuses } from '../support/scene.js';
import { freshDatabase, ownRedis, query, redisCall } from '../support/servers.js';
import { hourly, recovered, refusal } from './setting.js';

const [one, another] = await atOnce(2, () => ownRedis({ password: 'shared' }));
const WHY = /another Redis.*EARMARK_REDIS_URL/;
const firstNode = (redisUrl = one.url) => testNode({ redisUrl, role: 'api', policy: acme([hourly(3)]) });

test('a second node with a Redis of its own, or another database of the same, does not start', async () => {
  const first = await firstNode();
  await atOnce(2, (n) => expect(first.another({ redisUrl: [another.url, `${one.url}/1`][n] })).rejects.toThrow(WHY));
  const second = await first.another({ redisUrl: (await tcpProxy(one.url)).url });
  expect(statuses(await atOnce(6, (n) => (n % 2 ? first : second).reserve(1)))).toEqual({ 201: 3, 429: 3 });
});

test('a node that finds itself on another Redis admits nothing and takes reports, until it is back', async () => {
  const first = await firstNode();
  const address = await tcpProxy(one.url);
  const second = await first.another({ redisUrl: address.url });
  await second.reserve(1, { operation_id: 'open' });
  address.pointTo(another.url);
  await expect
    .poll(() => second.get('/readyz'))
    .toMatchObject({ status: 503, body: { checks: { redis: expect.stringMatching(WHY) } } });
  expect(await second.reserve(1)).toMatchObject(refusal(503, 'limit_unverifiable'));
  expect((await second.settle('open', { usage: { cost: 1 } })).status).toBe(200);
  expect((await first.reserve(1)).status).toBe(201);
  address.pointTo(one.url);
  await recovered(second);
  expect((await second.reserve(1)).status).toBe(201);
});

test('a Redis that is flushed again and again, or replaced for all nodes, is never taken for another', async () => {
  const address = await tcpProxy(one.url);
  const first = await firstNode(address.url);
  const nodes = [first, await first.another()];
  const comparedSince = async (sinceMs) => {
    for (const node of nodes) expect(node.ledger.redis.isOther).toBe(false);
    const users = 'select from earmark.redis_users where read_after_ms > $1';
    return (await query(first.settings.databaseUrl, users, [sinceMs])).length === nodes.length;
  };
  const beganMs = Date.now();
  while (!(await comparedSince(beganMs + 1000))) await redisCall(one.url, 'flushall');
  nodes.push(await first.another());
  address.pointTo(another.url);
  const replacedMs = Date.now();
  await expect.poll(() => comparedSince(replacedMs)).toBe(true);
  await recovered(...nodes);
  expect(statuses(await atOnce(6, (n) => nodes[n % 3].reserve(1)))).toEqual({ 201: 3, 429: 3 });
});

test('once the nodes have stopped or died, the next may bring a new Redis', async () => {
  const databaseUrl = await freshDatabase();
  const killed = await serveProcess({ EARMARK_DATABASE_URL: databaseUrl, EARMARK_REDIS_URL: one.url });
  await killed.setPolicy(acme([hourly(3)]));
  await killed.stop('SIGKILL');
  for (const { url } of [another, one]) {
    const node = await testNode({ databaseUrl, redisUrl: url });
    expect((await node.reserve(1)).status).toBe(201);
    await node.close();
  }
});
