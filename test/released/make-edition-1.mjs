// Stores two small ledgers whose policy is of edition 1, as fixtures for edition.test.ts.
//
//   node test/released/make-edition-1.mjs PATH_OF_RELEASE_0.1.0_BUILT
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import pino from 'pino';
import { dump } from './dump.mjs';

const fromRelease = (path) => import(pathToFileURL(resolve(process.argv[2], 'dist', path)).href);
const { startNode } = await fromRelease('apps/cli/src/node.js');
const { startPostgres } = await fromRelease('libs/stack/src/postgres.js');
const { findCommands } = await fromRelease('libs/stack/src/programs.js');
const { startRedis } = await fromRelease('libs/stack/src/redis.js');

const ADMIN_KEY = 'emk_admin-key-for-tests';
let [node, nowMs, serial] = [undefined, 0, 0];

async function call(method, path, body) {
  const text = typeof body === 'object' ? JSON.stringify(body) : body;
  const response = await fetch(node.url + path, {
    method,
    headers: { authorization: `Bearer ${ADMIN_KEY}` },
    body: text,
  });
  // Refusals are stored too.
  if (!response.ok && response.status !== 402) throw new Error(`${path}: ${await response.text()}`);
  return response.json();
}

const reserve = (tenant_id, estimate, rest) =>
  call('POST', '/v1/reservations', { tenant_id, operation_id: `op-${++serial}`, estimate, ...rest });

async function spend(tenant_id, usage, dimensions) {
  const { operation_id } = await reserve(tenant_id, {}, { dimensions });
  await call('POST', `/v1/reservations/${operation_id}/settle`, { tenant_id, usage });
}

async function store(name, write) {
  const dir = mkdtempSync(join(tmpdir(), 'earmark-released-'));
  const [postgres, redis] = await Promise.all([startPostgres(dir, { tcp: true, disposable: true }), startRedis(dir)]);
  const settings = { databaseUrl: postgres.url, redisUrl: redis.url, logger: pino({ level: 'error' }), port: 0 };
  const start = (key) => startNode({ ...settings, clock: () => nowMs, host: '127.0.0.1', adminKey: () => key });
  try {
    nowMs = Date.parse('2026-12-15T12:00:00Z');
    await (await start('emk_an-earlier-admin-key')).close();
    node = await start(ADMIN_KEY);
    await write();
    while ((await call('GET', '/v1/readers')).readers.some(({ lag }) => lag > 0)) await sleep(100);
    await node.close();
    writeFileSync(join(import.meta.dirname, 'v1', name), await dump(postgres.url, findCommands));
  } finally {
    await node?.close();
    await Promise.all([postgres.stop(), redis.stop()]);
    rmSync(dir, { recursive: true, force: true });
  }
}

const spendAtBedrock = async () => {
  for (const provider of ['bedrock', 'Bedrock', 'aws']) await spend('acme', { cost: 10 }, { provider, model: 'nova' });
};

await store('on-defaults.sql', async () => {
  await spendAtBedrock();
  nowMs = Date.parse('2027-01-15T12:00:00Z');
  await call('POST', '/v1/months/2026-12/close');
  await spendAtBedrock();
  for (const provider of ['Bedrock', 'aws']) await reserve('acme', { cost: 5000 }, { dimensions: { provider } });
  const bill = 'date,model,cost\n2027-01-15,nova,36\n';
  await call('POST', '/v1/reconciliations?apply=true&provider=bedrock', bill);
  await reserve('acme', { cost: 5 }, { operation_id: 'open', dimensions: { provider: 'Bedrock' }, ttl_ms: 86_400_000 });
  await call('POST', '/v1/grants', { grant_id: 'g', rule_id: 'default-concurrency', amount: 7, reason: 'launch' });
  await call('PUT', '/v1/policy/tenants/loud', {});
  await spend('loud', { cost: 150_000 });
});

await store('shared-rules.sql', async () => {
  nowMs = Date.parse('2027-01-15T12:00:00Z');
  const rules = [
    { id: 'disks', kind: 'quota', resource: 'disks', limit: 100, window: 'capacity' },
    { id: 'bedrock', kind: 'budget', limit: 100, window: 'lifetime', match: { provider: 'bedrock*' } },
  ];
  await call('PUT', '/v1/policy', { platform: { rules }, plans: { any: {} }, default_plan: 'any' });
  await spendAtBedrock();
  await call('POST', '/v1/grants', { grant_id: 'g', tenant_id: 'a', rule_id: 'bedrock', amount: 7, reason: 'launch' });
  await spend('a', { disks: 60 });
  await spend('b', { disks: 40 });
  await spend('c', { disks: -25 });
});
