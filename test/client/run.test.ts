import { expect, test, vi } from 'vitest';
import { inTurn, startRelay } from './relay.js';
import { budget, cost, permits, service, tenant } from './service.js';

const never = () => new Promise(() => {});
const named = (amount) => ({ operation_id: 'op', ...cost(amount) });
const fail = () => Promise.reject(new Error('broken'));

test('work that returns is settled with what it reported', async () => {
  const { earmark } = await tenant();
  const result = await earmark.run(cost('1'), (operation) => {
    operation.report({ usage: { cost: '0.25' } });
    return 'done';
  });
  const reservation = { status: 'settled', outcome: 'complete', charged: { cost: '0.25' }, estimated: false };
  expect(result).toMatchObject({ ok: true, value: 'done', reservation });
});

test('refused work is not run', async () => {
  const { earmark } = await tenant({ rules: [budget(1)] });
  expect(await earmark.run(cost('2'), fail)).toMatchObject({ ok: false, refusal: { reason_code: 'budget_exhausted' } });
});

test('work that throws is charged its estimate, and work that called nothing is released', async () => {
  const { earmark } = await tenant({ rules: [permits(1)] });
  await expect(earmark.run(named('1'), fail)).rejects.toThrow('broken');
  expect(await earmark.reservation('op')).toMatchObject({ outcome: 'failed', charged: { cost: '1' }, estimated: true });
  expect((await earmark.run(cost('1'), (operation) => operation.skip())).reservation.status).toBe('released');
});

test('a timeout ends work that ignores it, and a late report replaces the estimate', async () => {
  const { earmark, errors } = await tenant();
  let late;
  const { promise, resolve } = Promise.withResolvers<any>();
  const timeoutMs = 654_321;
  const timers = vi.spyOn(globalThis, 'setTimeout');
  const running = earmark.run(named('1'), (operation) => ((late = operation), promise), { timeoutMs });
  const [timeUp] = timers.mock.calls.find(([, ms]) => ms === timeoutMs);
  timers.mockRestore();
  // The time runs out only once the work has begun.
  await expect.poll(() => late).toBeDefined();
  timeUp();
  await expect(running).rejects.toMatchObject({ name: 'TimeoutError' });
  expect(await earmark.reservation('op')).toMatchObject({ outcome: 'interrupted', estimated: true });
  late.report({ usage: { cost: '1.5' } });
  resolve();
  await earmark.flush();
  expect(await earmark.reservation('op')).toMatchObject({ charged: { cost: '1.5' }, estimated: false });
  expect(errors).toEqual([]);
});

test('an abort cancels work that has begun, and releases work that has not', async () => {
  const { earmark } = await tenant();
  const during = new AbortController();
  const work = () => (during.abort(new Error('stop')), never());
  await expect(earmark.run(named('1'), work, { signal: during.signal })).rejects.toThrow('stop');
  expect(await earmark.reservation('op')).toMatchObject({ outcome: 'cancelled', charged: { cost: '1' } });

  const before = new AbortController();
  const running = earmark.run({ ...cost('1'), operation_id: 'early' }, fail, { signal: before.signal });
  before.abort(new Error('stop'));
  await expect(running).rejects.toThrow('stop');
  await earmark.flush();
  expect((await earmark.reservation('early')).status).toBe('released');
});

test('the lease is renewed for as long as the work runs', async () => {
  const { earmark } = await tenant();
  const result = await earmark.run({ ...named('1'), ttl_ms: 1000 }, async ({ decision }) => {
    const gainedMs = async () =>
      Date.parse((await earmark.reservation('op')).expires_at) - Date.parse(decision.expires_at);
    await expect.poll(gainedMs).toBeGreaterThan(1000);
  });
  expect(result.reservation.status).toBe('settled');
});

