import * as fc from 'fast-check';
import { DateTime } from 'luxon';
import { expect, test } from 'vitest';
import { following } from '#ledger/projections/log-reader';
import { rollupReader } from '#ledger/projections/rollups';
import { querySpend } from '#ledger/spend/spend';
import { booksNode } from './books.js';

const VALUES = {
  tenant_id: ['acme', 'other'],
  model: ['m1', 'm2'],
  user_id: ['u1', 'u2', 'u3'],
  team_id: ['a', undefined],
  task_id: Array.from({ length: 300 }, (_, n) => `t${n}`),
};
const label = fc.constantFrom(...Object.keys(VALUES));
const labels = fc.record(
  Object.fromEntries(Object.entries(VALUES).map(([name, values]) => [name, fc.constantFrom(...values)])),
);

/** Around the ends of months, and a change of clocks in New York and another of half an hour on Lord Howe Island. */
const instant = fc
  .tuple(
    fc.constantFrom('2026-10-01', '2026-10-04', '2026-11-01', '2027-01-01'),
    fc.integer({ min: -100, max: 100 }),
    fc.constantFrom(-1, 0, 1, 400_000),
  )
  .map(([day, quarters, ms]) => Date.parse(day) + quarters * 900_000 + ms);
const maybe = (arbitrary) => fc.option(arbitrary, { nil: undefined, freq: 2 });

test('any query gives what adding up the usage one by one gives, wherever the rollups stand', async () => {
  const node = await booksNode({ role: 'api' });
  const { database } = node.ledger;
  const usages = await fc.sample(fc.record({ at: instant, labels, cost: fc.nat(1000) }), { seed: 1, numRuns: 1200 });
  const written = await Promise.all(
    usages.map(async ({ at, cost, labels: { tenant_id: tenant, model, team_id, ...subject } }, index) => {
      const body = { at, tenant, subject: { ...subject, ...(team_id && { team_id }) }, dimensions: { model } };
      return { ...usages[index], ...(await node.use({ cost: String(cost), searches: 1 }, body)) };
    }),
  );
  const head = Math.max(...written.map(({ position }) => position));

  const expected = ({ fromMs = 0, toMs = Infinity, position = head, filters, groupBy, interval, timezone }) => {
    const sums = groupBy.length === 0 && !interval ? { '[]': [0, 0] } : {};
    for (const { at, labels: own, cost, position: its } of written) {
      if (at < fromMs || at >= toMs || its > position) continue;
      if (!Object.entries(filters).every(([name, values]) => values.includes(own[name]))) continue;
      const local = DateTime.fromMillis(at, { zone: timezone });
      const period =
        interval === 'hour' ? at - (local.minute * 60_000 + (at % 60_000)) : +local.startOf(interval ?? 'day');
      const key = JSON.stringify([...(interval ? [new Date(period)] : []), ...groupBy.map((name) => own[name])]);
      sums[key] = [(sums[key]?.[0] ?? 0) + cost, (sums[key]?.[1] ?? 0) + 1];
    }
    return sums;
  };
  const queries = fc
    .record({
      fromMs: maybe(instant),
      toMs: maybe(instant),
      position: maybe(fc.integer({ min: 0, max: head })),
      groupBy: fc.uniqueArray(label, { maxLength: 2 }),
      filters: fc
        .tuple(fc.uniqueArray(label, { maxLength: 1 }), fc.array(labels, { minLength: 1, maxLength: 2 }))
        .map(([names, some]) =>
          Object.fromEntries(names.map((name) => [name, some.map((each) => each[name] ?? 'none')])),
        ),
      interval: maybe(fc.constantFrom('hour', 'day', 'week', 'month')),
      timezone: fc.constantFrom('UTC', 'America/New_York', 'Asia/Kolkata', 'Pacific/Chatham', 'Australia/Lord_Howe'),
    })
    .filter(({ interval, timezone }) => interval !== 'hour' || timezone !== 'Australia/Lord_Howe');

  const job = following(node.ledger, { ...rollupReader(database), maxStep: 210 });
  for (const seed of [1, 2, 3]) {
    for (let step = 0; step < 2; step++) await job.run(new AbortController().signal);
    const agrees = fc.asyncProperty(queries, async (query) => {
      const { rows } = await querySpend(database, query);
      const keyOf = (row) =>
        JSON.stringify([...(query.interval ? [row.period] : []), ...query.groupBy.map((name) => row[name])]);
      expect(Object.fromEntries(rows.map((row) => [keyOf(row), [Number(row.cost), row.searches ?? 0]]))).toEqual(
        expected(query),
      );
    });
    await fc.assert(agrees, { seed, numRuns: 50 });
  }
});

test('more groups than memory holds are still summed whole', async () => {
  const node = await booksNode({ role: 'api' });
  await node.sql(`insert into earmark.events
    select (select earmark.head()) + n, now(), 1, 1, 'UsageRecorded', 'acme', n, format(
      '{"attributes":{"task_id":"t%s"},"used_at_ms":0,"outcome":"complete","usage":{"cost":"1"},"lines":[{}]}', n % 12000)::json
    from generate_series(1, 12001) n`);
  const { rows } = await node.spend({ group_by: 'task_id', top: 2 });
  expect(rows).toMatchObject([{ task_id: 't1', cost: '2' }, { cost: '1' }]);
});
