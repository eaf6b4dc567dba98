import { request } from 'node:http';
import { connect } from 'node:net';
import { beforeAll, expect, test } from 'vitest';
import { unwrap } from '#contracts/cloud-event';
import { OVERSIZED, statusOf } from '../../bench/oversized.js';
import { api } from '../support/node.js';
import { serveProcess } from '../support/process.js';
import { freshDatabase, sharedRedisUrl } from '../support/servers.js';
import { named, usageEvent } from './largest.js';

let node;
beforeAll(async () => {
  node = await serveProcess({
    EARMARK_DATABASE_URL: await freshDatabase(),
    EARMARK_REDIS_URL: sharedRedisUrl(),
    NODE_OPTIONS: '--max-old-space-size=512',
  });
});

test.each(OVERSIZED)('a node with a heap of 512 MB refuses %s', async (_, route, make, headers) => {
  const sent = { ...headers, authorization: `Bearer ${node.key}` };
  expect([400, 413, 415]).toContain(await statusOf(node.url, route, sent, Buffer.from(make())));
  expect(node.crashes).toBe(0);
});

const wide = { usage: named(10_001, 'r', () => 1) };

test('the error names the field that is too wide, over HTTP and on Kafka', async () => {
  const detail = 'data.usage: must have at most 10000 entries';
  expect((await node.post('/v1/usage?tenant_id=acme', usageEvent(1, wide))).body).toMatchObject({ detail });
  expect(() => unwrap({}, Buffer.from(JSON.stringify(usageEvent(1, wide))), 'ce_')).toThrow(detail);
});

test('in a large batch, an item that is past a limit or malformed fails alone', async () => {
  const metadata = { text: '"],[{\\'.repeat(500) };
  const events = Array.from({ length: 100 }, (_, id) =>
    usageEvent(id, id === 7 ? wide : { usage: { cost: 1 }, metadata }),
  );
  const { body } = await node.post('/v1/usage?tenant_id=acme', `\uFEFF ${JSON.stringify(events, null, 1)}\n`);
  expect(body).toMatchObject({ recorded: 99, refused: 1, detail: expect.stringContaining('[7] data.usage') });

  const commands = events.map(({ id }) => ({ command: 'reserve', operation_id: id, estimate: {}, metadata }));
  const text = JSON.stringify({ tenant_id: 'commands', commands, hand_back_waits: true });
  const { results } = (await node.post('/v1/batch', text.replace('"operation_id":"7"', 'oops'))).body;
  expect(results.map(({ status }) => status)).toEqual(commands.map((_, index) => (index === 7 ? 400 : 201)));
  for (const broken of [text.slice(0, -40), text.replace('hand_back', 'keep')])
    expect((await node.post('/v1/batch', broken)).status).toBe(400);
});

test("a provider's whole response is within the limits", async () => {
  const data = Array.from({ length: 64 }, () => ({ embedding: Array(3072).fill(0.25) }));
  const provider_usage = { data, model: 'text-embedding-3-large', usage: { prompt_tokens: 8, total_tokens: 8 } };
  expect((await node.post('/v1/usage?tenant_id=acme', usageEvent('whole', { provider_usage }))).status).toBe(200);
});

test("bodies that one tenant is slow to send hold up its own large requests, and nobody else's", async () => {
  const hostile = await node.withKey({ role: 'service', tenant_id: 'hostile' });
  const slow = ['content-length: 16777216', 'content-length: 16777216', 'transfer-encoding: chunked'].map((length) => {
    const socket = connect(Number(new URL(node.url).port), '127.0.0.1');
    const head = `POST /v1/usage HTTP/1.1\r\nhost: x\r\nauthorization: Bearer ${hostile.key}\r\n${length}\r\n\r\n`;
    socket.write(`${head}8000\r\n${' '.repeat(0x8000)}\r\n`);
    return socket;
  });
  const large = (id) => JSON.stringify(usageEvent(id, { usage: { cost: 1 } })).padEnd(100_000);
  const quiet = api(node.url);
  for (const id of ['a', 'b', 'c']) expect((await quiet.post('/v1/usage?tenant_id=quiet', large(id))).status).toBe(200);

  const answered = [];
  const held = hostile.post('/v1/usage', large('held')).then(({ status }) => answered.push(status));
  expect((await hostile.reserve(1)).status).toBe(201);
  expect((await quiet.post('/v1/usage?tenant_id=quiet', large('d'))).status).toBe(200);
  expect(answered).toEqual([]);
  for (const socket of slow) socket.destroy();
  await held;
  expect(answered).toEqual([200]);
});

test('a body in chunks is read, and refused at the limit', async () => {
  const status = (length) =>
    new Promise((resolve) => {
      const options = { method: 'POST', headers: { authorization: `Bearer ${node.key}` } };
      const sending = request(`${node.url}/v1/reservations`, options, ({ statusCode }) => resolve(statusCode));
      sending.on('error', () => resolve(413)).write(`{"tenant_id":"acme","operation_id":"${length}","estimate":{}}`);
      sending.end(' '.repeat(length));
    });
  expect([await status(10), await status(100_000), await status(5 << 20)]).toEqual([201, 201, 413]);
  expect(node.crashes).toBe(0);
});
