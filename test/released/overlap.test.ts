import pg from 'pg';
import { expect, onTestFinished, test } from 'vitest';
import { acme, testNode } from '../support/node.js';
import { budget } from '../support/scene.js';
import { query } from '../support/servers.js';
import { released } from './fixtures.js';

/** What 0.1.0 sends. It takes an error of class 57 for an outage, and answers `ledger_unavailable`. */
const STATE = "select id || ' ' || tableoid as incarnation, epoch, earmark.head() as head from earmark.ledger";
const APPEND = `select earmark.append(${Array.from({ length: 23 }, (_, index) => `$${index + 1}`)})`;
const WORKER_WRITES = [
  `insert into earmark.leases select 'spend', 'old', now() + interval '3 s' on conflict (name) do nothing`,
  "select earmark.advance_reader('relay', earmark.reader_position('relay'), earmark.head())",
  "select earmark.track_reservations(earmark.reader_position('expiry'), earmark.head())",
  "select earmark.roll_up(earmark.reader_position('spend'), earmark.head(), '', '[]', 0)",
];

test('a node of 0.1.0 that is running when the schema is migrated writes nothing more', async () => {
  const release = released('v1');
  const stores = await release.loadedStores();
  const old = new pg.Client(stores.databaseUrl);
  await old.connect();
  onTestFinished(() => old.end());
  const [{ incarnation, epoch, head }] = (await old.query(STATE)).rows;
  const append = async (id) => {
    const knows = [incarnation, epoch, head, 9e15, 9e15, null];
    const counts = ['', '', '{}', 0, '', '{}', '{}', false, '{}', '{}'];
    const data = '\x1e{"attributes":{},"used_at_ms":0,"outcome":"complete","usage":{},"lines":[]}';
    const event = [new Date(), 1, '\x1eacme', `\x1e${id}`, '{1}', '\x1eUsageRecorded', data];
    const { rows } = await old.query({ name: 'append', text: APPEND, values: [...knows, ...counts, ...event] });
    return rows[0].append.split(';')[0];
  };
  expect(await append('before')).toBe('done');
  await old.query(`begin; ${WORKER_WRITES.join('; ')}; rollback`);

  await release.open(stores);
  // On this answer it reads the ledger's state again, and fails its requests with that error.
  expect(await append('after')).toBe('new_epoch');
  for (const sql of [STATE, ...WORKER_WRITES])
    await expect(old.query(sql), sql).rejects.toMatchObject({ code: '57E01' });
  expect((await old.query('select earmark.head()::int')).rows).toEqual([{ head: Number(head) + 1 }]);
});

test('on the schema of a later version, a running node writes nothing and says why, and none starts', async () => {
  const node = await testNode({ policy: acme([budget(100)]) });
  const sql = (text) => query(node.settings.databaseUrl, text);
  await node.reserve(1, { operation_id: 'open' });
  await sql(
    "insert into earmark.migrations values ('999_later.sql'); update earmark.ledger_row set version = version + 1",
  );
  const before = await sql('select earmark.head()');
  const stopped = {
    status: 503,
    body: { reason_code: 'ledger_unavailable', detail: expect.stringMatching(/Upgrade/) },
  };
  expect(await node.reserve(1)).toMatchObject(stopped);
  expect(await node.settle('open', { usage: { cost: 1 } })).toMatchObject(stopped);
  expect(await node.post('/v1/keys', { role: 'reader' })).toMatchObject(stopped);
  expect(await node.get('/readyz')).toMatchObject({ status: 503, body: { checks: { postgres: stopped.body.detail } } });
  await expect.poll(() => sql('select from earmark.leases where expires_at > now()')).toEqual([]);
  expect(await sql('select earmark.head()')).toEqual(before);
  await expect(node.another()).rejects.toThrow(/999_later.sql.*Upgrade Earmark/);
});
