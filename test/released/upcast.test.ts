import { once } from 'node:events';
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';
import { expect, onTestFinished, test, vi } from 'vitest';
import { upcast } from '#contracts/upcast';
import { encodeEvent, readHighWaterMark } from '#kafka/event-records';
import { recover } from '#ledger/recovery/recover';
import { restore } from '#ledger/recovery/restore';
import { replay } from '#ledger/verify/verify';
import { readAdjustments } from '#postgres/adjustments';
import { readRows } from '#postgres/event-rows';
import { scanControlEvents, scanEvents, scanStreams } from '#postgres/read-events';
import { scanSpendEvents } from '#postgres/spend-events';
import { bytes, exported, relayed, spend, storedEvents, tamper } from '../archive/books.js';
import { all } from '../kafka/topics.js';
import { query } from '../support/servers.js';
import { brokerWith, released } from './fixtures.js';

// In this file the current schema version is 3, and the first release's events are two steps behind it.
vi.mock('#contracts/upcast-steps', () => ({
  UPCAST_STEPS: [
    (_, data) => {
      const lines = [{ usage: {} }, { model: 'named-by-upcast', usage: data.usage }];
      return { ...data, steps: [2], ...(data.id === 'late' && { lines }) };
    },
    (type, data) => ({ ...data, steps: [...(data.steps ?? []), 3], ...(type === 'Faulty' && { attributes: {} }) }),
  ],
}));

const release = released('v1');
const HEAD = release.expected.events.length;

function expectUpcast(events) {
  expect(events.length).toBeGreaterThan(0);
  expect(events.map(({ data }) => data.steps)).toEqual(events.map(() => [2, 3]));
}

const eventsOf = async (pages) => (await all(pages)).flatMap((page) => page.events);

/** Each way in which events are read from Postgres. */
const readers = (database) => ({
  all: () => eventsOf(scanEvents(database, { after: 0, to: HEAD })),
  byType: () => eventsOf(scanEvents(database, { after: 0, to: HEAD, types: ['Settled'] })),
  byAttribute: () => eventsOf(scanEvents(database, { after: 0, to: HEAD, attributes: { user_id: 'ada' } })),
  streams: () => eventsOf(scanStreams(database, [{ tenantId: 'acme', operationId: 'retried', version: 0 }])),
  control: () => eventsOf(scanControlEvents(database, 0, HEAD)),
  adjustments: () => readAdjustments(database, 'manual', { startMs: 0, endMs: 2 ** 50 }, HEAD),
  spendByLabel: async () => {
    const narrowing = {
      filters: { model: ['named-by-upcast'] },
      periods: [{ startMs: 0, endMs: 2 ** 50 }],
      indexed: 0,
    };
    const events = await eventsOf(scanSpendEvents(database, 0, HEAD, narrowing));
    return events.filter(({ data }) => data.id === 'late');
  },
});

test('an event passes only the steps after its own version, and no step may change what SQL reads', () => {
  const row = { position: 7, type: 'Settled', data: '{"attributes":{"user_id":"ada"}}' };
  const stepsFrom = (schemaVersion) => upcast({ ...row, schemaVersion }).data.steps;
  expect([1, 2, 3].map(stepsFrom)).toEqual([[2, 3], [3], undefined]);
  expect(() => stepsFrom(4)).toThrow(/position 7 has schema version 4.*Upgrade Earmark/);
  expect(() => upcast({ ...row, type: 'Faulty', schemaVersion: 1 })).toThrow('changes "attributes"');
});

test('every reader of Postgres upcasts an older event, and refuses a newer one', async () => {
  const stores = await release.loadedStores();
  const { database } = await release.open(stores);
  for (const read of Object.values(readers(database))) expectUpcast(await read());

  await tamper(stores.databaseUrl, 'update earmark.events set schema_version = 4');
  for (const read of Object.values(readers(database))) await expect(read()).rejects.toThrow('Upgrade Earmark');
  const [row] = (await readRows(database, HEAD - 1, HEAD)).events;
  expect(() => encodeEvent(row, { ledgerId: 'any', epoch: 1, head: HEAD })).toThrow('Upgrade Earmark');
  // A filter does not hide a newer event that it cannot judge.
  await tamper(stores.databaseUrl, `update earmark.events set schema_version = 1 where position < ${HEAD}`);
  await tamper(stores.databaseUrl, `update earmark.events set type = 'Invented', data = '{}' where position = ${HEAD}`);
  const { byType, byAttribute, spendByLabel } = readers(database);
  for (const read of [byType, byAttribute, spendByLabel]) await expect(read()).rejects.toThrow('Upgrade Earmark');
});

