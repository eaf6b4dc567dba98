import { expect, test } from 'vitest';
import { replay, verify } from '#ledger/verify/verify';
import { acme, fakeClock, published } from '../support/node.js';
import { booksNode } from './books.js';

const daily = { id: 'daily', kind: 'budget', limit: 10, window: 'day' };
const perUser = {
  id: 'per-user',
  kind: 'quota',
  resource: 'requests',
  limit: 1e6,
  window: 'month',
  per: ['user_id'],
  when_absent: 'skip',
};

const copiesOf = async ({ ledger }) => {
  await published({ ledger });
  const all = [];
  for await (const page of ledger.counters.copies()) all.push(...page);
  return all;
};

test('usage stays in the day that admitted it, live and after everything is deleted and replayed', async () => {
  const node = await booksNode({ rules: [daily], role: 'api', clock: fakeClock('2027-01-15T23:59:59Z') });
  await node.reserve('3', { operation_id: 'late' });
  node.clock.set('2027-01-16T00:00:01Z');
  await node.reserve('2', { settle: true });
  node.clock.set('2027-01-16T00:00:05Z');
  await node.settle('late', { usage: { cost: '3' } });
  const books = async () => [
    (await node.spend({ interval: 'day' })).rows.map(({ cost }) => cost),
    (await node.balance('daily')).used,
  ];
  expect(await books()).toEqual([['3', '2'], '2']);
  await node.sql(
    'truncate earmark.totals, earmark.rollups, earmark.spend_blocks, earmark.open_reservations, earmark.readers',
  );
  expect(await replay(node.ledger)).toMatchObject({ clean: true, counts: { totals: 3 } });
  expect(await books()).toEqual([['3', '2'], '2']);
  expect(await node.sql('select day::text, cost from earmark.spend_by_day order by day')).toEqual([
    { day: '2027-01-15', cost: '3' },
    { day: '2027-01-16', cost: '2' },
  ]);
  expect(await replay(node.ledger)).toMatchObject({ clean: true, mended: [] });
});

test('with totals emptied and no copies, nothing is admitted; verify says why and replay mends it', async () => {
  const node = await booksNode({ rules: [daily] });
  await node.reserve('9', { settle: true });
  await node.sql('delete from earmark.totals');
  const levels = (await copiesOf(node)).map(({ counter }) => [counter, 0n]);
  await node.ledger.counters.publish({
    nowMs: node.clock(),
    position: 0,
    totals: levels.map(([name, used]) => [name, { used, held: 0n }]),
    forced: true,
  });
  expect((await node.reserve('1')).body.reason_code).toBe('budget_unverifiable');
  expect((await verify(node.ledger)).findings).toMatchObject([
    { check: 'totals', message: expect.stringContaining('incomplete') },
    {
      rule_id: 'daily',
      scope: { tenant_id: 'acme' },
      window_start: '2027-01-15T00:00:00.000Z',
      stored: { used: '0' },
      expected: { used: '9' },
    },
  ]);
  expect((await replay(node.ledger)).clean).toBe(true);
  expect((await verify(node.ledger)).clean).toBe(true);
  expect([(await node.reserve('2')).status, (await node.reserve('1')).status]).toEqual([402, 201]);
});

test('with totals emptied and a grant due, endings are still taken', async () => {
  const node = await booksNode({ rules: [daily], role: 'api' });
  await node.reserve('1', { operation_id: 'a' });
  const grant = { grant_id: 'g', tenant_id: 'acme', rule_id: 'daily', amount: '1', reason: 'test' };
  await node.post('/v1/grants', { ...grant, expires_at: '2027-01-15T12:00:05Z' });
  await node.sql('delete from earmark.totals');
  node.clock.advance(6000);
  expect((await node.reserve('1')).body.reason_code).toBe('budget_unverifiable');
  expect((await node.settle('a', { usage: { cost: '1' } })).status).toBe(200);
});

test('verify finds each edit to a projection, and replay undoes it', async () => {
  const node = await booksNode({ rules: [perUser], role: 'api' });
  await Promise.all(
    Array.from({ length: 300 }, (_, n) => node.use({ cost: '1', searches: 1 }, { subject: { user_id: `u${n % 7}` } })),
  );
  await node.reserve('1', { operation_id: 'open' });
  await replay(node.ledger);
  const edits = [
    ['totals', "update earmark.totals set held = 5 where counter like '%u3%'"],
    ['rollups', "update earmark.rollups set cost = cost + 1 where user_id = 'u1' and facet = 6"],
    ['rollups', 'update earmark.rollups set amount = 1 where amount is not null'],
    ['rollups', 'update earmark.rollups set last_ms = 1 where facet = 3'],
    ['rollups', "update earmark.spend_blocks set labels = '\\x00'"],
    ['rollups', "update earmark.rollups set cost = -cost, model = 'other' where facet = 2"],
    ['rollups', 'truncate earmark.rollups'],
    ['rollups', "update earmark.readers set position = 1e9 where name = 'spend'"],
    ['open_reservations', 'update earmark.open_reservations set expires_at_ms = 9e12'],
    ['open_reservations', "insert into earmark.open_reservations values (1, 'acme', 'never')"],
    ['open_reservations', 'delete from earmark.open_reservations'],
  ];
  for (const [check, edit] of edits) {
    await node.sql(edit);
    expect(Object.keys((await verify(node.ledger)).counts), edit).toEqual([check]);
    expect((await replay(node.ledger)).mended[0].check).toBe(check);
    expect((await verify(node.ledger)).findings, edit).toEqual([]);
  }
  await node.sql("delete from earmark.rollups where user_id = 'u1'");
  expect((await node.spend({ user_id: 'u1' })).rows).toMatchObject([{ cost: '43', searches: 43 }]);
});

