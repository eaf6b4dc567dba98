import { afterEach, describe, expect, test, vi } from 'vitest';
import { Fault } from '#contracts/problem';
import { fakeClock, testNode } from '../support/node.js';
import { as, atOnce, budget, rate, scene, statuses } from '../support/scene.js';

const { first, second, clock, given } = await scene();

afterEach(() => vi.restoreAllMocks());

/** Holds a node's batches back between Redis and Postgres. */
function holdAppends({ ledger: { log } }) {
  const append = log.append.bind(log);
  let arrive, release;
  const arrived = new Promise((resolve) => (arrive = resolve));
  const released = new Promise((resolve) => (release = resolve));
  vi.spyOn(log, 'append').mockImplementation(async (request: any, database) => {
    if (request.streams) await (arrive(), released);
    return append(request, database);
  });
  return { arrived, release };
}

/** Sends a request to the second node while the first has taken rates for its own, and not yet heard from Postgres. */
async function whileInFlight(onFirst, onSecond) {
  const { arrived, release } = holdAppends(first);
  const held = onFirst();
  await arrived;
  const admits = vi.spyOn(second.ledger.counters, 'admit');
  const other = onSecond();
  await Promise.race([other, vi.waitUntil(() => admits.mock.calls.length > 2)]);
  release();
  return Promise.all([held, other]);
}

describe.each(['token_bucket', 'fixed_window', 'sliding_window'])('a %s of 5 a day', (algorithm) => {
  const daily = rate(5, { window: '24h', algorithm });
  const reserves = (ids, cost = 1) => ids.map((id) => as(id, { command: 'reserve', estimate: { cost } }));

  test('with 3 used admits a new request while those 3 are repeated on another node', async () => {
    const acme = await given([daily]);
    for (const id of ['a', 'b', 'c']) await acme.other.reserve(1, as(id));
    const [repeats, fresh] = await whileInFlight(
      () => acme.batch(reserves(['a', 'b', 'c'])),
      () => acme.other.reserve(1),
    );
    expect(statuses([...repeats, fresh])).toEqual({ 201: 4 });
    expect(await acme.balance('rate')).toMatchObject({ used: '4' });
  });

  test('admits a new request in the same batch as the repeats', async () => {
    const acme = await given([daily]);
    for (const id of ['a', 'b', 'c']) await acme.other.reserve(1, as(id));
    expect(statuses(await acme.batch(reserves(['a', 'b', 'c', 'd', 'e', 'f'])))).toEqual({ 201: 5, 429: 1 });
  });

  test('admits a request while others hold the rate that Postgres will refuse', async () => {
    const acme = await given([daily, budget(10)]);
    await acme.reserve(9);
    // With no copy of the budget, Redis lets anything through.
    const { log, counters } = first.ledger;
    for await (const copies of counters.copies()) {
      const levels = copies.map(({ counter }) => [counter, 0n] as const);
      await counters.publish({
        nowMs: clock(),
        position: (await log.sync()).head,
        totals: levels.map(([name, used]) => [name, { used, held: 0n }]),
        forced: true,
      });
    }
    const [refused, small] = await whileInFlight(
      () => acme.batch(reserves(['a', 'b', 'c', 'd'], 2)),
      () => acme.other.reserve(1),
    );
    expect([statuses(refused), small.status]).toEqual([{ 402: 4 }, 201]);
  });

  test('answers the last request as a repeat when it is sent to two nodes', async () => {
    const acme = await given([daily]);
    await atOnce(4, () => acme.reserve(1));
    const both = await whileInFlight(
      () => acme.reserve(1, as('last')),
      () => acme.other.reserve(1, as('last')),
    );
    expect(statuses(both)).toEqual({ 201: 2 });
  });

  test('refuses, with the whole wait, once what was in flight has committed', async () => {
    const acme = await given([daily]);
    const [admitted, late] = await whileInFlight(
      () => acme.batch(reserves(['a', 'b', 'c', 'd', 'e'])),
      () => acme.other.reserve(1),
    );
    expect([statuses(admitted), late.status]).toEqual([{ 201: 5 }, 429]);
    expect(late.body.retry_after_ms).toBeGreaterThan(3_600_000);
  });
});

