import { expect, test } from 'vitest';
import { eventData } from '#contracts/events';
import { attest } from '#finance/corrections/attest';
import { readAttestedSpend } from '#finance/corrections/attested-spend';
import { recover } from '#ledger/recovery/recover';
import { restore } from '#ledger/recovery/restore';
import { readRelayed } from '#kafka/event-records';
import { Kafka } from '#kafka/kafka';
import { replay, verify } from '#ledger/verify/verify';
import { atEndOfFile } from '../support/cleanup.js';
import { acme, fakeClock, published, testNode } from '../support/node.js';
import { freshDatabase, ownKafka } from '../support/servers.js';
import {
  backUp,
  bytes,
  close,
  exported,
  ledgerRow,
  openLedger,
  POLICY,
  relayed,
  spend,
  statements,
  storedEvents,
  use,
} from './books.js';

const NO_REDIS = 'redis://127.0.0.1:1';

const STATEMENT = { author: 'on-call', evidence: 'usage report' };

/** $10 is in the backup, and $80 more is spent after it. */
async function spentPastBackup(settings = {}) {
  const node = await testNode({ policy: POLICY, role: 'api', ...settings });
  await spend(node, '10');
  const restoreBackup = await backUp(node.settings.databaseUrl);
  await spend(node, '30');
  const early = await exported(node);
  await spend(node, '50');
  await published(node);
  const url = node.settings.databaseUrl;
  return { node, url, restoreBackup, early, events: await storedEvents(url) };
}

async function broker() {
  const { brokers } = await ownKafka();
  const kafka = new Kafka({ brokers });
  atEndOfFile(() => kafka.close());
  return { brokers, kafka };
}

const refusal = async (node, cost = 1) => (await node.reserve(cost)).body.reason_code;

async function expectRemaining(node, remaining) {
  expect((await node.reserve(remaining + 1)).body).toMatchObject({
    reason_code: 'budget_exhausted',
    remaining: String(remaining),
  });
}

async function replayed(ledger, repairing) {
  const repair = await repairing;
  await replay(ledger);
  return repair;
}

test('a running node distrusts a restored database, and goes on once all the events are back', async () => {
  const { node, url, restoreBackup, early, events } = await spentPastBackup();
  const whole = await exported(node, '?after=2');
  await restoreBackup();
  expect(await refusal(node)).toBe('budget_unverifiable');
  expect((await node.post('/v1/keys', { role: 'reader' })).status).toBe(503);
  expect((await node.get('/readyz')).status).toBe(503);
  expect(await ledgerRow(url)).toMatchObject({ epoch: 1, lost_position: events.length });

  const ledger = await openLedger(node.settings);
  const other = await testNode({ role: 'api' });
  await expect(recover(ledger, { input: bytes(await exported(other)) })).rejects.toThrow('is of ledger');
  await expect(recover(ledger, { input: bytes(whole.slice(0, -100)) })).rejects.toThrow('cut');
  await expect(recover(ledger, {})).rejects.toThrow('nothing to recover from');
  expect(await replayed(ledger, recover(ledger, { input: bytes(early) }))).toMatchObject({
    events_added: 3,
    lost_position: events.length,
  });
  expect(await refusal(node)).toBe('budget_unverifiable');

  expect(await replayed(ledger, recover(ledger, { input: bytes(whole) }))).toMatchObject({
    events_added: 3,
    lost_position: null,
  });
  expect(await storedEvents(url)).toEqual(events);
  await expectRemaining(node, 10);
  const { epoch } = await ledgerRow(url);
  expect(await recover(ledger, { input: bytes(whole) })).toMatchObject({ events_added: 0, lost_position: null });
  expect(await ledgerRow(url)).toMatchObject({ epoch });
  await spend(node, '10');
  expect((await verify(ledger)).findings).toEqual([]);
});

test('an idle node learns from Redis how far another had got', async () => {
  const node = await testNode({ policy: POLICY, role: 'api' });
  const idle = await node.another();
  await spend(idle, '10');
  const restoreBackup = await backUp(node.settings.databaseUrl);
  await spend(node, '80');
  await node.close();
  await restoreBackup();
  expect(await refusal(idle)).toBe('budget_unverifiable');
});

test('a restarted node marks the ledger from Redis alone, and the mark outlives Redis', async () => {
  const { node, url, restoreBackup, events } = await spentPastBackup();
  await node.close();
  await restoreBackup();
  await (await node.another()).close();
  expect(await ledgerRow(url)).toMatchObject({ lost_position: events.length });
  expect(await refusal(await node.another({ redisUrl: NO_REDIS }))).toBe('budget_unverifiable');

  const beside = await node.another({ databaseUrl: await freshDatabase(), policy: POLICY });
  await expectRemaining(beside, 100);
});

