import { describe, expect, test, vi } from 'vitest';
import { as, budget, inTurn, rate, scene, statuses, tokens } from '../support/scene.js';

const { given, clock, first } = await scene();
const iso = (time) => new Date(time).toISOString();

describe('calendar windows', () => {
  test('usage belongs to the day on which it was admitted', async () => {
    const acme = await given([budget(10, { window: 'day' })], { at: '2027-03-01T23:59:59Z' });
    await acme.reserve(4, as('late'));
    clock.set('2027-03-02T00:00:01Z');
    await acme.reserve(2, { settle: true });
    clock.set('2027-03-02T00:00:05Z');
    await acme.settle('late', { usage: { cost: 3 } });
    // A rule that is added afterwards reads both days from the log.
    await acme.setRules([budget(10, { window: 'day' }), budget(10, { id: 'new', window: 'day', since: '2027-01-01' })]);
    expect(await acme.balances()).toMatchObject(Array(2).fill({ used: '2', held: '0' }));
    clock.set('2027-03-01T23:59:59Z');
    expect(await acme.balances()).toMatchObject(Array(2).fill({ used: '3', held: '0' }));
  });

  test.each([
    ['a month in UTC', { window: 'month' }, '2026-05-01T00:00Z', '2026-06-01T00:00Z'],
    ['a month in Tokyo', { window: 'month', timezone: 'Asia/Tokyo' }, '2026-06-30T15:00Z', '2026-07-31T15:00Z'],
    ['a day of 23 hours', { window: 'day', timezone: 'America/New_York' }, '2026-03-08T05:00Z', '2026-03-09T04:00Z'],
    ['a day of 25 hours', { window: 'day', timezone: 'America/New_York' }, '2026-11-01T04:00Z', '2026-11-02T05:00Z'],
    [
      'new rules in Vancouver',
      { window: 'month', timezone: 'America/Vancouver' },
      '2026-12-01T07:00Z',
      '2027-01-01T07:00Z',
    ],
    ['a week from Monday', { window: 'week' }, '2026-12-28T00:00Z', '2027-01-04T00:00Z'],
    ['an hour in Kathmandu', { window: 'hour', timezone: 'Asia/Kathmandu' }, '2027-01-01T00:15Z', '2027-01-01T01:15Z'],
    ['anchor day 31 in January', { window: 'month', anchor_day: 31 }, '2027-01-31T00:00Z', '2027-02-28T00:00Z'],
    ['anchor day 31 in February', { window: 'month', anchor_day: 31 }, '2027-02-28T00:00Z', '2027-03-31T00:00Z'],
    ['anchor day 31 in March', { window: 'month', anchor_day: 31 }, '2027-03-31T00:00Z', '2027-04-30T00:00Z'],
  ])('%s resets on the millisecond, with no worker', async (_, window, start, end) => {
    const acme = await given([budget(1, window)], { at: start });
    clock.advance(-1);
    await acme.reserve(1, { settle: true });
    clock.set(start);
    expect((await acme.reserve(1, { settle: true })).status).toBe(201);
    clock.set(end);
    clock.advance(-1);
    expect(await acme.reserve(1)).toMatchObject({ status: 402, body: { reset_at: iso(end), retry_after_ms: 1 } });
    clock.set(end);
    expect((await acme.reserve(1)).status).toBe(201);
  });

  test("a rule's zone comes before its tenant's", async () => {
    const rules = [budget(1, { window: 'day' }), budget(1, { id: 'utc', window: 'day', timezone: 'UTC' })];
    const acme = await given(rules, { part: { timezone: 'Asia/Tokyo' } });
    const resets = (await acme.balances()).map(({ reset_at }) => reset_at);
    expect(resets).toEqual([iso('2027-01-15T15:00Z'), iso('2027-01-16T00:00Z')]);
  });

  test('waiting is not suggested for more than the whole limit', async () => {
    const { body, headers } = await (await given([budget(1, { window: 'day' })])).reserve(2);
    expect([body.reason_code, body.retry_after_ms, headers.get('retry-after')]).toEqual([
      'budget_exhausted',
      undefined,
      null,
    ]);
  });
});

