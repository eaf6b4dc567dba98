import pg from 'pg';
import { expect, test, vi } from 'vitest';
import { replay } from '#ledger/verify/verify';
import { acme, testNode } from '../support/node.js';
import { atOnce, statuses } from '../support/scene.js';
import { query } from '../support/servers.js';
import { largestUsage } from './largest.js';

test('a page of large events is shorter than its limit, and says where to read on', async () => {
  const node = await testNode({ role: 'api', policy: acme([]) });
  const events = Array.from({ length: 200 }, (_, index) => largestUsage(index));
  expect((await node.post('/v1/usage?tenant_id=acme', events)).body.recorded).toBe(200);
  const read = async (after) => (await node.get('/v1/events', { type: 'UsageRecorded', limit: 10_000, after })).body;
  const first = await read(0);
  expect(Buffer.byteLength(JSON.stringify(first))).toBeLessThan(9.1 * 2 ** 20);
  expect(first).toMatchObject({ more: true, next: first.events.at(-1).position });
  const second = await read(first.next);
  expect(second.more).toBe(false);
  const ids = [...first.events, ...second.events].map(({ data }) => data.id);
  expect(ids.toSorted((a, b) => a - b)).toEqual(events.map(({ id }) => id));
  expect(await read(second.next)).toEqual({ events: [], next: second.next, more: false });
});

test("a tenant's events are found without searching the rest of the log", async () => {
  const node = await testNode({ role: 'api', policy: { tenants: { rare: { rules: [] }, idle: { rules: [] } } } });
  const fill = (count) =>
    query(
      node.settings.databaseUrl,
      `insert into earmark.events select p, now(), 1, 1, 'Extended', 'busy', p::text, '{"expires_at_ms":0}'
       from generate_series(earmark.head() + 1, earmark.head() + $1) p`,
      [count],
    );
  const positions = [];
  const spend = async () => positions.push((await node.reserve(1, { tenant_id: 'rare' })).body.position);
  for (const count of [9000, 30_000]) await fill(count).then(spend);
  const [rare, idle] = await Promise.all(
    ['rare', 'idle'].map((tenant_id) => node.withKey({ role: 'reader', tenant_id })),
  );
  const reserved = async () => (await rare.events({ type: 'Reserved' })).map(({ position }) => position);

  // Before the rollups have read the log, after, and with events beyond them.
  expect(await reserved()).toEqual(positions);
  await replay(node.ledger);
  expect(await reserved()).toEqual(positions);
  const queries = vi.spyOn(pg.Client.prototype, 'query');
  expect(await idle.events({ type: 'Reserved' })).toEqual([]);
  const searched = queries.mock.calls
    .filter(([{ text }]) => text.includes('string_agg'))
    .map(
      ([
        {
          values: [from, to],
        },
      ]) => to - from,
    );
  queries.mockRestore();
  // Its policy and its key are in the log.
  expect(searched).toEqual([1, 1]);
  expect(statuses(await atOnce(300, () => idle.get('/v1/events')))).toEqual({ 200: 300 });
  await fill(9000).then(spend);
  expect(await reserved()).toEqual(positions);

  await query(node.settings.databaseUrl, 'truncate earmark.tenant_ranges');
  expect(await reserved()).toEqual(positions);
});
