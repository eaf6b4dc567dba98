import { request } from 'node:http';
import { expect, test, vi } from 'vitest';
import { as, atOnce, budget, permits, rate, scene, statuses } from '../support/scene.js';

const { given, first } = await scene({ clock: null });
const patient = { wait_ms: 30_000 };

const open = () => first.ledger.writer.scheduler.load.open;
const waiting = (count) =>
  vi.waitFor(() => expect([open(), first.ledger.writer.scheduler.load.waiting]).toEqual([count, count]), {
    timeout: 20_000,
    interval: 5,
  });

test('those who wait are served in order, also when the permit is freed on another node', async () => {
  const acme = await given([permits(1)]);
  await acme.reserve({}, as('holder'));
  const served: string[] = [];
  const calls: Promise<unknown>[] = [];
  for (const id of ['a', 'b', 'c', 'd']) {
    const call = acme.reserve({}, as(id, patient));
    calls.push(call.then(({ status }) => served.push(`${id} ${status}`) && acme.other.release(id)));
    await waiting(calls.length);
  }
  await acme.other.release('holder');
  await Promise.all(calls);
  expect(served).toEqual(['a 201', 'b 201', 'c 201', 'd 201']);
});

test("a wait ends at wait_ms, or at the rule's max_wait, with the usual refusal", async () => {
  const acme = await given([permits(1, { on_exceed: 'throttle', max_wait: '300ms' })]);
  await acme.reserve({});
  for (const [asked, atLeastMs] of [
    [{}, 300],
    [patient, 300],
    [{ wait_ms: 100 }, 100],
  ] as const) {
    const startedMs = performance.now();
    expect(await acme.reserve({}, asked)).toMatchObject({ status: 429, body: { reason_code: 'concurrency_exceeded' } });
    expect(performance.now() - startedMs).toBeGreaterThan(atLeastMs - 5);
  }
  expect((await acme.balance('permits')).held).toBe('1');
});

test('a throttled rate spreads a burst out', async () => {
  const acme = await given([rate(20, { window: '1s', burst: 1, on_exceed: 'throttle', max_wait: '30s' })]);
  expect(statuses(await atOnce(8, (index) => acme.on(index).reserve({})))).toEqual({ 201: 8 });
  const times = (await acme.eventsOf('Reserved')).map(({ time }) => Date.parse(time));
  expect(Math.max(...times) - Math.min(...times)).toBeGreaterThanOrEqual(349);
});

test('a request that no wait in its time can help is not kept waiting', async () => {
  const acme = await given([rate(1, { window: '1h' }), budget(1)]);
  await acme.reserve(1);
  const answers = await Promise.all([acme.reserve(0, patient), acme.reserve(5, patient), acme.reserve(1, patient)]);
  expect(answers.map(({ status }) => status)).toEqual([429, 402, 402]);
}, 25_000);

test('a throttled budget admits once a hold is freed', async () => {
  const acme = await given([budget(1, { on_exceed: 'throttle', max_wait: '30s' })]);
  await acme.reserve(1, as('holder'));
  const call = acme.reserve('0.5');
  await waiting(1);
  await acme.settle('holder', { usage: { cost: '0.5' } });
  expect((await call).status).toBe(201);
});

test('nothing is held for a caller who left', async () => {
  const acme = await given([permits(1)]);
  await acme.reserve({}, as('holder'));
  const leaver = request(`${acme.url}/v1/reservations`, {
    method: 'POST',
    headers: { authorization: `Bearer ${acme.key}` },
  });
  leaver.on('error', () => {}).end(JSON.stringify({ tenant_id: acme.tenant_id, ...as('left', patient), estimate: {} }));
  await waiting(1);
  const next = acme.reserve({}, patient);
  await waiting(2);
  leaver.destroy();
  await waiting(1);
  await acme.release('holder');
  expect((await next).status).toBe(201);
  expect((await acme.reservation('left')).status).toBe(404);
});

test('waiting batch work does not hold up the work that room is kept for', async () => {
  const thresholds = [{ at: 0.5, action: 'throttle', max_wait: '30s', match: { class: 'batch' } }];
  const acme = await given([permits(2, { thresholds })]);
  const batch = { dimensions: { class: 'batch' } };
  await acme.reserve({}, as('holder', batch));
  const held = acme.reserve({}, batch);
  await waiting(1);
  expect((await acme.reserve({}, as('urgent', patient))).status).toBe(201);
  await waiting(1);
  await Promise.all([acme.release('holder'), acme.release('urgent')]);
  expect((await held).status).toBe(201);
}, 25_000);

test('a line has a bound, past which the refusal comes at once', async () => {
  const acme = await given([permits(1)]);
  await acme.reserve({});
  const commands = Array.from({ length: 1000 }, (_, n) => as(`${n}`, { command: 'reserve', estimate: {}, ...patient }));
  const line = acme.batch(commands);
  await waiting(1000);
  expect((await acme.reserve({}, patient)).status).toBe(429);
  await waiting(1000);
  first.ledger.writer.scheduler.stopWaiting();
  expect(statuses(await line)).toEqual({ 429: 1000 });
});