test('what a node took and never confirmed delays a refusal only for a while', async () => {
  const acme = await given([rate(1)]);
  const { arrived, release } = holdAppends(first);
  const stuck = acme.reserve(1);
  await arrived;
  expect((await acme.other.reserve(1)).status).toBe(429);
  release();
  expect((await stuck).status).toBe(201);
});

describe('a rolling budget', () => {
  test.each([2000, 10_000])('admits one of two nodes whose clocks are %i ms apart', async (aheadMs) => {
    const acme = await given([budget(10, { window: 'rolling 1m' })]);
    const fast = await first.another({ clock: () => clock() + aheadMs });
    expect((await fast.reserve(10, { tenant_id: acme.tenant_id })).status).toBe(201);
    expect((await acme.reserve(10)).status).toBe(402);
  });

  test('is not passed by a node that stalled between its decision and its append', async () => {
    const acme = await given([budget(10, { window: 'rolling 1m' })]);
    const { arrived, release } = holdAppends(first);
    const stalled = acme.reserve(10);
    await arrived;
    clock.advance(30_000);
    expect((await acme.other.reserve(10)).status).toBe(201);
    release();
    expect((await stalled).status).toBe(402);
  });
});

describe('while a grant that has run out cannot be closed', async () => {
  const time = fakeClock();
  const rules = [budget(10)];
  const policy = { platform: { rules: [] }, tenants: { acme: { rules }, other: { rules } } };
  const node = await testNode({ clock: time, role: 'api', policy });
  let grants = 0;
  const expireOne = async () => {
    const expires_at = new Date(time() + 1000).toISOString();
    const grant = {
      grant_id: `g${++grants}`,
      tenant_id: 'acme',
      rule_id: 'cap',
      amount: '5',
      reason: 'test',
      expires_at,
    };
    expect((await node.post('/v1/grants', grant)).status).toBe(201);
    time.advance(2000);
  };

  test("only its tenant's admissions fail, however much is queued", async () => {
    await node.reserve(1, as('open'));
    await expireOne();
    vi.spyOn(node.ledger.log, 'changeControl').mockRejectedValue(new Fault('overloaded', 'Too many changes.'));
    const reserve = (tenant_id, id) => ({
      command: 'reserve',
      tenant_id,
      operation_id: id,
      estimate: { cost: '0.001' },
    });
    const commands = [
      reserve('acme', 'new'),
      { command: 'settle', tenant_id: 'acme', operation_id: 'open' },
      ...Array.from({ length: 900 }, (_, index) => reserve('other', `op-${index}`)),
    ];
    const [refused, settled, ...others] = (await node.post('/v1/batch', { commands })).body.results;
    expect(refused).toMatchObject({ status: 503, body: { reason_code: 'overloaded' } });
    expect([settled.status, statuses(others)]).toEqual([200, { 201: 900 }]);
  });

  test('other tenants do not wait for it, and its own are then held to the limit without it', async () => {
    await expireOne();
    const { log } = node.ledger;
    const changeControl = log.changeControl.bind(log);
    let release;
    const released = new Promise((resolve) => (release = resolve));
    const spy = vi
      .spyOn(log, 'changeControl')
      .mockImplementation((change) => released.then(() => changeControl(change)));
    const own = node.reserve(12);
    await vi.waitUntil(() => spy.mock.calls.length > 0);
    expect((await node.reserve(1, { tenant_id: 'other' })).status).toBe(201);
    release();
    expect(await own).toMatchObject({ status: 402, body: { limit: '10' } });
  });
});

test('a command that makes its batch throw fails alone', async () => {
  const acme = await given([rate(100)]);
  const { log, logger } = first.ledger;
  const append = log.append.bind(log);
  vi.spyOn(logger, 'error').mockReturnValue();
  vi.spyOn(log, 'append').mockImplementation((request, database) =>
    request.events.some(({ operationId }) => operationId === 'op-13')
      ? Promise.reject(new Error('bad'))
      : append(request, database),
  );
  const results = await acme.batch(
    Array.from({ length: 40 }, (_, n) => as(`op-${n}`, { command: 'reserve', estimate: {} })),
  );
  expect([results[13].status, statuses(results)]).toEqual([500, { 201: 39, 500: 1 }]);
  expect(await acme.balance('rate')).toMatchObject({ used: '39' });
});