test('fallbacks are attempts, and one that is refused is passed over', async () => {
  const { earmark } = await tenant({ models: ['a', 'c'] });
  const fallbacks = [{ dimensions: { model: 'b' } }, { dimensions: { model: 'c' }, ...cost('0.5') }];
  const work = (operation) => {
    operation.report({ usage: { cost: operation.model === 'a' ? '0.02' : '0.3' } });
    return operation.model === 'a' ? fail() : operation.model;
  };
  const result = await earmark.run({ ...named('1'), dimensions: { model: 'a' } }, work, { fallbacks });
  expect(result).toMatchObject({ value: 'c', reservation: { charged: { cost: '0.32' }, estimated: false } });
  expect((await earmark.reservation('op')).attempts.map(({ outcome }) => outcome)).toEqual(['failed', 'complete']);
});

test('a refused last fallback is returned with the error, and the reservation ends', async () => {
  const { earmark } = await tenant({ rules: [budget(1)] });
  const result = await earmark.run(named('1'), fail, { fallbacks: [{}] });
  expect(result).toMatchObject({ ok: false, refusal: { status: 402 }, error: { message: 'broken' } });
  expect(await earmark.reservation('op')).toMatchObject({ status: 'settled', charged: { cost: '1' } });
});

test('an attempt whose admission was lost is not charged', async () => {
  const relay = await startRelay(service.url);
  const { earmark } = await tenant({}, { url: relay.url, retries: 0 });
  relay.fault = inTurn(undefined, undefined, 'lose');
  await earmark.run(named('1'), fail, { fallbacks: [{}] });
  expect(await earmark.reservation('op')).toMatchObject({ status: 'settled', charged: { cost: '1' } });
});

test('a group is narrowed to the chosen model, and released if that is refused', async () => {
  const { earmark } = await tenant({
    rules: [{ id: 'none', kind: 'quota', resource: 'requests', limit: 0, window: 'day', match: { model: 'gpt-5' } }],
  });
  const request = { dimensions: { model: 'smart' }, estimate: { input_tokens: 10, output_tokens: 10 } };
  const choose = (model) =>
    earmark.run(request, async (it) => (await it.choose({ dimensions: { model } })).ok && it.model);
  expect(await choose('gpt-5-mini')).toMatchObject({ value: 'gpt-5-mini', reservation: { status: 'settled' } });
  expect(await choose('gpt-5')).toMatchObject({ value: false, reservation: { status: 'released' } });
});

test("an envelope's children share its allowance, and the rest goes back", async () => {
  const { earmark, balance } = await tenant({ rules: [budget(10)] });
  // Children keep their holds until one has been refused.
  let onRefusal;
  const refused = new Promise((resolve) => (onRefusal = resolve));
  const work = (child) => refused.then(() => child.report({ usage: { cost: '1.5' } }));
  const { value } = await earmark.run({ envelope: true, ...cost('5') }, (envelope) =>
    Promise.all([1, 2, 3].map(() => envelope.run(cost('2'), work).finally(onRefusal))),
  );
  expect(value.filter(({ ok }) => !ok).map(({ refusal }) => refusal.reason_code)).toEqual(['envelope_exhausted']);
  expect(await balance()).toMatchObject({ used: '3', held: '0' });
});

test('usage that Earmark cannot read is reported, and the estimate is charged', async () => {
  const { earmark, errors } = await tenant();
  const result = await earmark.run(cost('1'), (operation) => operation.report({ provider_usage: { odd: 1 } }));
  expect(result).toMatchObject({
    undelivered: { status: 400 },
    reservation: { charged: { cost: '1' }, estimated: true },
  });
  expect(errors).toHaveLength(1);
});

test('an undelivered ending is reported, and does not cost the caller its result', async () => {
  const relay = await startRelay(service.url);
  const { earmark, errors } = await tenant({}, { url: relay.url, retries: 0 });
  relay.fault = inTurn(undefined, 'down');
  const result = await earmark.run(cost('1'), () => 'paid for');
  expect(result).toMatchObject({ value: 'paid for', undelivered: { command: { command: 'settle' } } });
  expect(errors).toEqual([result.undelivered]);
});

