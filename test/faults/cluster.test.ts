import { beforeAll, expect, test, vi } from 'vitest';
import { fakeClock, testNode } from '../support/node.js';
import { serveProcess } from '../support/process.js';
import { atOnce, budget, statuses } from '../support/scene.js';
import { ownRedis, redisCall } from '../support/servers.js';
import { hourly, recovered, refusal } from './setting.js';

const SLOTS = [0, 5461, 10_922, 16_384];
const args = ['--cluster-enabled', 'yes', '--cluster-require-full-coverage', 'no'];
const policy = {
  platform: { rules: [budget(100, { id: 'all' }), hourly(50, { id: 'all-hourly' })] },
  plans: { small: { rules: [budget(10), hourly(1000)] } },
  default_plan: 'small',
};

let servers;
beforeAll(async () => {
  servers = await atOnce(3, () => ownRedis({ args, password: 'shared' }));
  for (const [index, { url }] of servers.entries()) {
    await redisCall(url, 'cluster', 'addslotsrange', SLOTS[index], SLOTS[index + 1] - 1);
    for (const { port } of servers.slice(0, index)) await redisCall(url, 'cluster', 'meet', '127.0.0.1', port);
  }
  const isFormed = async ({ url }) =>
    /state:ok\s+cluster_slots_assigned:16384/.test(await redisCall(url, 'cluster', 'info'));
  for (const server of servers) await vi.waitUntil(() => isFormed(server), 30_000);
});

async function serverOf({ ledger }, tenant) {
  const tag = `{${ledger.log.id}:${ledger.counters.groupOf(tenant)}}`;
  const slot = await redisCall(servers[0].url, 'cluster', 'keyslot', tag);
  return servers[SLOTS.findLastIndex((first) => first <= slot)];
}

/** A tenant whose counters are not on the platform's server. */
async function tenantApart(node) {
  const platform = await serverOf(node, '');
  for (let number = 0; ; number++) {
    const server = await serverOf(node, `t${number}`);
    if (server !== platform) return { tenant_id: `t${number}`, server, platform };
  }
}

test("a tenant's refusal leaves the platform's counters as they were, and crowds nobody out", async () => {
  const node = await testNode({ redisUrl: servers[0].url, clock: fakeClock(), policy });
  const other = await node.another({ redisUrl: servers[1].url });
  await recovered(node, other);
  expect(await node.reserve(20)).toMatchObject({ status: 402, body: { rule_id: 'cap' } });
  await node.reserve(10, { operation_id: 'a' });
  expect(statuses(await atOnce(5, () => node.reserve(10)))).toEqual({ 402: 5 });
  await node.release('a');
  expect(await node.balance('all')).toMatchObject({ used: '0', held: '0' });
  expect(await node.balance('all-hourly')).toMatchObject({ remaining: '49' });

  const answers = await atOnce(45, (index) => (index % 2 ? node : other).reserve(10, { tenant_id: `t${index % 15}` }));
  expect(statuses(answers)).toEqual({ 201: 10, 402: 35 });
  await expect.poll(() => node.balance('all-hourly')).toMatchObject({ remaining: '39' });
});

test("a node killed between the tenant's group and the platform's leaves nothing held", async () => {
  const node = await testNode({ redisUrl: servers[0].url, policy, role: 'api' });
  const victim = await serveProcess({
    EARMARK_DATABASE_URL: node.settings.databaseUrl,
    EARMARK_REDIS_URL: servers[0].url,
  });
  await recovered(node, victim);
  const { tenant_id, server, platform } = await tenantApart(node);
  const took = async () => (await redisCall(server.url, 'keys', `*${node.ledger.log.id}*:admit:*`)).length;
  platform.pause();
  const asked = victim.reserve(5, { tenant_id }).catch(() => undefined);
  await expect.poll(took).toBe(1);
  await victim.stop('SIGKILL');
  platform.resume();
  await asked;
  await recovered(node);
  expect(await node.balance('all')).toMatchObject({ used: '0', held: '0' });
  expect(statuses(await atOnce(11, (index) => node.reserve(10, { tenant_id: `t${index}` })))).toEqual({
    201: 10,
    402: 1,
  });
});

test('a node starts from a list of URLs whose first is down, and only the tenants on that server are refused', async () => {
  const first = await testNode({ redisUrl: servers[0].url, policy });
  await recovered(first);
  const { tenant_id, server, platform } = await tenantApart(first);
  let neighbour = 0;
  while ((await serverOf(first, `t${neighbour}`)) === server) neighbour++;
  await server.kill();

  const node = await first.another({ redisUrl: `${server.url},${platform.url}` });
  await expect.poll(async () => (await node.reserve(1, { tenant_id: `t${neighbour}` })).status).toBe(201);
  expect(await node.reserve(1, { tenant_id })).toMatchObject(refusal(503, 'budget_unverifiable'));
  expect((await node.get('/readyz')).body).toMatchObject({ status: 'degraded', checks: { redis: 'is unreachable' } });
  // Asking the server that is down has cost the others nothing.
  expect((await node.reserve(1, { tenant_id: `t${neighbour}` })).status).toBe(201);
  await server.restart();
  await recovered(node);
  await expect.poll(async () => (await node.reserve(1, { tenant_id })).status).toBe(201);
});