test.each([
  ['a token bucket', rate(10, { resource: 'units' }), 12_000],
  ['a token bucket with a burst', rate(70, { resource: 'units', burst: 10 }), 1715],
  ['a fixed window', rate(10, { resource: 'units', algorithm: 'fixed_window' }), 50_000],
  ['a sliding window', rate(10, { resource: 'units', algorithm: 'sliding_window' }), 65_000],
  ['a leaky bucket', rate(10, { resource: 'units', algorithm: 'leaky_bucket' }), 48_000],
  ['a rolling budget', budget(10, { resource: 'units', window: 'rolling 1m' }), 61_000],
])('retry_after_ms is the true wait for %s', async (_, rule, waitMs) => {
  const acme = await given([rule], { at: '2027-01-15T12:00:10Z' });
  await acme.reserve({ units: 8 });
  const { body } = await acme.reserve({ units: 4 });
  expect(body.retry_after_ms).toBe(waitMs);
  clock.advance(body.retry_after_ms - 1);
  expect((await acme.other.reserve({ units: 4 })).body.retry_after_ms).toBe(1);
  clock.advance(1);
  expect((await acme.reserve({ units: 4 })).status).toBe(201);
});

describe('rates', () => {
  test('a sliding window weighs the last window by what is left of it', async () => {
    const acme = await given([rate(100, { resource: 'units', algorithm: 'sliding_window' })]);
    await acme.reserve({ units: 50 });
    clock.advance(66_000);
    expect((await acme.reserve({ units: 10 })).body.remaining).toBe('45');
    expect((await acme.reserve({ units: 46 })).status).toBe(429);
    expect((await acme.reserve({ units: 45 })).status).toBe(201);
  });

  test('a bucket that rests holds no more than its burst, and a leaky one spaces requests evenly', async () => {
    const acme = await given([rate(60, { burst: 3 })]);
    await acme.reserve({});
    clock.advance(3_600_000);
    expect(statuses(await inTurn(5, () => acme.reserve({})))).toEqual({ 201: 3, 429: 2 });
    const even = await given([rate(60, { algorithm: 'leaky_bucket' })]);
    const answers = await inTurn(6, () => even.reserve({}).finally(() => clock.advance(500)));
    expect(answers.map(({ status }) => status)).toEqual([201, 429, 201, 429, 201, 429]);
  });

  test('more than the whole burst is too large; an overrun is recorded, and makes the next wait', async () => {
    const acme = await given([rate(1000, { resource: 'tokens' })]);
    expect(await acme.reserve(tokens(1200))).toMatchObject({ status: 422, body: { reason_code: 'too_large' } });
    await acme.reserve(tokens(800), as('a'));
    expect((await acme.settle('a', { usage: tokens(1200) })).body.charged).toEqual(tokens(1200));
    expect(await acme.balance('rate')).toMatchObject({ used: '1200', remaining: '0' });
    expect((await acme.reserve(tokens(100))).body).toMatchObject({ decision: 'DEFER', retry_after_ms: 18_000 });
  });

  test.each(['token_bucket', 'fixed_window', 'sliding_window'])(
    'a %s gives back unused tokens, but never the request',
    async (algorithm) => {
      const acme = await given([rate(1000, { resource: 'tokens', algorithm }), rate(5, { id: 'rpm', algorithm })]);
      await acme.reserve(tokens(600), as('a'));
      await acme.reserve(tokens(300), as('b'));
      await acme.settle('a', { usage: tokens(100) });
      await acme.release('b');
      expect(await acme.balances()).toMatchObject([{ used: '100' }, { used: '2' }]);
    },
  );

  test('a correction goes to the window that the estimate was taken from', async () => {
    const acme = await given([rate(1000, { resource: 'tokens', algorithm: 'fixed_window' })]);
    await acme.reserve(tokens(500), as('under'));
    await acme.reserve(tokens(500), as('over'));
    clock.advance(60_000);
    await acme.reserve(tokens(700));
    await acme.settle('under', { usage: tokens(0) });
    expect((await acme.balance('rate')).used).toBe('700');
    await acme.settle('over', { usage: tokens(900) });
    expect((await acme.balance('rate')).used).toBe('700');
  });
});

