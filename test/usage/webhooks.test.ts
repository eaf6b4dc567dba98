import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import pino from 'pino';
import { Webhook } from 'standardwebhooks';
import { expect, test } from 'vitest';
import { webhookSettings } from '#ledger/projections/webhooks';
import { atEndOfFile } from '../support/cleanup.js';
import { acme, testNode } from '../support/node.js';

const secret = `whsec_${btoa('thirty-two bytes for these tests')}`;

const thresholds = [0.5, 0.8].map((at) => ({ at, action: 'warn' }));
const policy = acme([{ id: 'all', kind: 'budget', limit: 10, window: 'lifetime', thresholds }]);

/** Answers with each status in turn, and then with 204. With 0 it does not answer. */
async function receiver(...statuses) {
  const calls = [];
  const server = createServer(async (request, response) => {
    calls.push({ path: request.url, headers: request.headers, body: await text(request) });
    const status = statuses.shift() ?? 204;
    if (status) response.writeHead(status, { location: '/elsewhere' }).end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  atEndOfFile(() => server.close().closeAllConnections());
  return { calls, url: `http://127.0.0.1:${server.address().port}/alerts` };
}

test('a crossing is posted signed, and again with the same id until it is taken; redirects are not followed', async () => {
  const { calls, url } = await receiver(500, 307, 0);
  const node = await testNode({ policy, webhook: { url, secret, retriesMs: [1, 1, 1, 1, 1], timeoutMs: 1500 } });
  for (const cost of [6, 1]) expect((await node.reserve(cost)).status).toBe(201);
  await expect.poll(() => calls.length).toBe(4);
  await node.reserve(2);
  await expect.poll(() => calls.length).toBe(5);
  const alerts = calls.map(({ body, headers }) => new Webhook(secret).verify(body, headers));
  expect(alerts.map(({ data }) => data.at)).toEqual([0.5, 0.5, 0.5, 0.5, 0.8]);
  expect(alerts[0]).toMatchObject({ type: 'earmark.ThresholdCrossed', tenantid: 'acme', data: { rule_id: 'all' } });
  expect(new Set(calls.map(({ headers }) => headers['webhook-id'])).size).toBe(2);
  expect(new Set(calls.map(({ path }) => path))).toEqual(new Set(['/alerts']));
});

test('retries end, the log says so without the URL, and later alerts go out', async () => {
  const { calls, url } = await receiver(500, 500);
  const logged = [];
  const logger = pino({ level: 'error' }, { write: (line) => logged.push(line) });
  const node = await testNode({ policy, logger, webhook: { url, secret, retriesMs: [1] } });
  await node.reserve(6);
  await expect.poll(() => logged.join()).toMatch(/status 500.*gave up/);
  expect(logged.join()).not.toContain('/alerts');
  await node.reserve(3);
  await expect.poll(() => calls.map(({ body }) => JSON.parse(body).data.at)).toEqual([0.5, 0.5, 0.8]);
});

test('a receiver that hangs holds up neither admission nor a shutdown, and the next worker sends the alert', async () => {
  const { calls, url } = await receiver(0);
  const node = await testNode({ policy, webhook: { url, secret, timeoutMs: 600_000 } });
  await node.reserve(6);
  await expect.poll(() => calls.length).toBe(1);
  expect((await node.reserve(1)).status).toBe(201);
  await node.close();
  await node.another();
  await expect.poll(() => calls.length).toBe(2);
});

test('a webhook that is turned off is no longer a reader that lags, and goes on where it was if turned on again', async () => {
  const { calls, url } = await receiver();
  const readers = async (node) => (await node.get('/v1/readers')).body.readers.map(({ name }) => name);
  const node = await testNode({ policy, webhook: { url, secret } });
  await expect.poll(() => readers(node)).toEqual(['expiry', 'spend', 'webhooks']);
  await node.close();

  const withNoWorker = await node.another({ role: 'api' });
  expect(await readers(withNoWorker)).toEqual(['expiry', 'spend', 'webhooks']);
  const without = await node.another({ webhook: undefined });
  await without.reserve(6);
  await expect.poll(() => readers(without)).toEqual(['expiry', 'spend']);
  expect((await without.get('/metrics')).body).not.toContain('reader="webhooks"');

  await node.another();
  await expect.poll(() => calls.length).toBe(1);
});

test('a webhook needs a proper URL and secret', () => {
  const settings = (url, key) => () => webhookSettings({ EARMARK_WEBHOOK_URL: url, EARMARK_WEBHOOK_SECRET: key });
  expect(settings('https://example.com/a', secret)()).toEqual({ url: 'https://example.com/a', secret });
  expect(settings('https://example.com/a', undefined)).toThrow(/SECRET/);
  expect(settings('https://example.com/a', 'whsec_c2hvcnQ=')).toThrow(/SECRET/);
  expect(settings('example.com', secret)).toThrow(/URL/);
});
