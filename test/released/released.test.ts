import { cpSync, readdirSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { Earmark } from '#client/earmark';
import { eventData } from '#contracts/events';
import { recover } from '#ledger/recovery/recover';
import { restore } from '#ledger/recovery/restore';
import { replay, verify } from '#ledger/verify/verify';
import { bytes, exported, spend, storedEvents } from '../archive/books.js';
import { all } from '../kafka/topics.js';
import { api } from '../support/node.js';
import { tempDir } from '../support/servers.js';
import { brokerWith, released, RELEASES } from './fixtures.js';

/** A later release may add fields. `position` says how far the log reached, which a new admin key changes. */
async function expectAnswers(node, answers) {
  for (const [path, { position: _, ...answer }] of Object.entries<any>(answers))
    expect((await node.call('GET', path)).body, path).toMatchObject(answer);
}

const eventLines = (exportText) => exportText.split('\n').slice(1);

test('the fixtures hold every type of event', () => {
  // A type that is added goes here, until a release has stored it.
  const unreleased = ['CapacityKept', 'PricesUpdated'];
  const stored = RELEASES.flatMap((name) => released(name).expected.events.map(({ type }) => type));
  expect(new Set([...stored, ...unreleased])).toEqual(new Set(Object.keys(eventData)));
});

describe.each(RELEASES)('what release %s stored', (name) => {
  const release = released(name);
  const { answers, answersAfterJournal, events, keys, reconciliations, repeats } = release.expected;

  async function expectSameBooks(node) {
    await expectAnswers(node, answers);
    expect((await node.events()).slice(0, events.length)).toMatchObject(events);
    expect((await verify(node.ledger)).findings).toEqual([]);
  }

  test('its database gives the same answers, and knows its keys, halts and repeats', async () => {
    const node = await release.serve(await release.loadedStores());
    await expectSameBooks(node);
    expect((await node.get('/v1/reconciliations')).body).toMatchObject(reconciliations);
    expect((await api(node.url, keys.service).get('/v1/me')).status).toBe(200);
    expect((await api(node.url, keys.revoked).get('/v1/me')).status).toBe(401);
    expect((await node.reserve(1, { subject: { user_id: 'halted' } })).body.reason_code).toBe('halted');
    for (const { path, body } of repeats)
      expect((await node.post(path, body)).headers.get('idempotent-replayed'), path).toBe('true');
    expect(eventLines(await exported(node, '?key_hashes=true'))).toEqual(eventLines(release.exportText));
    await node.close();
  });

  test('its open holds can be ended, and the ledger goes on', async () => {
    const node = await release.serve(await release.loadedStores());
    const level = () => node.balance('ever', { user_id: 'ada' });
    const before = await level();
    expect((await node.settle('open', { usage: { cost: 3 } })).status).toBe(200);
    expect((await node.settle('open-step', { usage: { cost: 1 } })).status).toBe(200);
    expect((await node.settle('open-job')).status).toBe(200);
    expect((await node.release('journal-settled')).status).toBe(200);
    await spend(node, '0.5', { subject: { user_id: 'ada' } });
    // The last hold, of $1, is left to expire.
    node.settings.clock.advance(2 * 3_600_000);
    await expect.poll(async () => (await level()).held).toBe('0');
    expect(Number((await level()).used) - Number(before.used)).toBeCloseTo(3 + 1 + 0.5 + 1, 12);
    expect((await verify(node.ledger)).findings).toEqual([]);
    await node.close();
  });

  test('its export restores', async () => {
    const stores = await release.emptyStores();
    const ledger = await release.open(stores);
    expect(await restore(ledger, bytes(release.exportText))).toMatchObject({ position: events.length });
    expect((await replay(ledger)).findings).toEqual([]);
    expect(await storedEvents(stores.databaseUrl)).toEqual(
      await storedEvents((await release.loadedStores()).databaseUrl),
    );
    const node = await release.serve(stores);
    await expectSameBooks(node);
    await node.close();
  });

  test('its Kafka records recover the whole log', async () => {
    const { kafka } = await brokerWith(release.records);
    const placed = ({ partition, value }) => `${partition} ${value}`;
    expect(new Set((await all(kafka.readAll('earmark.events'))).map(placed))).toEqual(
      new Set(release.records.map(placed)),
    );
    const stores = await release.lostStores();
    const ledger = await release.open(stores);
    expect(await recover(ledger, { kafka })).toMatchObject({ events_added: events.length, lost_position: null });
    expect((await replay(ledger)).findings).toEqual([]);
    const node = await release.serve(stores);
    await expectSameBooks(node);
    await node.close();
  });

  test("its client's journal is delivered", async () => {
    const node = await release.serve(await release.loadedStores());
    const journal = await tempDir();
    cpSync(release.journal, journal, { recursive: true });
    const errors = [];
    const client = new Earmark({ url: node.url, key: keys.service, journal, onError: (error) => errors.push(error) });
    expect(await client.close(30_000)).toBe(true);
    expect(errors).toEqual([]);
    expect(readdirSync(journal).filter((file) => file.endsWith('.jsonl'))).toEqual([]);
    expect(answersAfterJournal).not.toEqual(answers);
    await expectAnswers(node, answersAfterJournal);
    await node.close();
  });
});