test('a rolling window lets go of each part as it ages', async () => {
  const acme = await given([budget(10, { window: 'rolling 24h' })]);
  await acme.reserve(6, { settle: true });
  clock.set('2027-01-16T00:00:00Z');
  await acme.reserve(4, { settle: true });
  clock.set('2027-01-16T11:59:59Z');
  expect((await acme.reserve(1)).status).toBe(402);
  clock.set('2027-01-16T12:24:00Z');
  expect(await acme.balance('cap')).toMatchObject({ used: '4', remaining: '6' });
});

test('capacity goes down when it is given back, and nothing else can be', async () => {
  const stored = budget(100, { kind: 'quota', resource: 'bytes', window: 'capacity' });
  const acme = await given([stored, budget(1000, { id: 'written', kind: 'quota', resource: 'bytes' })]);
  await acme.reserve({ bytes: 100 }, { settle: true });
  expect((await acme.reserve({ bytes: 1 })).body.reason_code).toBe('quota_exhausted');
  await acme.reserve({}, as('delete'));
  expect((await acme.settle('delete', { usage: { searches: -1 } })).status).toBe(400);
  await acme.settle('delete', { usage: { bytes: -30 } });
  expect(await acme.balances()).toMatchObject([{ used: '70' }, { used: '100' }]);
  expect((await acme.reserve({ bytes: 30 })).status).toBe(201);
});

test('giving back more than was used makes no room', async () => {
  const acme = await given([budget(100, { kind: 'quota', resource: 'bytes', window: 'capacity' })]);
  await acme.reserve({}, as('delete'));
  await acme.settle('delete', { usage: { bytes: -50 } });
  expect((await acme.reserve({ bytes: 120 }, { dry_run: true })).body.reason_code).toBe('quota_exhausted');
  expect((await acme.reserve({ bytes: 120 })).body.reason_code).toBe('quota_exhausted');
  expect(statuses(await inTurn(4, () => acme.reserve({ bytes: 50 })))).toEqual({ 201: 2, 402: 2 });
});

