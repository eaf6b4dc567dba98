import { beforeAll, expect, test } from 'vitest';
import { jsonSize } from '#domain/json-size';
import { verify } from '#ledger/verify/verify';
import { as, budget, inTurn, scene, statuses } from '../support/scene.js';
import { longDimensions, named, usageEvent } from './largest.js';

let world;
beforeAll(async () => (world = await scene()));

const MOST = 10 ** 15;

/** Sends until one is refused, and gives how many were taken with that answer. */
async function untilRefused(send) {
  for (let count = 0; count < 1000; count++) {
    const { status, body } = await send(count);
    if (status >= 400) return { count, status, detail: body.detail };
  }
  throw new Error('Nothing was refused.');
}

test('attempts are refused before their release would be a huge event', async () => {
  const tenant = await world.given([budget(1000)]);
  await tenant.reserve(1, as('long', { dimensions: longDimensions('r') }));
  const refused = await untilRefused((index) =>
    tenant.on(index).attempt('long', { attempt_id: `a${index}`, dimensions: longDimensions() }),
  );
  expect(refused).toEqual({ count: 7, status: 400, detail: expect.stringContaining('open attempts would have over') });
  expect((await tenant.release('long')).status).toBe(200);
  const [released] = await tenant.eventsOf('Released');
  expect(Buffer.byteLength(JSON.stringify(released))).toBeLessThan(1 << 20);
  expect(await tenant.balance('cap')).toMatchObject({ used: '0', held: '0' });
});

const longNames = (prefix) => named(32, prefix.padEnd(60, 'x'), () => MOST);

test.each([
  ['bounds', (tenant, attempt_id, amounts) => tenant.attempt('op', { attempt_id, estimate: {}, bound: amounts })],
  [
    'usage so far',
    async (tenant, attempt_id, usage) => {
      const admitted = await tenant.attempt('op', { attempt_id });
      if (admitted.status !== 201) return admitted;
      return tenant.post('/v1/reservations/op/extend', { tenant_id: tenant.tenant_id, ttl_ms: 1000, usage });
    },
  ],
])("%s count towards an operation's size and its resources, and it can still end", async (_, send) => {
  const details = [];
  for (const prefixOf of [() => 'r', (index) => `r${index}`]) {
    const tenant = await world.given([]);
    await tenant.reserve(1, as('op', { dimensions: named(4, 'd', () => 'x'.repeat(256)) }));
    details.push((await untilRefused((index) => send(tenant, `a${index}`, longNames(prefixOf(index))))).detail);
    expect((await tenant.settle('op')).status).toBe(200);
  }
  expect(details).toEqual([expect.stringContaining('open attempts'), expect.stringContaining('256 resources')]);
});

test('a hundred ordinary attempts are admitted', async () => {
  const tenant = await world.given([]);
  await tenant.reserve(1, as('op', { dimensions: named(32, 'dimension_', () => 'x'.repeat(40)) }));
  const commands = Array.from({ length: 99 }, (_, id) => as('op', { command: 'attempt', attempt_id: `a${id}` }));
  expect(statuses(await tenant.batch(commands))).toEqual({ 201: 99 });
});

test('a full operation still takes the charges of what it admitted, and its ending', async () => {
  const tenant = await world.given([budget(1000)]);
  await tenant.reserve(1, as('full', { dimensions: longDimensions('r') }));
  await tenant.attempt('full', { attempt_id: '2' });
  const report = { usage: { cost: 1 }, dimensions: longDimensions() };
  const charges = Array.from({ length: 130 }, (_, id) =>
    as('full', { command: 'charge', attempt_id: `x${id}`, ...report }),
  );
  const results = await tenant.batch(charges);
  expect(results.at(-1).body.detail).toMatch(/over 4000000 characters of events; report this as usage/);
  expect((await tenant.other.attempt('full', { attempt_id: '3' })).status).toBe(400);

  expect((await tenant.charge('full', { attempt_id: '1', ...report })).status).toBe(200);
  expect((await tenant.settle('full')).body).toMatchObject({ status: 'settled', estimated: true });
  expect((await tenant.charge('full', { attempt_id: '2', ...report })).body).toMatchObject({ estimated: false });
  expect(await tenant.balance('cap')).toMatchObject({ used: `${statuses(results)[200] + 2}`, held: '0' });
});

