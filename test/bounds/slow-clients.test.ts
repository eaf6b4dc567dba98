import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, test } from 'vitest';
import { acme, testNode } from '../support/node.js';
import { atOnce, statuses } from '../support/scene.js';
import { largestUsage } from './largest.js';

async function withLargePage(settings = {}) {
  const node = await testNode({ role: 'api', policy: acme([]), ...settings });
  await node.post(
    '/v1/usage?tenant_id=acme',
    Array.from({ length: 160 }, (_, id) => largestUsage(id)),
  );
  const reader = await node.withKey({ role: 'reader', tenant_id: 'acme' });
  /** Asks for the page, and reads no further than its status. */
  const stall = async () => {
    const socket = connect(Number(new URL(node.url).port), '127.0.0.1').on('error', () => undefined);
    socket.write(`GET /v1/events?limit=10000 HTTP/1.1\r\nhost: x\r\nauthorization: Bearer ${reader.key}\r\n\r\n`);
    await once(socket, 'readable');
    return { socket, status: socket.read(12).toString().slice(-3) };
  };
  return { node, reader, stall };
}

test("clients that never read are given only their tenant's share, until they leave", async () => {
  const { node, reader, stall } = await withLargePage();
  const clients = await atOnce(12, stall);
  // Seven pages of a little over 8 MiB fit in 64 MiB.
  expect(statuses(clients)).toEqual({ 200: 7, 503: 5 });
  expect((await node.get('/v1/events', { limit: 10_000 })).status).toBe(200);
  expect((await reader.get('/v1/events', { limit: 1, type: 'PolicyChanged' })).status).toBe(200);
  for (const { socket } of clients) socket.destroy();
  await expect.poll(async () => (await reader.get('/v1/events', { limit: 10_000 })).status).toBe(200);
  await node.close();
});

test('a client that reads nothing is cut off', async () => {
  const { node, stall } = await withLargePage({ stallMs: 200 });
  const { socket } = await stall();
  // A write is the only way to learn of the cut without reading.
  await expect.poll(() => socket.destroyed || (socket.write('\r\n') && false), { interval: 1000 }).toBe(true);
  await node.close();
});