describe('grants', () => {
  const inDays = (days) => iso(clock() + days * 86_400_000);
  const remainingAfter = async (acme, days) => {
    clock.advance(days * 86_400_000);
    return (await acme.other.balance('cap')).remaining;
  };

  test('prepaid credit counts from sign-up, and a top-up is on the record', async () => {
    const acme = await given([]);
    await acme.reserve(50, { settle: true });
    clock.advance(1000);
    await acme.setRules([budget(0, { since: iso(clock()) })]);
    expect((await acme.reserve('0.01')).status).toBe(402);
    await acme.grant({ grant_id: 'top-up', amount: 20, reason: 'invoice 7' });
    expect((await acme.other.reserve(20)).body).toMatchObject({ decision: 'ALLOW', limit: '20', remaining: '0' });
    const [{ data }] = await acme.eventsOf('Granted');
    expect(data).toMatchObject({ amount: '20', reason: 'invoice 7', author: expect.stringContaining('key_') });
  });

  test.each([
    [0, '10'],
    [3, '10'],
    [8, '7'],
  ])('with $10 for good and $5 that expires, spending $%i leaves $%s', async (spent, left) => {
    const acme = await given([budget(0)]);
    await acme.grant({ grant_id: 'paid', amount: 10 });
    await acme.grant({ grant_id: 'promo', amount: 5, expires_at: inDays(1) });
    await acme.reserve(spent, { settle: true });
    expect(await remainingAfter(acme, 1)).toBe(left);
  });

  test('grants that expire out of order leave no debt', async () => {
    const acme = await given([budget(0)]);
    await acme.grant({ grant_id: 'paid', amount: 10 });
    await acme.grant({ grant_id: 'long', amount: 5, expires_at: inDays(9) });
    await acme.reserve(3, { settle: true });
    await acme.grant({ grant_id: 'short', amount: 5, expires_at: inDays(1) });
    await acme.reserve(2, { settle: true });
    expect(await remainingAfter(acme, 1)).toBe('12');
    expect(await remainingAfter(acme, 8)).toBe('10');
  });

  test('grants that end together hold up a write for one append, and one more for a second in the same scope', async () => {
    const acme = await given([budget(0, { per: ['user_id'] })]);
    const users = ['ada', 'ada', 'bob', 'cy', 'di'];
    for (const [n, user_id] of users.entries())
      await acme.grant({ grant_id: `g${n}`, amount: 5, scope: { user_id }, expires_at: inDays(1) });
    await acme.reserve(7, { subject: { user_id: 'ada' }, settle: true });
    await acme.reserve(1, { subject: { user_id: 'bob' }, settle: true });
    clock.advance(86_400_000);
    const append = vi.spyOn(first.ledger.log, 'append');
    expect((await acme.reserve(1, { subject: { user_id: 'cy' } })).status).toBe(402);
    const sizes = append.mock.calls.flatMap(([{ events }]) => events.length || []);
    append.mockRestore();
    const spent = (await acme.eventsOf('GrantExpired')).map(({ data }) => [data.grant_id, data.spent]);
    expect(Object.fromEntries(spent)).toEqual({ g0: '5', g1: '2', g2: '1', g3: '0', g4: '0' });
    expect(sizes).toEqual([4, 1]);
  });

  test('a grant raises one scope, for the period that it was made in', async () => {
    const acme = await given([budget(1, { window: 'day', per: ['user_id'] })]);
    await acme.grant({ grant_id: 'g', amount: 5, scope: { user_id: 'ada' } });
    const limitOf = async (user_id) => (await acme.balance('cap', { user_id })).limit;
    expect([await limitOf('ada'), await limitOf('bob')]).toEqual(['6', '1']);
    clock.advance(86_400_000);
    expect(await limitOf('ada')).toBe('1');
  });

  test('a grant raises a rate until it expires', async () => {
    const acme = await given([rate(1, { window: '1h' })]);
    await acme.grant({ grant_id: 'g', rule_id: 'rate', amount: 2, expires_at: inDays(1) });
    expect(statuses(await inTurn(4, () => acme.reserve({})))).toEqual({ 201: 3, 429: 1 });
    clock.advance(86_400_000);
    expect(statuses(await inTurn(2, () => acme.reserve({})))).toEqual({ 201: 1, 429: 1 });
  });

  test.each([
    [{ rule_id: 'none' }, 'rule_id'],
    [{ scope: {} }, 'scope.user_id'],
    [{ scope: { user_id: 'a', team_id: 'b' } }, 'scope.team_id'],
    [{ amount: 0 }, 'amount'],
    [{ amount: -1 }, 'amount'],
    [{ amount: 2e12 }, 'amount'],
    [{ expires_at: '2020-01-01T00:00:00Z' }, 'expires_at'],
    [{ reason: undefined }, 'reason'],
  ])('a grant with %j is refused', async (wrong, field) => {
    const acme = await given([budget(1, { per: ['user_id'] })]);
    const answer = await acme.grant({ grant_id: 'g', amount: 1, scope: { user_id: 'a' }, ...wrong });
    expect(answer).toMatchObject({ status: 400, body: { errors: [{ field }] } });
  });
});