test('restoring an old export, or recovering without a high-water mark, hides no loss behind the new epoch', async () => {
  const { node, url, restoreBackup, early, events } = await spentPastBackup();
  const elsewhere = await openLedger({ databaseUrl: await freshDatabase() });
  expect(await restore(elsewhere, bytes(early))).toMatchObject({ lost_position: events.length });

  await restoreBackup();
  const deaf = await openLedger({ databaseUrl: url, redisUrl: NO_REDIS });
  expect(await replayed(deaf, recover(deaf, { input: bytes(early) }))).toMatchObject({
    lost_position: null,
    unheard: ['Redis'],
  });
  expect(await refusal(node)).toBe('budget_unverifiable');
  expect(await ledgerRow(url)).toMatchObject({ lost_position: events.length });
});

test('a write that an untrusted restore refuses leaves Redis knowing how far the log had got', async () => {
  const { node, early, events } = await spentPastBackup();
  await node.close();
  const databaseUrl = await freshDatabase();
  await restore(await openLedger({ databaseUrl }), bytes(early));
  const twin = await node.another({ databaseUrl });
  expect(await refusal(twin)).toBe('budget_unverifiable');
  await twin.close();

  const second = await openLedger({ databaseUrl: await freshDatabase() });
  expect(await restore(second, bytes(early))).toMatchObject({ lost_position: events.length });
});

test('a history that was given up is not trusted over what has been written since', async () => {
  const { node, url, restoreBackup } = await spentPastBackup();
  const givenUp = await exported(node);
  await restoreBackup();
  const ledger = await openLedger(node.settings);
  await replayed(ledger, attest(ledger, { ...STATEMENT, spend: [{ tenant_id: 'acme', usage: { cost: 80 } }] }));
  await use(node, '10');
  const [latest, events] = [await exported(node), await storedEvents(url)];

  const elsewhere = await openLedger({ databaseUrl: await freshDatabase() });
  await expect(restore(elsewhere, bytes(givenUp))).rejects.toThrow('another history');
  await restoreBackup();
  await expect(recover(ledger, { input: bytes(givenUp) })).rejects.toThrow('another history');
  expect(await recover(ledger, { input: bytes(latest) })).toMatchObject({ lost_position: null });
  expect(await storedEvents(url)).toEqual(events);
});

test('an attestation books the missing spend once, and the history that it gave up cannot come back', async () => {
  const { node, restoreBackup, early, events } = await spentPastBackup();
  await restoreBackup();
  const ledger = await openLedger(node.settings);
  const file =
    'Missing spend\n\nTenant;Team ID;Model;Cost;Input tokens\nacme;search;gpt-5;60,50;1200\nacme;;;19,50;\nTotal;;;;\n';
  const attestation = { ...STATEMENT, spend: await readAttestedSpend(bytes(file)) };
  const negative = { ...STATEMENT, spend: [{ tenant_id: 'acme', usage: { cost: '-1' } }] };
  await expect(attest(ledger, negative)).rejects.toThrow('cost');
  expect(await replayed(ledger, attest(ledger, attestation))).toMatchObject({ events_added: 3 });
  expect(await attest(ledger, attestation)).toMatchObject({ events_added: 0 });
  expect((await node.events()).slice(-3)).toMatchObject([
    { type: 'Attested', data: { ...STATEMENT, cost: '80', lost_position: events.length } },
    {
      type: 'Adjusted',
      data: { attributes: { team_id: 'search', provider: 'openai' }, usage: { cost: '60.5', input_tokens: 1200 } },
    },
    { type: 'Adjusted', data: { usage: { cost: '19.5' } } },
  ]);
  await expectRemaining(node, 10);
  await expectRemaining(await node.another(), 10);
  expect(await recover(ledger, { input: bytes(early) })).toMatchObject({ events_added: 0, lost_position: null });

  const later = await exported(node);
  await restoreBackup();
  await recover(ledger, { input: bytes(early) });
  await expect(recover(ledger, { input: bytes(later) })).rejects.toThrow('another history');
});

