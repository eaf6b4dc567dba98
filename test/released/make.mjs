// Stores what a release writes, as fixtures for released.test.ts. Each release adds a folder, which never changes again.
//
//   node test/released/make.mjs PATH_OF_A_BUILT_RELEASE test/released/v2
//
// Everything is written by the release's own code, on private servers.
import { execFile } from 'node:child_process';
import { copyFileSync, mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { pathToFileURL } from 'node:url';
import { promisify } from 'node:util';
import pino from 'pino';
import { dump } from './dump.mjs';

const [release, output] = process.argv.slice(2).map((path) => resolve(path));
if (!output) throw new Error('Usage: node test/released/make.mjs PATH_OF_A_BUILT_RELEASE NEW_FOLDER');
mkdirSync(output);

const fromRelease = (path) => import(pathToFileURL(join(release, 'dist', path)).href);
const { startNode } = await fromRelease('apps/cli/src/node.js');
const { Earmark } = await fromRelease('libs/client/src/earmark.js');
const { startKafka } = await fromRelease('libs/stack/src/kafka.js');
const { startPostgres } = await fromRelease('libs/stack/src/postgres.js');
const { findCommands } = await fromRelease('libs/stack/src/programs.js');
const { startRedis } = await fromRelease('libs/stack/src/redis.js');

const ADMIN_KEY = 'emk_admin-key-for-tests';
const [MINUTE, HOUR, DAY] = [60_000, 3_600_000, 86_400_000];
const ODD_ID = 'a "quoted", \\ id\u2028😀';

const POLICY = {
  platform: { rules: [{ id: 'platform', kind: 'budget', limit: 10_000, window: 'month' }] },
  plans: { basic: { rules: [{ id: 'monthly', kind: 'budget', limit: 50, window: 'month' }] } },
  default_plan: 'basic',
  prices: [{ model: 'big', provider: 'north', per_million: { input_tokens: 2, output_tokens: 10 } }],
  tenants: {
    acme: {
      rules: [
        { id: 'ever', kind: 'budget', limit: 100, window: 'lifetime', thresholds: [{ at: 0.1, action: 'warn' }] },
        { id: 'user', kind: 'budget', limit: 20, window: 'month', per: ['user_id'] },
        { id: 'tokens', kind: 'quota', resource: 'tokens', limit: 1e8, window: 'month' },
        { id: 'permits', kind: 'concurrency', limit: 20 },
        { id: 'rpm', kind: 'rate', limit: 1000, window: '1m' },
      ],
    },
  },
};

// `attest` dates its events by the real clock, so the fake one starts after it, in the next month.
const today = new Date();
const midMonth = (ahead) => Date.UTC(today.getUTCFullYear(), today.getUTCMonth() + ahead, 15, 12);
const iso = (timeMs) => new Date(timeMs).toISOString();
const [closedMonth, openMonth] = [1, 2].map((ahead) => iso(midMonth(ahead)).slice(0, 7));
let nowMs = today.getTime();

const dir = mkdtempSync(join(tmpdir(), 'earmark-released-'));
const [postgres, redis, kafka] = await Promise.all([
  startPostgres(dir, { tcp: true, disposable: true }),
  startRedis(dir, { tcp: true }),
  startKafka(),
]);
const start = () =>
  startNode({
    databaseUrl: postgres.url,
    redisUrl: redis.url,
    kafka: { brokers: kafka.brokers },
    logger: pino({ level: 'error' }),
    clock: () => nowMs,
    host: '127.0.0.1',
    port: 0,
    adminKey: () => ADMIN_KEY,
  });
let node;

const run = async (program, args, env = {}) =>
  (await promisify(execFile)(program, args, { cwd: dir, env: { PATH: process.env.PATH, ...env } })).stdout;
const cli = (...args) =>
  run(process.execPath, [join(release, 'dist/apps/cli/src/main.js'), ...args], {
    EARMARK_DATABASE_URL: postgres.url,
    EARMARK_REDIS_URL: redis.url,
    EARMARK_URL: node.url,
    EARMARK_KEY: ADMIN_KEY,
  });

async function call(method, path, body, headers = {}) {
  const response = await fetch(node.url + path, {
    method,
    headers: { authorization: `Bearer ${ADMIN_KEY}`, ...(body && { 'content-type': 'application/json' }), ...headers },
    body: typeof body === 'object' ? JSON.stringify(body) : body,
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
  return response.headers.get('content-type')?.includes('json') ? JSON.parse(text) : text;
}
const get = (path) => call('GET', path);
const post = (path, body, headers) => call('POST', path, body, headers);

async function until(what, isDone) {
  for (const deadlineMs = Date.now() + 30_000; !(await isDone()); await sleep(100))
    if (Date.now() > deadlineMs) throw new Error(`Gave up waiting for ${what}.`);
}
const untilEvent = (type) => until(type, async () => (await get(`/v1/events?type=${type}`)).events.length > 0);
const untilReadersCatchUp = () =>
  until('the readers', async () => {
    const head = (await get('/v1/events?limit=10000')).events.length;
    const { readers } = await get('/v1/readers');
    return readers.every(({ position }) => position === head);
  });

/** Writes that a later release must know as repeats. */
const repeats = [];
function repeatable(path, body) {
  repeats.push({ path, body });
  return post(path, body);
}

const operations = [];
function reserve(operation_id, estimate, rest = {}, headers = {}) {
  operations.push(operation_id);
  const body = { tenant_id: 'acme', operation_id, estimate, subject: { user_id: 'ada', team_id: 'search' }, ...rest };
  return post('/v1/reservations', body, headers);
}
const on = (id, verb, body = {}) =>
  repeatable(`/v1/reservations/${encodeURIComponent(id)}/${verb}`, { tenant_id: 'acme', ...body });
const report = (id, data, time) =>
  repeatable('/v1/usage', { specversion: '1.0', id, source: '/gateway', type: 'usage', time, data });
const grant = (grant_id, rest) =>
  post('/v1/grants', { grant_id, tenant_id: 'acme', rule_id: 'ever', amount: 5, reason: 'launch', ...rest });
const tokens = (input_tokens, output_tokens) => ({ input_tokens, output_tokens });
const BIG = { dimensions: { model: 'big' } };

async function writeClosedMonth() {
  nowMs = midMonth(1);
  const metadata = { 'é\u2028"\\': ['😀', 1e21, { 2: null, 1: '\n' }] };
  const traceparent = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00';
  await reserve(ODD_ID, { cost: '1.5' }, { metadata }, { traceparent });
  await on(ODD_ID, 'settle', { usage: { cost: '1.500000000001' } });

  await reserve('retried', tokens(1_000_000, 200_000), BIG);
  await on('retried', 'charges', { attempt_id: '1', usage: tokens(1_000_000, 0), outcome: 'failed' });
  await post('/v1/reservations/retried/attempts', { tenant_id: 'acme', attempt_id: '2' });
  await on('retried', 'settle', { usage: tokens(1_000_000, 150_000) });

  await reserve('released', { cost: 2 });
  await on('released', 'release', { reason: 'cancelled' });

  await reserve('job', { cost: 6 }, { envelope: true });
  await reserve('job-step', { cost: 3 }, { parent: 'job' });
  await on('job-step', 'settle', { usage: { cost: '2.25' } });
  await on('job', 'settle');

  await report('1', { tenant_id: 'globex', ...BIG, usage: tokens(500_000, 20_000) });
  await report('2', { tenant_id: 'globex', dimensions: { model: 'not-priced' }, usage: tokens(700, 30) });

  await grant('expired', { expires_at: iso(nowMs + HOUR) });
  await reserve('abandoned', { cost: '0.75' }, { ttl_ms: MINUTE });
  const day = iso(nowMs).slice(0, 10);
  nowMs += DAY;
  await untilEvent('Expired');
  await untilEvent('GrantExpired');

  await repeatable('/v1/adjustments', {
    adjustment_id: 'refund',
    tenant_id: 'globex',
    usage: { cost: '-0.2' },
    reason: 'goodwill',
  });
  nowMs = midMonth(2);
  await post('/v1/reconciliations?apply=true', `date,model,cost\n${day},big,7.5\n`, { 'content-type': 'text/csv' });
  await post(`/v1/months/${closedMonth}/close`);
}

async function writeOpenMonth() {
  await report('late', { tenant_id: 'globex', usage: { cost: 2 } }, iso(midMonth(1)));
  await grant('live', { expires_at: iso(nowMs + 30 * DAY) });
  await grant('for-ada', { rule_id: 'user', scope: { user_id: 'ada' } });
  await post('/v1/halts', { halt_id: 'lifted', match: { user_id: 'ada' }, reason: 'a false alarm' });
  await call('DELETE', '/v1/halts/lifted');
  await post('/v1/halts', { halt_id: 'leak', tenant_id: 'acme', match: { user_id: 'halted' }, reason: 'a leak' });

  const lease = { ttl_ms: HOUR };
  await reserve('open', { cost: 4 }, lease);
  await post('/v1/reservations/open/extend', { tenant_id: 'acme', ttl_ms: 2 * HOUR });
  await reserve('open-job', { cost: 5 }, { ...lease, envelope: true });
  await reserve('open-step', { cost: 2 }, { ...lease, parent: 'open-job' });
  await reserve('journal-settled', tokens(100_000, 50_000), { ...lease, ...BIG });
  await reserve('journal-released', { cost: 1 }, lease);
  // Rates live in Redis alone, so their windows must be empty in the answers.
  nowMs += 10 * MINUTE;
}

async function writeKeys() {
  const service = await post('/v1/keys', { role: 'service', tenant_id: 'acme', name: 'search' });
  const revoked = await post('/v1/keys', { role: 'reader' });
  await call('DELETE', `/v1/keys/${revoked.key_id}`);
  return { service: service.key, revoked: revoked.key };
}

/** The release's answers, by the path that was asked for. */
async function answers() {
  await untilReadersCatchUp();
  const range = `from=${iso(midMonth(-1)).slice(0, 10)}&to=${iso(midMonth(3)).slice(0, 10)}`;
  const paths = [
    '/v1/balances?tenant_id=acme&user_id=ada',
    '/v1/balances?tenant_id=globex',
    `/v1/spend?${range}&group_by=tenant_id,user_id,model,outcome`,
    `/v1/spend?${range}&group_by=operation_id&model=big`,
    `/v1/months/${closedMonth}/statements`,
    `/v1/months/${openMonth}/statements`,
    '/v1/grants?tenant_id=acme',
    '/v1/halts?tenant_id=acme',
    ...operations.map((id) => `/v1/reservations/${encodeURIComponent(id)}?tenant_id=acme`),
  ];
  return Object.fromEntries(await Promise.all(paths.map(async (path) => [path, await get(path)])));
}

/** Plain SQL that any client can load on Postgres 15 or later. */
async function kafkaRecords() {
  const text = await run('kcat', ['-b', kafka.brokers[0], '-C', '-t', 'earmark.events', '-e', '-q', '-J']);
  const records = text.trim().split('\n');
  return records.map((line) => {
    const { partition, key, headers, payload } = JSON.parse(line);
    const pairs = headers.flatMap((name, index) => (index % 2 ? [] : [[name, headers[index + 1]]]));
    return `${JSON.stringify({ partition, key, headers: Object.fromEntries(pairs), value: payload })}\n`;
  });
}

/** The node is stopped, so the commands stay in the journal. */
async function writeJournal(journal) {
  const client = new Earmark({ url: node.url, key: ADMIN_KEY, tenantId: 'acme', journal, onError() {} });
  await client.charge('journal-settled', { attempt_id: '1', usage: tokens(90_000, 12_345) });
  await client.settle('journal-settled');
  await client.release('journal-released', { reason: 'cancelled' });
  await client.close(0);
  mkdirSync(join(output, 'journal'));
  for (const name of readdirSync(journal).filter((file) => file.endsWith('.jsonl')))
    copyFileSync(join(journal, name), join(output, 'journal', name));
}

try {
  node = await start();
  await call('PUT', '/v1/policy', POLICY);
  const keys = await writeKeys();
  await untilReadersCatchUp();
  await cli('attest', '--author', 'on-call', '--evidence', 'usage report', '--tenant', 'globex', '--amount', '12.5');
  await node.close();
  nowMs = Date.now();
  node = await start();
  await writeClosedMonth();
  await writeOpenMonth();

  const expected = {
    now: iso(nowMs),
    keys,
    repeats,
    answers: await answers(),
    events: (await get('/v1/events?limit=10000')).events,
    reconciliations: await get('/v1/reconciliations'),
  };
  await cli('export', 'events', '--output', 'export.jsonl');
  copyFileSync(join(dir, 'export.jsonl'), join(output, 'export.jsonl'));
  await node.close();
  writeFileSync(join(output, 'database.sql'), await dump(postgres.url, findCommands));
  writeFileSync(join(output, 'kafka.jsonl'), (await kafkaRecords()).join(''));

  const journal = join(dir, 'journal');
  await writeJournal(journal);
  node = await start();
  if (!(await new Earmark({ url: node.url, key: ADMIN_KEY, journal }).close(30_000)))
    throw new Error('The release did not deliver its own journal.');
  expected.answersAfterJournal = await answers();
  writeFileSync(join(output, 'expected.json'), `${JSON.stringify(expected, null, 1)}\n`);
} finally {
  await node?.close();
  await Promise.all([postgres.stop(), redis.stop(), kafka.stop()]);
  rmSync(dir, { recursive: true, force: true });
}
