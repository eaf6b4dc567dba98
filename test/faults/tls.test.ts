import { execFileSync } from 'node:child_process';
import { chmodSync, chownSync, statSync } from 'node:fs';
import { join } from 'node:path';
import pino from 'pino';
import { beforeAll, expect, inject, test } from 'vitest';
import { Database } from '#postgres/database';
import { freePort } from '#stack/address';
import { POSTGRES_BIN, run } from '../archive/books.js';
import { acme, testNode } from '../support/node.js';
import { budget } from '../support/scene.js';
import { ownPostgres, ownRedis, query, tempDir } from '../support/servers.js';
import { recovered, refusal } from './setting.js';

const dir = await tempDir();
const file = (name) => join(dir, name);

function certify(name, ...options) {
  const key = ['-newkey', 'ec', '-pkeyopt', 'ec_paramgen_curve:prime256v1', '-nodes', '-keyout', `${name}.key`];
  const args = ['req', '-x509', '-days', '1', '-subj', `/CN=${name}`, '-out', `${name}.crt`, ...key, ...options];
  execFileSync('openssl', args, { cwd: dir, stdio: 'pipe' });
}

function changed(url, parts) {
  return Object.assign(new URL(url), parts).href;
}

let databaseUrl;
let redisUrl;
beforeAll(async () => {
  certify('ca');
  certify('stranger');
  const signed = ['-CA', 'ca.crt', '-CAkey', 'ca.key', '-addext', 'basicConstraints=CA:FALSE'];
  certify('server', ...signed, '-addext', 'subjectAltName=DNS:localhost');
  certify('client', ...signed);

  const port = await freePort();
  const tls = { port, 'cert-file': file('server.crt'), 'key-file': file('server.key'), 'ca-cert-file': file('ca.crt') };
  const redis = await ownRedis({
    args: Object.entries(tls).flatMap(([name, value]) => [`--tls-${name}`, String(value)]),
  });
  const search = `sslrootcert=${file('ca.crt')}&sslcert=${file('client.crt')}&sslkey=${file('client.key')}`;
  redisUrl = changed(redis.url.replace('redis:', 'rediss:'), { host: `localhost:${port}`, search });

  // Postgres may run as another user, and wants a key of its own.
  const postgres = await ownPostgres();
  chmodSync(dir, 0o755);
  if (process.getuid() === 0) chownSync(file('server.key'), statSync(`/proc/${postgres.pid}`).uid, 0);
  const settings = { ssl_cert_file: file('server.crt'), ssl_key_file: file('server.key'), ssl: 'on' };
  for (const [name, value] of Object.entries(settings))
    await query(postgres.url, `alter system set ${name} = '${value}'`);
  await postgres.restart();
  databaseUrl = changed(postgres.url, {
    hostname: 'localhost',
    search: `sslmode=verify-full&sslrootcert=${file('ca.crt')}`,
  });
});

test('both stores are reached over TLS with a private CA and a password, named in their URLs', async () => {
  const node = await testNode({ databaseUrl, redisUrl, policy: acme([budget(100)]) });
  await recovered(node);
  expect((await node.reserve(1)).status).toBe(201);
  const connections =
    "select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid) where application_name = 'earmark'";
  expect(await query(databaseUrl, connections)).toEqual([{ ssl: true }]);
});

const KIND = "select case when ssl then 'tls' else 'plain' end as kind from pg_stat_ssl where pid = pg_backend_pid()";
const withSearch = (search, hostname = 'localhost') => changed(databaseUrl, { hostname, search });

/** Whether a connection made with the URL has TLS, or why none can be made. */
async function connectionOf(url) {
  const database = new Database(url, pino({ level: 'silent' }));
  try {
    return (await database.transaction((transaction) => transaction.query<any>(KIND)))[0].kind;
  } catch {
    return 'refused';
  } finally {
    await database.close();
  }
}

async function psqlConnectionOf(url) {
  return run(join(POSTGRES_BIN, 'psql'), ['-XAtc', KIND, url], { env: { HOME: dir } }).then(
    ({ stdout }) => stdout.trim(),
    () => 'refused',
  );
}

test('a node works with sslmode=require and a private CA that it is not told of', async () => {
  const node = await testNode({ databaseUrl: withSearch('sslmode=require'), redisUrl, policy: acme([budget(100)]) });
  expect((await node.reserve(1)).status).toBe(201);
});

test.each([
  ['', 'localhost', 'tls'],
  ['sslmode=disable', 'localhost', 'plain'],
  ['sslmode=allow', 'localhost', 'plain'],
  ['sslmode=prefer', 'localhost', 'tls'],
  ['sslmode=prefer&sslrootcert=stranger.crt', 'localhost', 'plain'],
  ['sslmode=require', '127.0.0.1', 'tls'],
  ['sslmode=require&sslrootcert=ca.crt', '127.0.0.1', 'tls'],
  ['sslmode=require&sslrootcert=stranger.crt', 'localhost', 'refused'],
  ['sslmode=verify-ca&sslrootcert=ca.crt', '127.0.0.1', 'tls'],
  ['sslmode=verify-ca&sslrootcert=stranger.crt', 'localhost', 'refused'],
  ['sslmode=verify-full&sslrootcert=ca.crt', 'localhost', 'tls'],
  ['sslmode=verify-full&sslrootcert=ca.crt', '127.0.0.1', 'refused'],
  ['sslmode=verify-full', 'localhost', 'refused'],
])('"%s" at %s gives a connection that is %s, as it does with psql', async (search, host, expected) => {
  const url = withSearch(search.replace(/\w+\.crt/, file), host);
  expect([await connectionOf(url), await psqlConnectionOf(url)]).toEqual([expected, expected]);
});

test('a server without TLS is used only where the sslmode allows that', async () => {
  const urls = ['prefer', 'require'].map((mode) =>
    changed(inject('servers').databaseUrl, { search: `sslmode=${mode}` }),
  );
  expect(await Promise.all(urls.map(connectionOf))).toEqual(['plain', 'refused']);
});

test.each([
  ['another CA', (url) => url.replace('ca.crt', 'stranger.crt'), /certificate/],
  ['a host that the certificate does not name', (url) => changed(url, { hostname: '127.0.0.1' }), /altnames/],
  ['a wrong password', (url) => changed(url, { password: 'wrong' }), /password/],
])('with %s, neither store is used, and the cause is named', async (_, spoil, cause) => {
  const failure = await testNode({ databaseUrl: spoil(databaseUrl), redisUrl }).catch((error) => error);
  expect(failure.cause?.message).toMatch(cause);

  const logged = [];
  const logger = pino({ level: 'warn' }, { write: (line) => logged.push(line) });
  const node = await testNode({ databaseUrl, redisUrl: spoil(redisUrl), logger, policy: acme([budget(100)]) });
  expect(await node.reserve(1)).toMatchObject(refusal(503, 'budget_unverifiable'));
  await expect.poll(() => logged.join()).toMatch(cause);
  await node.close();
});