test('Kafka holds a high-water mark and the events, also after positions were used again', async () => {
  const { brokers, kafka } = await broker();
  const { node, url, restoreBackup, events } = await spentPastBackup({ role: undefined, kafka: { brokers } });
  await relayed(node);
  await restoreBackup();
  const ledger = await openLedger({ databaseUrl: url, redisUrl: NO_REDIS });
  expect(await replayed(ledger, recover(ledger, { kafka }))).toMatchObject({ events_added: 6, lost_position: null });
  expect(await storedEvents(url)).toEqual(events);
  await expectRemaining(node, 10);
  await relayed(node);

  await restoreBackup();
  await replayed(ledger, attest(ledger, { ...STATEMENT, spend: [{ tenant_id: 'acme', usage: { cost: 70 } }] }, kafka));
  const key = await node.withKey({ role: 'service' });
  await relayed(node);
  const attested = await storedEvents(url);
  expect(attested.length).toBeLessThan(events.length);
  const ids = new Set();
  for await (const page of readRelayed(kafka, ledger.log.id))
    for (const { row } of page) ids.add(`${row.position} ${row.timeMs}`);
  expect(ids.size).toBe(events.length + 3);
  expect((await node.get('/v1/spend', { from: '2020-01-01T00:00:00Z' })).body.rows).toMatchObject([{ cost: '80' }]);

  await node.close();
  await restoreBackup();
  const alone = await node.another({ redisUrl: NO_REDIS, role: 'api' });
  await expect.poll(async () => (await ledgerRow(url)).lost_position).toBe(attested.length);
  const again = await openLedger({ databaseUrl: url });
  expect(await replayed(again, recover(again, { kafka }))).toMatchObject({ events_added: 3, lost_position: null });
  expect((await storedEvents(url)).slice(0, -1)).toEqual(attested.slice(0, -1));
  expect(await alone.balance('all')).toMatchObject({ used: '80' });
  expect((await alone.call('GET', '/v1/me', undefined, { authorization: `Bearer ${key.key}` })).status).toBe(401);
});

test('every kind of event comes back from Kafka as it was, so a close still verifies', async () => {
  const { brokers, kafka } = await broker();
  const clock = fakeClock('2027-01-15T12:00:00Z');
  const node = await testNode({ clock, kafka: { brokers } });
  const url = node.settings.databaseUrl;
  const restoreBackup = await backUp(url);
  const thresholds = [{ at: 0.01, action: 'warn' }];
  const disks = { id: 'disks', kind: 'quota', resource: 'disks', limit: 1, window: 'capacity' };
  await node.setPolicy(acme([{ id: 'all', kind: 'budget', limit: 100, window: 'lifetime', thresholds }, disks]));
  const { key_id: keyId } = (await node.post('/v1/keys', { role: 'reader' })).body;
  await node.call('DELETE', `/v1/keys/${keyId}`);
  const grant = { grant_id: 'g', tenant_id: 'acme', rule_id: 'all', amount: '1', reason: 'trial' };
  await node.post('/v1/grants', { ...grant, expires_at: '2027-01-15T12:05:00Z' });
  await node.post('/v1/halts', { halt_id: 'h', match: { user_id: 'u' }, reason: 'leak' });
  await node.call('DELETE', '/v1/halts/h');
  await node.reserve(20, { operation_id: 'job', envelope: true, metadata: { é: [1e21, null] } });
  await node.reserve({ input_tokens: 1000 }, { operation_id: 'call', parent: 'job', dimensions: { model: 'gpt-5' } });
  await node.charge('call', { attempt_id: '1', outcome: 'failed' });
  await node.attempt('call', { attempt_id: '2' });
  await node.extend('call', { ttl_ms: 900_000 });
  await node.settle('call', { usage: { input_tokens: 900, output_tokens: 10, disks: -1 } });
  await node.release('job');
  await use(node, '2');
  await node.post('/v1/adjustments', {
    adjustment_id: 'a',
    tenant_id: 'acme',
    usage: { cost: '-1' },
    reason: 'refund',
  });
  await node.reserve(3);
  const models = [{ id: 'gpt-9', match: { equals: 'gpt-9' }, prices: { input_mtok: 7 } }];
  await node.post('/v1/prices', { source: 'a test', providers: [{ id: 'openai', name: 'OpenAI', models }] });
  clock.set('2027-02-01T00:00:00Z');
  const missingTypes = async () => {
    await close(node, '2027-01');
    const types = (await node.events()).map(({ type }) => type);
    return Object.keys(eventData).filter((type) => !types.includes(type));
  };
  await expect.poll(missingTypes).toEqual(['Attested']);
  await relayed(node);
  const sealed = await statements(node, '2027-01');
  const keyless = async () => (await exported(node, '?key_hashes=false')).split('\n').slice(1);
  const before = await keyless();

  await restoreBackup();
  const ledger = await openLedger(node.settings);
  expect(await replayed(ledger, recover(ledger, { kafka }))).toMatchObject({ lost_position: null });
  expect(await keyless()).toEqual(before);
  expect(await statements(node, '2027-01')).toEqual(sealed);
  expect((await verify(ledger)).findings).toEqual([]);
});