test('an older export is restored and exported again as stored, and is read upcast beside new events', async () => {
  const stores = await release.emptyStores();
  const ledger = await release.open(stores);
  await restore(ledger, bytes(release.exportText));
  expect((await replay(ledger)).findings).toEqual([]);
  const node = await release.serve(stores);
  const eventLines = (text) => text.split('\n').slice(1);
  expect(eventLines(await exported(node, '?key_hashes=true'))).toEqual(eventLines(release.exportText));

  await spend(node, '1', { subject: { user_id: 'ada' } });
  const events = await node.events();
  expectUpcast(events.slice(0, HEAD));
  expect(events.at(-1).data.steps).toBeUndefined();
  expect(new Set(events.map((event) => event.schema_version))).toEqual(new Set([3]));
  expect((await storedEvents(stores.databaseUrl)).at(-1).schema_version).toBe(3);
  const { body } = await node.get('/v1/spend', { from: '2020-01-01', model: 'named-by-upcast' });
  expect(body.rows).toMatchObject([{ cost: '2' }]);
  await node.close();
});

/** Recovers the whole log, and gives its rows. The replay checks the digest of the closed month. */
async function recovered(kafka) {
  const stores = await release.lostStores();
  const ledger = await release.open(stores);
  expect(await recover(ledger, { kafka })).toMatchObject({ events_added: HEAD, lost_position: null });
  expect((await replay(ledger)).findings).toEqual([]);
  return storedEvents(stores.databaseUrl);
}

test('the relay upcasts, and recovery puts back the stored bytes from old records and upcast ones alike', async () => {
  const stores = await release.loadedStores();
  await query(stores.databaseUrl, "delete from earmark.readers where name = 'relay'");
  const { brokers, kafka } = await brokerWith([]);
  const node = await release.serve(stores, { kafka: { brokers } });
  await relayed(node);
  await node.close();
  const sent = (await all(kafka.readAll('earmark.events'))).map(({ value }) => JSON.parse(value));
  expectUpcast(sent);
  for (const event of sent) expect(event).toMatchObject({ schemaversion: 3, storedversion: 1 });
  const stored = await storedEvents(stores.databaseUrl);
  const hashes = stored.flatMap(({ data }) => JSON.parse(data).hash ?? []);
  expect(hashes).toHaveLength(3);
  for (const hash of hashes) expect(JSON.stringify(sent)).not.toContain(hash);

  const withoutKeys = (rows) => rows.filter(({ type }) => type !== 'KeyCreated');
  expect(withoutKeys(await recovered(kafka))).toEqual(withoutKeys(stored));
  expect(withoutKeys(await recovered((await brokerWith(release.records)).kafka))).toEqual(withoutKeys(stored));
});

test.each([{ schemaversion: 4 }, { type: 'earmark.Invented' }])(
  'a Kafka record with %o stops a recovery, and still counts as a high-water mark',
  async (change) => {
    const last = release.records.at(-1);
    const position = String(HEAD + 1);
    const newer = { ...JSON.parse(last.value), position, loghead: position, ...change };
    const { kafka } = await brokerWith([...release.records, { ...last, value: JSON.stringify(newer) }]);
    const stores = await release.lostStores();
    await expect(recover(await release.open(stores), { kafka })).rejects.toThrow('Upgrade Earmark');
    expect(await storedEvents(stores.databaseUrl)).toEqual([]);
    expect((await readHighWaterMark(kafka, newer.ledgerid)).position).toBe(HEAD + 1);
  },
);

test('a webhook is sent an older alert upcast', async () => {
  const posted = [];
  const server = createServer(async (request, response) => {
    posted.push(await json(request));
    response.end();
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  const stores = await release.loadedStores();
  // Alerts more than a day old are not posted.
  await tamper(
    stores.databaseUrl,
    `update earmark.events set time = '${release.expected.now}' where type = 'ThresholdCrossed'`,
  );
  const webhook = { url: `http://127.0.0.1:${server.address().port}`, secret: `whsec_${'a'.repeat(32)}` };
  const node = await release.serve(stores, { webhook });
  await expect.poll(() => posted.length).toBeGreaterThan(0);
  expectUpcast(posted);
  expect(posted[0]).toMatchObject({ type: 'earmark.ThresholdCrossed', schemaversion: 3 });
  await node.close();
});