test('a plain retry keeps the model and the output cap', async () => {
  const { earmark } = await tenant({ rules: [budget(10)] });
  const terms = [];
  const work = ({ model, maxOutputTokens }) => (terms.push([model, maxOutputTokens]) < 2 ? fail() : 'done');
  await earmark.run({ dimensions: { model: 'gpt-5' }, estimate: { input_tokens: 10 } }, work, { fallbacks: [{}] });
  expect(terms).toEqual([['gpt-5', expect.any(Number)], terms[0]]);
});

test.each(['overloaded', 'internal_error'])('a lost admission is not charged when its repeat gets %s', async (code) => {
  const relay = await startRelay(service.url);
  const { earmark } = await tenant({}, { url: relay.url, retries: 1 });
  relay.fault = inTurn(undefined, undefined, 'lose', [503, {}, JSON.stringify({ reason_code: code })]);
  await earmark.run(named('1'), fail, { fallbacks: [{}] });
  expect(await earmark.reservation('op')).toMatchObject({ status: 'settled', charged: { cost: '1' } });
});

test('usage reported after a refused retry is charged', async () => {
  const { earmark } = await tenant({ rules: [budget(1)] });
  const { reservation } = await earmark.run(cost('1'), async (operation) => {
    expect((await operation.retry()).ok).toBe(false);
    operation.report({ usage: { cost: '0.5' } });
  });
  expect(reservation).toMatchObject({ status: 'settled', charged: { cost: '1.5' } });
});

/** Work that has reported a part of its usage and then been aborted. It goes on until `rest` settles. */
async function abortedAfterReport(earmark, rest) {
  const controller = new AbortController();
  let operation;
  const work = (it) => {
    (operation = it).report({ usage: { cost: '0.1' } });
    const going = rest(it);
    controller.abort(new Error('stop'));
    return going;
  };
  await expect(earmark.run(named('1'), work, { signal: controller.signal })).rejects.toThrow('stop');
  return operation;
}

test('work that goes on after an abort is charged its last report', async () => {
  const { earmark, errors } = await tenant();
  const { promise, resolve } = Promise.withResolvers<any>();
  const operation = await abortedAfterReport(earmark, () => promise);
  for (const amount of ['0.5', '1.5']) {
    operation.report({ usage: { cost: amount } });
    await earmark.flush();
  }
  resolve();
  await earmark.flush();
  expect(await earmark.reservation('op')).toMatchObject({
    outcome: 'cancelled',
    charged: { cost: '1.5' },
    estimated: false,
  });
  expect(errors).toEqual([]);
});

test('work that stops at an abort is charged its report at once', async () => {
  const { earmark } = await tenant();
  await abortedAfterReport(earmark, ({ signal }) => new Promise((_, reject) => (signal.onabort = reject)));
  expect(await earmark.reservation('op')).toMatchObject({ charged: { cost: '0.1' }, estimated: false });
});

test('aborted work that never ends is charged its estimate, and its report when the client closes', async () => {
  const { earmark, connect } = await tenant();
  await abortedAfterReport(earmark, never);
  expect(await earmark.reservation('op')).toMatchObject({ charged: { cost: '1' }, estimated: true });
  await earmark.close();
  expect(await connect().reservation('op')).toMatchObject({ charged: { cost: '0.1' }, estimated: false });
});

test.each([Infinity, 2 ** 31, 2 ** 40])('a timeoutMs of %d does not end the work at once', async (timeoutMs) => {
  const { earmark } = await tenant();
  const work = () => new Promise((resolve) => setTimeout(resolve, 5));
  expect((await earmark.run(cost('1'), work, { timeoutMs })).ok).toBe(true);
});

test('a timeoutMs that is not a number is refused', async () => {
  const { earmark } = await tenant();
  await expect(earmark.run(cost('1'), fail, { timeoutMs: NaN })).rejects.toThrow(RangeError);
});
