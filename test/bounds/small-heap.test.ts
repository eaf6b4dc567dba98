import { once } from 'node:events';
import { connect } from 'node:net';
import { beforeAll, expect, test } from 'vitest';
import { acme, testNode } from '../support/node.js';
import { serveProcess } from '../support/process.js';
import { atOnce, budget, inTurn, statuses } from '../support/scene.js';
import { freshDatabase, query, sharedRedisUrl } from '../support/servers.js';
import { largestUsage, longDimensions } from './largest.js';

async function smallNode(...args) {
  const databaseUrl = await freshDatabase();
  const settings = { EARMARK_DATABASE_URL: databaseUrl, EARMARK_REDIS_URL: sharedRedisUrl() };
  const node = await serveProcess({ ...settings, NODE_OPTIONS: '--max-old-space-size=512' }, args);
  await node.setPolicy(acme([budget(100_000)]));
  return Object.assign(node, { databaseUrl });
}

/** Asks for the largest page of events, and reads no further than its status. */
async function neverRead(url, key) {
  const socket = connect(Number(new URL(url).port), '127.0.0.1').on('error', () => undefined);
  socket.write(`GET /v1/events?limit=10000 HTTP/1.1\r\nhost: x\r\nauthorization: Bearer ${key}\r\n\r\n`);
  await once(socket, 'readable');
  return { socket, status: socket.read(12).toString().slice(-3) };
}

test('85 operations with all the long attempts that they are admitted are released together, and read', async () => {
  const node = await smallNode();
  const batch = async (commands) => (await node.post('/v1/batch', { tenant_id: 'acme', commands })).body.results;
  // An attempt has its reservation's dimensions.
  const opened = await inTurn(85, async (index) => {
    const operation_id = `op${index}`;
    const attempts = Array.from({ length: index === 0 ? 99 : 15 }, (_, id) => ({
      command: 'attempt',
      operation_id,
      attempt_id: `a${id}`,
    }));
    const reserve = { command: 'reserve', operation_id, estimate: { cost: 1 }, dimensions: longDimensions() };
    return statuses(await batch([reserve, ...attempts]));
  });
  expect(opened).toEqual([{ 201: 15, 400: 85 }, ...Array(84).fill({ 201: 15, 400: 1 })]);
  const released = await batch(opened.map((_, index) => ({ command: 'release', operation_id: `op${index}` })));
  expect(statuses(released)).toEqual({ 200: 85 });
  await expect.poll(async () => (await node.get('/v1/readers')).body.readers.map(({ lag }) => lag)).toEqual([0, 0]);
  expect(await node.balance('cap')).toMatchObject({ used: '0', held: '0' });
  expect(node.crashes).toBe(0);
  await node.stop();
}, 60_000);

let full;
beforeAll(async () => {
  full = await smallNode('--role', 'api');
  const { position } = (await full.post('/v1/usage?tenant_id=acme', largestUsage(0))).body;
  // Postgres copies the event as it is compressed, which is far quicker than sending 580 MB.
  await query(
    full.databaseUrl,
    `insert into earmark.events select position + n, time, version, schema_version, type, tenant_id, operation_id || n, data
     from earmark.events, generate_series(1, 9999) n where position = $1`,
    [position],
  );
});

test('10,000 of the largest usage events come in shorter pages', async () => {
  const { body } = await full.get('/v1/events', { type: 'UsageRecorded', limit: 10_000 });
  expect(body).toMatchObject({ more: true, next: body.events.at(-1).position });
  expect(Buffer.byteLength(JSON.stringify(body))).toBeLessThan(9.1 * 2 ** 20);
  expect(full.crashes).toBe(0);
});

test("59 clients that never read hold only their tenant's share, until they leave", async () => {
  const reader = await full.withKey({ role: 'reader', tenant_id: 'acme' });
  const clients = await atOnce(59, () => neverRead(full.url, reader.key));
  // Seven pages of a little over 8 MiB fit in 64 MiB.
  expect(statuses(clients)).toEqual({ 200: 7, 503: 52 });
  expect((await full.get('/v1/events', { limit: 10_000 })).status).toBe(200);
  expect(full.crashes).toBe(0);
  for (const { socket } of clients) socket.destroy();
  await expect.poll(async () => (await reader.get('/v1/events', { limit: 10_000 })).status).toBe(200);
}, 60_000);

test('a client that reads nothing is cut off', async () => {
  const node = await testNode({ role: 'api', databaseUrl: full.databaseUrl, stallMs: 200 });
  const { socket } = await neverRead(node.url, node.key);
  // A write is the only way to learn of the cut without reading.
  await expect.poll(() => socket.destroyed || (socket.write('\r\n') && false), { interval: 1000 }).toBe(true);
  await node.close();
});
