import { readFileSync, statSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { expect, test } from 'vitest';
import { restore } from '#ledger/recovery/restore';
import { replay } from '#ledger/verify/verify';
import { cli } from '../support/cli.js';
import { api, fakeClock, testNode } from '../support/node.js';
import { freshDatabase } from '../support/servers.js';
import { spent } from '../usage/events.js';
import {
  bytes,
  close,
  exported,
  ledgerRow,
  openLedger,
  POLICY,
  spend,
  statements,
  storedEvents,
  tamper,
} from './books.js';

const ODD_ID = 'a "quoted", \\ id\u2028😀';
const metadata = { 'é\u2028"\\': ['😀', 1e21, { 2: null, 1: '\n' }] };

/** The writes of `closedJanuary`, and so of format-1.jsonl, by month. */
const JANUARY = [
  (node) => node.reserve('1.5', { operation_id: ODD_ID, metadata, subject: { team_id: 'search' } }),
  (node) => node.settle(ODD_ID, { usage: { cost: '1.5' } }),
  (node) => node.post('/v1/usage', spent('1', 0, { data: { tenant_id: 'globex', usage: { cost: '0.000000000001' } } })),
  (node) => node.post('/v1/halts', { halt_id: 'h', match: { user_id: 'u' }, reason: 'a leak' }),
];
const FEBRUARY = [
  (node) => node.post('/v1/usage', spent('2', '2', { time: '2027-01-20T00:00:00Z' })),
  (node) => node.reserve(4, { operation_id: 'open' }),
];

async function closedJanuary() {
  const clock = fakeClock('2027-01-15T12:00:00Z');
  const node = await testNode({ clock, policy: POLICY, role: 'api' });
  for (const write of JANUARY) expect((await write(node)).status).toBeLessThan(300);
  clock.set('2027-02-03T00:00:00Z');
  await close(node, '2027-01');
  for (const write of FEBRUARY) expect((await write(node)).status).toBeLessThan(300);
  return node;
}

test('an export restores to the same events, balances, keys and statements', async () => {
  const node = await closedJanuary();
  const service = await node.withKey({ role: 'service', tenant_id: 'acme' });
  const earmark = cli(node);
  await earmark.json('export', '--output', 'events.jsonl');
  const file = join(earmark.folder, 'events.jsonl');
  expect(statSync(file).mode & 0o777).toBe(0o600);

  const databaseUrl = await freshDatabase();
  const before = await ledgerRow(node.settings.databaseUrl);
  const restored = await cli(node, { EARMARK_DATABASE_URL: databaseUrl }).json('restore', file);
  expect(restored).toMatchObject({ ledger_id: before.id, lost_position: null, findings: [], keys_to_replace: [] });
  expect(restored.epoch).toBeGreaterThan(before.epoch);
  expect(await storedEvents(databaseUrl)).toEqual(await storedEvents(node.settings.databaseUrl));

  const shown = (one) => Promise.all([statements(one, '2027-01'), statements(one, '2027-02'), one.balances()]);
  const original = await shown(node);
  const twin = await node.another({ databaseUrl });
  expect(await shown(twin)).toEqual(original);
  expect((await api(twin.url, service.key).settle('open', { usage: { cost: 1 } })).status).toBe(200);
  expect(await twin.balance('all')).toMatchObject({ used: '4.5', held: '0' });

  await tamper(databaseUrl, "update earmark.events set time = time + '1 ms' where position = 1");
  const { code, stdout } = await cli(twin)('verify');
  expect([code, stdout]).toEqual([1, expect.stringContaining('altered since 2027-01 was closed')]);
});

test('a damaged export is refused with its cause, and leaves the database empty', async () => {
  const text = await exported(await closedJanuary());
  const lines = text.trimEnd().split('\n');
  const databaseUrl = await freshDatabase();
  const ledger = await openLedger({ databaseUrl });
  const damaged = [
    ['', 'does not begin with the header'],
    [lines.slice(1).join('\n'), 'does not begin with the header'],
    [lines.slice(0, -1).join('\n'), 'is cut'],
    [text.slice(0, -200), 'cut or damaged'],
    [lines.toSpliced(3, 1).join('\n'), 'Line 4 has position 4, not 3'],
    [text.replace('"cost":"1.5"', '"cost":"0.5"'), 'was changed'],
    [text + text, 'after the end'],
    [text.replace('"format_version":1', '"format_version":2'), 'Upgrade'],
    [text.replace('"schema_version":1', '"schema_version":99'), 'Upgrade'],
    [text.replace('"after":0', '"after":2'), 'only the events after position 2'],
  ];
  for (const [file, cause] of damaged) await expect(restore(ledger, bytes(file))).rejects.toThrow(cause);
  expect(await storedEvents(databaseUrl)).toEqual([]);

  const resaved = `\ufeff${lines.join('\r\n')}\r\n\r\n`;
  expect(await restore(ledger, bytes(resaved), { asCopy: true })).toMatchObject({ position: lines.length - 2 });
  await expect(restore(ledger, bytes(text))).rejects.toThrow('a ledger in use');
});

test('a restore replaces what a first start wrote, under a running node, and admits nothing until it is replayed', async () => {
  const node = await closedJanuary();
  const fresh = await testNode({ clock: node.settings.clock });
  const ledger = await openLedger(fresh.settings);
  await restore(ledger, bytes(await exported(node)), { asCopy: true });
  expect((await fresh.reserve(1)).body.reason_code).toBe('budget_unverifiable');
  expect((await replay(ledger)).findings).toEqual([]);
  expect((await fresh.reserve(93)).body).toMatchObject({ reason_code: 'budget_exhausted', remaining: '92.5' });
  await spend(fresh, '1');
  await spend(await node.another(), '1');
});

test('only an admin key exports key hashes, and the digests hold without them', async () => {
  const node = await closedJanuary();
  const finance = await node.withKey({ role: 'finance' });
  expect((await finance.get('/v1/exports/events', { key_hashes: true })).status).toBe(403);
  expect((await (await node.withKey({ role: 'reader' })).get('/v1/exports/events')).status).toBe(403);
  const { stdout, stderr } = await cli(finance)('export', 'events');
  expect(stderr).toContain('no key will work');
  expect([...node.ledger.log.control.keys.keys()].filter((hash) => stdout.includes(hash))).toEqual([]);

  const databaseUrl = await freshDatabase();
  const ledger = await openLedger({ databaseUrl });
  await restore(ledger, bytes(stdout), { asCopy: true });
  expect((await replay(ledger)).findings).toEqual([]);
  const twin = await node.another({ databaseUrl, adminKey: (hasOne) => (hasOne ? undefined : 'emk_new') });
  expect((await twin.get('/v1/me')).status).toBe(401);
  expect(await statements(api(twin.url, 'emk_new'), '2027-01')).toEqual(await statements(node, '2027-01'));
});

// Never write this file again: it stands for the exports that users have kept.
test('an export of format 1 still restores, with the statements that it was closed with, and knows its repeats', async () => {
  const databaseUrl = await freshDatabase();
  const ledger = await openLedger({ databaseUrl });
  await restore(ledger, bytes(readFileSync(resolve(import.meta.dirname, 'format-1.jsonl'))), { asCopy: true });
  expect((await replay(ledger)).findings).toEqual([]);
  const node = await testNode({ databaseUrl, clock: fakeClock('2027-02-03T00:00:00Z'), role: 'api' });
  expect(await statements(node, '2027-01')).toMatchObject({ status: 'closed', cost: '1.500000000001' });
  expect((await statements(node, '2027-02')).statements).toMatchObject([{ corrections_cost: '2' }]);
  expect(await node.balance('all')).toMatchObject({ used: '3.5', held: '4' });

  const events = await node.events();
  const [reserveSettled, ...others] = [...JANUARY, ...FEBRUARY];
  // With other content it would be a conflict.
  expect((await reserveSettled(node)).body.reason_code).toBe('operation_ended');
  for (const write of others)
    expect((await write(node)).headers.get('idempotent-replayed'), String(write)).toBe('true');
  expect((await node.reserve(5, { operation_id: 'open' })).body.reason_code).toBe('conflict');
  expect(await node.events()).toEqual(events);
});
