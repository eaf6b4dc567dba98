import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import pino from 'pino';
import { expect, test } from 'vitest';
import { cli } from '../support/cli.js';
import { ADMIN_KEY, api, fakeClock, testNode } from '../support/node.js';
import { serveProcess } from '../support/process.js';
import { as, atOnce } from '../support/scene.js';
import { freshDatabase, query, sharedRedisUrl, tempDir } from '../support/servers.js';

const clock = fakeClock('2027-01-15T12:00:00Z');
const node = await testNode({ clock, role: 'api' });
const other = await node.another();
const works = async ({ url }, key) => (await api(url, key).get('/v1/me')).status === 200;

test('a key stops working on every node when it expires, and cannot be made in the past', async () => {
  const earmark = cli(node);
  const made = await earmark.json('keys', 'create', '--role', 'service', '--expires-at', '2027-01-15T14:00:00+01:00');
  expect(made.expires_at).toBe('2027-01-15T13:00:00.000Z');
  const service = api(other.url, made.key);
  clock.set('2027-01-15T12:59:59.999Z');
  expect((await service.reserve(1, as('a'))).status).toBe(201);
  clock.advance(1);
  for (const { status, body } of await Promise.all([service.settle('a'), service.reserve(1), service.get('/v1/me')]))
    expect([status, body.detail]).toEqual([401, 'The key has expired.']);
  expect(await works(node, made.key)).toBe(false);
  expect((await node.post('/v1/keys', { role: 'reader', expires_at: made.expires_at })).status).toBe(400);
  await expect
    .poll(async () => (await earmark('keys', 'list')).stdout)
    .toMatch(/13:00:00.000Z +2027-01-15T12:59:59.999Z/);
});

test('the last use of a key reaches other nodes, with no event and no write for each request', async () => {
  clock.set('2027-01-16T12:00:00Z');
  const { key, key_id } = (await node.post('/v1/keys', { role: 'reader' })).body;
  const lastUse = async () =>
    (await node.get('/v1/keys')).body.keys.find((each) => each.key_id === key_id).last_used_at;
  const version = () =>
    query(node.settings.databaseUrl, 'select xmin from earmark.key_uses where key_id = $1', [key_id]);
  expect(await lastUse()).toBeUndefined();
  const events = await node.events();
  await works(other, key);
  await expect.poll(lastUse).toBe('2027-01-16T12:00:00.000Z');
  const written = await version();
  clock.advance(5000);
  await atOnce(50, () => works(other, key));
  expect(await version()).toEqual(written);
  clock.advance(55_000);
  await expect.poll(lastUse).toBe('2027-01-16T12:00:05.000Z');
  clock.advance(1000);
  await works(other, key);
  await other.close();
  expect(await lastUse()).toBe('2027-01-16T12:01:01.000Z');
  expect(await node.events()).toEqual(events);
});

test('a start with another admin key replaces the last on every node, and nothing locks the operator out', async () => {
  const [A, B] = [ADMIN_KEY, 'emk_the-second-admin-key'];
  const [made, reader] = await Promise.all(['admin', 'reader'].map((role) => node.withKey({ role })));
  const startWith = async (key, role = 'api') => {
    await (await node.another({ adminKey: () => key, role, logger: pino({ level: 'silent' }) })).close();
    return Promise.all([A, B, made.key].map((each) => works(node, each)));
  };
  const [rolled] = await atOnce(2, () => startWith(B));
  expect(rolled).toEqual([false, true, true]);
  expect((await node.reserve(1)).status).toBe(401);
  expect(await startWith(A, 'worker')).toEqual([false, true, true]);
  expect((await cli(node, { EARMARK_ADMIN_KEY: A })('verify')).code).toBe(0);
  expect(await startWith(reader.key)).toEqual([false, true, true]);

  const { key_id } = (await api(node.url, B).get('/v1/me')).body;
  expect(await startWith(A)).toEqual([true, false, true]);
  await startWith(B);
  await startWith(A);
  await node.call('DELETE', `/v1/keys/${key_id}`);
  expect(await startWith(B)).toEqual([true, false, true]);
});

test("EARMARK_ADMIN_KEY replaces the data folder's key, and a start without it makes a new one", async () => {
  const folder = await tempDir();
  const stores = { EARMARK_DATABASE_URL: await freshDatabase(), EARMARK_REDIS_URL: sharedRedisUrl() };
  const kept = () => readFileSync(join(folder, 'admin.key'), 'utf8').trim();
  const unset = await serveProcess({ ...stores, EARMARK_ADMIN_KEY: '' }, ['--data-dir', folder]);
  const earlier = kept();
  expect(await works(unset, earlier)).toBe(true);
  await (await testNode({ databaseUrl: stores.EARMARK_DATABASE_URL, role: 'api' })).close();
  await unset.stop();
  await unset.start();
  expect(await Promise.all([earlier, ADMIN_KEY, kept()].map((key) => works(unset, key)))).toEqual([false, true, true]);
  await unset.stop();
});