test('a replay builds emptied rollups in its one pass, with labels that mean something in a row literal', async () => {
  const node = await booksNode({ role: 'api' });
  const names = ['a,b', '(")', '\\"\\', 'NULL', '""', '{$&}'];
  for (const name of names)
    await node.use({ cost: '1', searches: 2 }, { subject: { user_id: name }, dimensions: { model: name } });
  await replay(node.ledger);
  await node.sql('truncate earmark.rollups');
  const stages = [];
  const report = await replay(node.ledger, { progress: (position, head) => stages.push(head - position) });
  expect([report.clean, stages]).toEqual([true, [0]]);
  const stored = async (label, view) =>
    (await node.sql(`select ${label} as name from earmark.${view}`))
      .map(({ name }) => name)
      .toSorted((a, b) => (a < b ? -1 : 1));
  expect(await stored('user_id', 'spend_by_user_day')).toEqual(names.toSorted());
  expect(await stored('model', 'resources_by_day')).toEqual(names.toSorted());
  expect((await verify(node.ledger)).findings).toEqual([]);
});

test('a gap in the log and an untrusted ledger are findings that replay cannot mend', async () => {
  const node = await booksNode({ role: 'api' });
  const { position } = await node.use('1');
  await node.use('1');
  await node.sql(`alter table earmark.events disable trigger append_only;
    delete from earmark.events where position = ${position}; update earmark.ledger set lost_position = 99`);
  expect(await replay(node.ledger)).toMatchObject({
    clean: false,
    findings: [{ check: 'trust' }, { check: 'positions', from: position, to: position }],
  });
});

test('a copy that is behind is no drift; a wrong one is, and replay overwrites it', async () => {
  const node = await booksNode({ rules: [daily], role: 'api' });
  await node.use('1');
  const [old] = await copiesOf(node);
  await node.use('2');
  await published(node);
  const put = (position, level) =>
    node.ledger.counters.publish({
      nowMs: node.clock(),
      position,
      totals: [[old.counter, { used: level, held: 0n }]],
      forced: true,
    });
  await put(old.position, old.level);
  expect((await verify(node.ledger)).clean).toBe(true);
  await put(old.position, 7n * old.level);
  expect((await verify(node.ledger)).findings).toMatchObject([
    { check: 'redis', rule_id: 'daily', stored: '7', expected: '3' },
  ]);
  await replay(node.ledger);
  expect(await copiesOf(node)).toMatchObject([{ level: 3n * old.level }]);
});

test("a copy made while a rule's history was being added is no drift", async () => {
  const permits = { id: 'permits', kind: 'concurrency', limit: 5 };
  const node = await booksNode({ rules: [permits], role: 'api' });
  await node.reserve('1', { operation_id: 'ends-uncounted' });
  await node.setPolicy(acme([]));
  await node.release('ends-uncounted');
  await node.ledger.log.changeControl(() => [{ owner: 'acme', type: 'CountingStarted', data: { rules: [permits] } }]);
  await node.reserve('1');
  expect(await copiesOf(node)).toMatchObject([{ level: 2n }]);
  await node.setPolicy(acme([permits]));
  expect((await verify(node.ledger)).findings).toEqual([]);
});

test('under live traffic verify raises no alarm, and spend stays right through a rebuild', async () => {
  const node = await booksNode({ rules: [perUser, { ...daily, limit: 1e9 }] });
  let [running, settled] = [true, 0];
  const traffic = Array.from({ length: 4 }, async (_, caller) => {
    for (let n = 0; running; n++) {
      await node.reserve('2', { operation_id: `${caller}-${n}`, subject: { user_id: `u${n % 5}` } });
      await node.settle(`${caller}-${n}`, { usage: { cost: '1' } });
      settled++;
    }
  });
  const reading = (async () => {
    while (running) {
      const { rows, position } = await node.spend();
      const [{ count }] = await node.sql(
        "select count(*) from earmark.events where type = 'AttemptCharged' and position <= $1",
        [position],
      );
      expect(rows[0].cost).toBe(count);
    }
  })();
  try {
    for (let round = 0; round < 3; round++) {
      expect((await verify(node.ledger)).findings).toEqual([]);
      await node.sql('truncate earmark.rollups');
      // Without the log's lock, this and an append could each hold a row that the other needs.
      await node.sql("select earmark.lock_log(); update earmark.totals set used = used + 1 where counter <> ''");
      expect((await replay(node.ledger)).clean).toBe(true);
    }
  } finally {
    running = false;
    await Promise.all([...traffic, reading]);
  }
  expect((await verify(node.ledger)).findings).toEqual([]);
  expect((await node.balance('daily')).used).toBe(String(settled));
});
