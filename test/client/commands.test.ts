import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { EarmarkError } from '#client/earmark';
import { inTurn, startRelay } from './relay.js';
import { budget, cost, permits, service, tenant } from './service.js';

test('concurrent calls share requests, and exactly what fits is admitted', async () => {
  const relay = await startRelay(service.url);
  const { earmark } = await tenant({ rules: [budget(100)] }, { url: relay.url });
  const decisions = await Promise.all(Array.from({ length: 300 }, () => earmark.reserve(cost('1'))));
  expect(decisions.filter((decision) => decision.ok)).toHaveLength(100);
  expect(decisions.find((decision) => !decision.ok)).toMatchObject({
    decision: 'DENY',
    status: 402,
    reason_code: 'budget_exhausted',
    remaining: '0',
  });
  expect(relay.batches.length).toBeLessThan(5);
});

test("one operation's commands keep their order without being awaited", async () => {
  const { earmark } = await tenant();
  const id = 'a/b?c#d %é';
  const [, , settled] = await Promise.all([
    earmark.reserve({ operation_id: id, ...cost('1') }),
    earmark.charge(id, { attempt_id: '1', usage: { cost: '0.3' } }),
    earmark.settle(id),
  ]);
  expect(settled).toMatchObject({ status: 'settled', charged: { cost: '0.3' }, estimated: false });
  expect((await earmark.reservation(id)).operation_id).toBe(id);
});

test('a wrong command throws and names its field, and its neighbours go through', async () => {
  const { earmark } = await tenant();
  const results = await Promise.allSettled([
    earmark.reserve({ estimate: { cost: 'much' } }),
    earmark.reserve({ estimate: { tool_calls: 1n } }),
    earmark.reserve({ ...cost('1'), metadata: { big: 'x'.repeat(300_000) } }),
    earmark.settle('unknown'),
    earmark.reserve({ ...cost('1'), metadata: JSON.parse('{"__proto__":{"a":1}}'), ttl_ms: 1 }),
    earmark.reserve(cost('1')),
  ]);
  expect(results.map(({ status }) => status)).toEqual([...Array(5).fill('rejected'), 'fulfilled']);
  expect(results[0].reason).toBeInstanceOf(EarmarkError);
  expect(results[0].reason.message).toContain('estimate.cost');
  expect(results[3].reason).toMatchObject({ status: 404, command: { command: 'settle' } });
});

test('a wrong key throws', async () => {
  const { earmark } = await tenant({}, { key: 'wrong' });
  await expect(earmark.reserve(cost('1'))).rejects.toMatchObject({ status: 401, code: 'unauthenticated' });
});

test.each([
  ['wait_ms', {}, { wait_ms: 20_000 }],
  ['a throttling rule', { on_exceed: 'throttle', max_wait: '20s' }, {}],
])('a command that waits by %s holds up no other', async (_, rule, wait) => {
  const { earmark } = await tenant({ rules: [{ ...permits(1), ...rule }] });
  const holder = await earmark.reserve(cost('1'));
  const waiting = Array.from({ length: 20 }, async () => {
    const decision = await earmark.reserve({ ...cost('1'), ...wait });
    return decision.ok && (await earmark.release(decision.operation_id)).status;
  });
  await earmark.extend(holder.operation_id, { ttl_ms: 60_000 });
  await earmark.release(holder.operation_id);
  expect(await Promise.all(waiting)).toEqual(Array(20).fill('released'));
});

test('a reserve that waits for held room outlasts timeoutMs, even if it was first told of a shorter wait', async () => {
  const relay = await startRelay(service.url);
  const { earmark, connect } = await tenant({ rules: [budget(10)] });
  const request = { estimate: { cost: '1', output_tokens: 1 }, bound: { cost: '8', output_tokens: 1 } };
  const holder = await earmark.reserve(request);
  relay.fault = inTurn([200, {}, JSON.stringify({ results: [{ status: 202, body: { wait_ms: 1 } }] })]);
  const waiting = connect({ url: relay.url, timeoutMs: 1000, retries: 0 }).reserve(request);
  await sleep(1500);
  await earmark.release(holder.operation_id);
  expect(await waiting).toMatchObject({ ok: true });
});

test('a lost answer is asked for again with the same id, and counts once', async () => {
  const relay = await startRelay(service.url);
  const { earmark, balance } = await tenant({ rules: [budget(10)] }, { url: relay.url });
  relay.fault = inTurn('lose', undefined, 'lose');
  const decision = await earmark.reserve(cost('6'));
  expect(decision).toMatchObject({ ok: true, replayed: true });
  await earmark.settle(decision.operation_id, { usage: { cost: '5' } });
  expect(await balance()).toMatchObject({ used: '5', held: '0' });
});

test('a hold whose every answer was lost is released', async () => {
  const relay = await startRelay(service.url);
  const { earmark, balance } = await tenant({ rules: [budget(10)] }, { url: relay.url, retries: 1 });
  relay.fault = inTurn('lose', 'lose');
  expect(await earmark.reserve(cost('6'))).toMatchObject({ ok: false, reason_code: 'ledger_unavailable' });
  await earmark.flush();
  expect(await balance()).toMatchObject({ used: '0', held: '0' });
});

test('retries honour Retry-After and are bounded, and an undelivered write is thrown', async () => {
  const relay = await startRelay(service.url);
  const { earmark } = await tenant({}, { url: relay.url, retries: 2 });
  relay.fault = inTurn([503, { 'retry-after': '1' }]);
  const { operation_id } = await earmark.reserve(cost('1'));
  expect(relay.times[1] - relay.times[0]).toBeGreaterThan(990);

  relay.fault = () => 'down';
  await expect(earmark.settle(operation_id)).rejects.toMatchObject({ status: 503, command: { operation_id } });
  expect(relay.batches).toHaveLength(2 + 3);

  relay.fault = () => [503, { 'retry-after': '3600' }];
  await expect(earmark.settle('other')).rejects.toMatchObject({ problem: { retry_after_ms: 3_600_000 } });
  expect(relay.batches.flat().filter((command) => command.operation_id === 'other')).toHaveLength(1);
});

test('calls move to another node and stay there', async () => {
  const dead = await startRelay(service.url);
  dead.fault = () => 'down';
  const { earmark } = await tenant({}, { url: [dead.url, service.url] });
  const { operation_id } = await earmark.reserve(cost('1'));
  expect((await earmark.settle(operation_id)).status).toBe('settled');
  expect(dead.batches).toHaveLength(1);
});

test.each([Infinity, 2 ** 31, -60_000])('a wait_ms of %d is a wrong request, and fails alone', async (wait_ms) => {
  const { earmark } = await tenant({}, { retries: 0 });
  const results = await Promise.allSettled([earmark.reserve({ ...cost('1'), wait_ms }), earmark.reserve(cost('1'))]);
  expect(results).toMatchObject([{ reason: { status: 400 } }, { value: { ok: true } }]);
});
