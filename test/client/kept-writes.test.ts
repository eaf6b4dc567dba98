import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { startRelay } from './relay.js';
import { budget, cost, service, tenant } from './service.js';

const used = { usage: { cost: '0.5' } };

async function withRelay() {
  const relay = await startRelay(service.url);
  return { relay, ...(await tenant({ rules: [budget(10)] }, { url: relay.url, retries: 0 })) };
}

test('an ending that met an outage is delivered after it', async () => {
  const { earmark, relay, balance } = await withRelay();
  const result = await earmark.run(cost('1'), (operation) => {
    relay.fault = () => 'down';
    operation.report(used);
  });
  expect(result.undelivered.message).toContain('keeps this write');
  await expect.poll(() => relay.batches.length).toBeGreaterThan(3);
  expect(earmark.backlog).toBe(1);
  relay.fault = () => undefined;
  expect(await earmark.flush()).toBe(true);
  expect(await balance()).toMatchObject({ used: '0.5', held: '0' });
});

test('a later write does not overtake a kept one, and does not wait for its pause', async () => {
  const { earmark, relay, balance } = await withRelay();
  const { operation_id: id } = await earmark.reserve(cost('1'));
  relay.fault = () => [503, { 'retry-after': '3600' }];
  await expect(earmark.charge(id, { attempt_id: '1', outcome: 'declined' })).rejects.toThrow('keeps this write');
  relay.fault = () => undefined;
  expect((await earmark.settle(id)).status).toBe('settled');
  expect(await balance()).toMatchObject({ used: '0', held: '0' });
});

test('a write is kept once however often it is sent, and one that does not fit says so', async () => {
  const { earmark, relay } = await withRelay();
  relay.fault = () => [503, { 'retry-after': '3600' }];
  const large = { provider_usage: { text: 'x'.repeat(9 * 1024 * 1024) } };
  for (let tries = 0; tries < 2; tries++) await expect(earmark.settle('a', large)).rejects.toThrow('keeps this write');
  await expect(earmark.settle('b', large)).rejects.toThrow('not kept');
  expect(earmark.backlog).toBe(1);
});

test('a kept write that is rejected, or that outlasts the client, is reported', async () => {
  const { earmark, relay, errors } = await withRelay();
  relay.fault = () => 'down';
  await earmark.settle('unknown').catch(() => {});
  relay.fault = () => undefined;
  await earmark.flush();
  relay.fault = () => 'down';
  await earmark.settle('last', used).catch(() => {});
  expect(await earmark.close(10)).toBe(false);
  expect(errors).toMatchObject([{ status: 404 }, { status: 503, command: { operation_id: 'last', ...used } }]);
});

test.each([
  ['waits for Earmark to return', 3, '', ''],
  ['ends after its time, and says what is lost', Infinity, 'ms === 120_000 ? 50 : ', 'ended before'],
])('a process with nothing else to do %s', async (_, failures, sooner, warning) => {
  const { earmark, relay } = await withRelay();
  const { operation_id: id } = await earmark.reserve(cost('1'));
  const { tenant_id } = await earmark.reservation(id);
  relay.fault = () => (failures-- > 0 ? 'down' : undefined);
  const code = `import { Earmark } from '${new URL('../../dist/libs/client/src/earmark.js', import.meta.url)}';
    const real = setTimeout;
    globalThis.setTimeout = (run, ms) => real(run, ${sooner} ms);
    await new Earmark({ retries: 0 }).settle('${id}', { tenant_id: '${tenant_id}' }).catch(() => {});`;
  const env = { EARMARK_URL: relay.url, EARMARK_KEY: service.key };
  const { stderr } = await promisify(execFile)(process.execPath, ['--input-type=module', '-e', code], { env });
  expect(stderr).toContain(warning);
  relay.fault = () => undefined;
  expect((await earmark.reservation(id)).status).toBe(warning ? 'open' : 'settled');
});
