import { expect, test, vi } from 'vitest';
import { verify } from '#ledger/verify/verify';
import { TotalsSnapshot } from '#postgres/totals-snapshot';
import { api, fakeClock } from '../support/node.js';
import { atOnce } from '../support/scene.js';
import { released } from './fixtures.js';

// The ledgers are those of make-edition-1.mjs.
const release = released('v1');
const serve = (stores, settings = {}) => release.serve(stores, { clock: fakeClock(), ...settings });
const tenant = (node, tenant_id) => api(node.url, node.key, { tenant_id });
const findings = async (ledger) => (await verify(ledger)).findings;

async function expectNewDefaults(node) {
  expect(await tenant(node, 'loud').balance('default-daily-spend')).toMatchObject({ used: '150000' });
  expect((await tenant(node, 'loud').reserve(1)).body.rule_id).toBe('default-daily-spend');
  expect(await node.balance('default-daily-spend')).toMatchObject({ used: '30', held: '5' });
  expect(await node.balance('default-concurrency')).toMatchObject({ held: '1', limit: '100007' });
  expect((await node.reserve(1)).status).toBe(201);
  expect(await findings(node.ledger)).toEqual([]);
}

test('a ledger on the defaults gets the new ones from its log, once, when several nodes start together', async () => {
  const stores = await release.loadedStores('on-defaults.sql');
  const before = await release.open(stores);
  expect(await findings(before)).toEqual([]);
  const document = before.policies.read();
  const nodes = await atOnce(3, () => serve(stores, { role: 'api' }));
  await expect.poll(() => nodes.some(({ ledger }) => ledger.policies.needsUpgrade)).toBe(false);
  await expectNewDefaults(nodes[1]);
  expect((await nodes[2].get('/v1/policy')).body).toEqual(document);
  const changes = await nodes[0].events({ type: 'PolicyChanged' });
  expect(changes.filter(({ data }) => data.edition)).toHaveLength(1);
  await Promise.all(nodes.map((node) => node.close()));
});

test('an upgrade that stops after the history is added enforces nothing, and the next counts nothing twice', async () => {
  const stores = await release.loadedStores('on-defaults.sql');
  const ledger = await release.open(stores);
  const { correct } = TotalsSnapshot.prototype;
  const stop = vi.spyOn(TotalsSnapshot.prototype, 'correct').mockImplementation(async function (drifts) {
    await correct.call(this, drifts);
    throw new Error('stopped');
  });
  await expect(ledger.policies.upgrade()).rejects.toThrow('stopped');
  stop.mockRestore();
  expect(ledger.policies.needsUpgrade).toBe(true);
  expect(await findings(ledger)).toEqual([]);
  const node = await serve(stores, { role: 'api' });
  await expect.poll(() => node.ledger.policies.needsUpgrade).toBe(false);
  await expectNewDefaults(node);
  await node.close();
});

test('a platform section stays, with its grants and what was given back, and each tenant is known to hold its part', async () => {
  const node = await serve(await release.loadedStores('shared-rules.sql'));
  await expect.poll(() => node.ledger.policies.needsUpgrade).toBe(false);
  expect(await tenant(node, 'b').balances()).toMatchObject([
    { rule_id: 'disks', used: '75' },
    { rule_id: 'bedrock', used: '30', limit: '107' },
  ]);
  const grant = { grant_id: 'g', tenant_id: 'a', rule_id: 'bedrock', amount: 7, reason: 'launch' };
  expect((await node.post('/v1/grants', grant)).headers.get('idempotent-replayed')).toBe('true');
  for (const giver of [tenant(node, 'b'), tenant(node, 'c')]) {
    await giver.reserve({}, { operation_id: 'delete' });
    await giver.settle('delete', { usage: { disks: -1000 } });
  }
  expect((await node.balance('disks')).used).toBe('35');
  const mend = { adjustment_id: 'mend', tenant_id: 'c', usage: { disks: 25 }, moves_budgets: true, reason: 'not held' };
  expect((await node.post('/v1/adjustments', mend)).status).toBe(201);
  expect((await node.balance('disks')).used).toBe('60');
  expect(await findings(node.ledger)).toEqual([]);
  await node.close();
});

test('what was stored under several spellings is one provider, except in a month that was closed with them', async () => {
  const node = await serve(await release.loadedStores('on-defaults.sql'));
  const rows = async (path, query) => (await node.get(path, query)).body.rows;
  const providersIn = async (month) =>
    (await node.get(`/v1/months/${month}/statements`, { tenant_id: 'acme' })).body.statements[0].lines.map(
      ({ provider }) => provider,
    );
  await expect.poll(async () => (await node.get('/v1/readers')).body.readers.map(({ lag }) => lag)).toEqual([0, 0]);
  expect(await rows('/v1/spend', { group_by: 'provider', provider: 'amazon' })).toMatchObject([
    { provider: 'aws', cost: '66' },
  ]);
  expect(await rows('/v1/spend', { provider: 'Bedrock', tenant_id: 'acme', group_by: 'attempt' })).toMatchObject([
    { cost: '60' },
  ]);
  expect(await rows('/v1/refusals', { group_by: 'provider' })).toMatchObject([{ provider: 'aws', count: 2 }]);
  const bill = await node.post('/v1/reconciliations?provider=aws', 'date,model,cost\n2027-01-15,nova,36\n', {
    'content-type': 'text/csv',
  });
  expect(bill.body).toMatchObject({ differences: [] });

  const service = await node.withKey({ role: 'service', tenant_id: 'acme', pin: { provider: 'aws' } });
  expect((await service.settle('open', { usage: { cost: 1 } })).status).toBe(200);

  expect(await providersIn('2026-12')).toEqual(['Bedrock', 'aws', 'bedrock']);
  // One line is the settlement's, which names no model.
  expect(await providersIn('2027-01')).toEqual(['aws', 'aws']);
  node.settings.clock.set('2027-02-02T00:00:00Z');
  const close = await node.post('/v1/months/2027-01/close');
  expect(close.status, JSON.stringify(close.body)).toBeLessThan(300);
  expect(await providersIn('2027-01')).toEqual(['aws', 'aws']);
  expect(await findings(node.ledger)).toEqual([]);
  await node.close();
});

test('of the admin keys that the release was started with, only the one that is given now works', async () => {
  const node = await serve(await release.loadedStores('shared-rules.sql'), { role: 'api' });
  expect((await node.get('/v1/me')).status).toBe(200);
  expect((await api(node.url, 'emk_an-earlier-admin-key').get('/v1/me')).status).toBe(401);
  await node.close();
});
