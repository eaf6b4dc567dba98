import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import pino from 'pino';
import { Webhook } from 'standardwebhooks';
import { expect, test } from 'vitest';
import { webhookSettings } from '#ledger/projections/webhooks';
import { atEndOfFile } from '../support/cleanup.js';
import { acme, fakeClock, testNode } from '../support/node.js';
import { query } from '../support/servers.js';

const secret = `whsec_${btoa('thirty-two bytes for these tests')}`;

const thresholds = [0.5, 0.8].map((at) => ({ at, action: 'warn' }));
const policy = acme([{ id: 'all', kind: 'budget', limit: 10, window: 'lifetime', thresholds }]);

/** Answers with each status in turn, and then with 204. With 0 it does not answer. A function gives every status. */
async function receiver(...statuses) {
  const calls = [];
  const server = createServer(async (request, response) => {
    const body = await text(request);
    calls.push({ path: request.url, headers: request.headers, body });
    const status = typeof statuses[0] === 'function' ? statuses[0](JSON.parse(body)) : (statuses.shift() ?? 204);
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

test('a receiver that is down for ten minutes gets the alert afterwards, from another worker; one that stays down for a day does not', async () => {
  let status = 503;
  const { calls, url } = await receiver(() => status);
  const [clock, logged] = [fakeClock(), []];
  const logger = pino({ level: 'error' }, { write: (line) => logged.push(line) });
  const node = await testNode({ policy, clock, logger, webhook: { url, secret } });
  const queued = () => query(node.settings.databaseUrl, 'select failures from earmark.webhook_queue');
  await node.reserve(6, { settle: true });
  for (let failures = 1; failures <= 6; failures++) {
    await expect.poll(queued).toEqual([{ failures }]);
    if (failures < 6) clock.advance(120_000);
  }
  expect((await node.get('/readyz')).body.checks.webhook).toMatch(/not taken/);
  await node.close();
  const next = await node.another();
  status = 204;
  clock.advance(60_000);
  await expect.poll(queued).toEqual([]);
  expect(calls).toHaveLength(7);
  expect((await next.get('/readyz')).body.checks.webhook).toBe('ok');
  expect(new Set(calls.map(({ headers, body }) => headers['webhook-id'] + body)).size).toBe(1);

  status = 503;
  await next.reserve(3, { settle: true });
  await expect.poll(queued).toEqual([{ failures: 1 }]);
  clock.advance(86_399_000);
  await expect.poll(queued).toEqual([{ failures: 2 }]);
  clock.advance(2000);
  await expect.poll(queued).toEqual([]);
  expect(calls).toHaveLength(9);
  expect(logged.join()).toContain('gave up');
});

test.each([
  ['hangs', 0],
  ['fails', 500],
])("a flood of alerts on which the receiver %s does not hold up another tenant's", async (_, status) => {
  const { calls, url } = await receiver(({ tenantid }) => (tenantid === 'loud' ? status : 204));
  const plans = { any: { rules: [{ ...policy.tenants.acme.rules[0], per: ['user_id'] }] } };
  const webhook = { url, secret, timeoutMs: 600_000 };
  const node = await testNode({ policy: { plans, default_plan: 'any' }, clock: fakeClock(), webhook });
  const reserve = (user_id) => ({ operation_id: user_id, subject: { user_id }, estimate: { cost: 9 }, settle: true });
  const commands = Array.from({ length: 500 }, (_, index) => ({ command: 'reserve', ...reserve(`u${index}`) }));
  await node.post('/v1/batch', { tenant_id: 'loud', commands });
  await node.post('/v1/reservations', { tenant_id: 'quiet', ...reserve('ada') });
  const senders = () => calls.map(({ body }) => JSON.parse(body).tenantid);
  await expect.poll(senders).toContain('quiet');
  expect(await node.events({ tenant_id: 'loud', type: 'ThresholdCrossed' })).toHaveLength(1000);
  expect(senders().indexOf('quiet')).toBeLessThan(status ? 1000 : 5);
  await node.close();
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