test('an estimate cannot be replaced by ever larger estimates', async () => {
  const tenant = await world.given([]);
  await tenant.reserve({ input_tokens: 5, cost: 1 }, as('op'));
  const refused = await untilRefused((index) =>
    tenant.charge('op', { attempt_id: '1', usage: { gpu_ms: 1 }, dimensions: longDimensions(`d${index}_`) }),
  );
  expect(refused.detail).toContain('its event would have over');
  expect((await tenant.charge('op', { attempt_id: '1', usage: { cost: 1 } })).status).toBe(200);
});

test("an envelope's events do not grow with the resources that its children name", async () => {
  const tenant = await world.given([]);
  await tenant.reserve({ cost: 100, gpu_ms: 5 }, as('job', { envelope: true }));
  await inTurn(12, (index) =>
    tenant.reserve(
      named(32, `r${index}_`, () => 1),
      { parent: 'job' },
    ),
  );
  expect((await tenant.reserve({ gpu_ms: 5 }, { parent: 'job' })).status).toBe(201);
  expect((await tenant.reserve({ gpu_ms: 1 }, { parent: 'job' })).body.reason_code).toBe('envelope_exhausted');
  expect(Object.keys((await tenant.reservation('job')).body.drawn)).toHaveLength(256 + 1);
});

test("a batch's answer is bounded, and what it leaves out can be asked for again", async () => {
  const tenant = await world.given([]);
  const reserve = as('op', { command: 'reserve', estimate: {}, dimensions: longDimensions() });
  await tenant.batch([reserve]);
  const results = await tenant.batch(Array(1000).fill(as('op', { command: 'attempt', attempt_id: '2' })));
  expect(jsonSize(results)).toBeLessThan(16_100_000);
  expect(Object.keys(statuses(results))).toEqual(['201', '503']);
});

test('an integer that JSON readers would round is refused in metadata, and kept as a string', async () => {
  const { post, tenant_id, reserve, eventsOf } = await world.given([]);
  const withNumber = (body) => JSON.stringify(body).replace('"N"', '9007199254740993');
  const metadata = { ids: [{ order: 'N' }] };
  for (const [path, body] of [
    ['/v1/reservations', as('op', { estimate: {}, metadata })],
    ['/v1/usage', usageEvent(1, { usage: { cost: 1 }, metadata })],
    ['/v1/usage', usageEvent(1, { usage: { gpu_ms: 'N' } })],
  ])
    expect((await post(`${path}?tenant_id=${tenant_id}`, withNumber(body))).status).toBe(400);
  const kept = { text: '9007199254740993', numbers: [2 ** 53, 10 ** 20, -6.022140760000001e23, 0.1 + 0.2] };
  await reserve(1, { metadata: kept });
  expect(await eventsOf('Reserved')).toMatchObject([{ data: { metadata: kept } }]);
});

test('a summed count is exact in a reservation, an envelope, spend, statements and exports', async () => {
  const tenant = await world.given([]);
  const { tenant_id } = tenant;
  const sum = '9007199254740993';
  await tenant.reserve(100, as('job', { envelope: true }));
  await tenant.reserve(1, as('op', { parent: 'job' }));
  await inTurn(10, (index) => {
    const count = index < 9 ? MOST : 7_199_254_740_993;
    return tenant
      .on(index)
      .charge('op', { attempt_id: `${index + 1}`, usage: { cost: 1, input_tokens: count, gpu_ms: count } });
  });
  const counts = { input_tokens: sum, gpu_ms: sum };
  expect((await tenant.reservation('op')).body.charged).toMatchObject(counts);
  expect((await tenant.reservation('job')).body.drawn).toMatchObject(counts);
  const read = async (path, query = {}) => (await tenant.get(path, { tenant_id, ...query })).body;
  expect((await read('/v1/spend')).rows).toMatchObject([{ ...counts, tokens: sum, output_tokens: 0 }]);
  expect((await read('/v1/months/2027-01/statements')).statements).toMatchObject([{ lines: [{ input_tokens: sum }] }]);
  expect(await read('/v1/spend', { format: 'csv' })).toContain(sum);
  expect(await read('/v1/exports/chargeback')).toContain(sum);
  expect((await read('/v1/exports/focus', { format: 'json' })).rows).toMatchObject([{ ConsumedQuantity: sum }]);
  expect((await verify(world.first.ledger)).findings).toEqual([]);
});
