import { describe, expect, test } from 'vitest';
import { verify } from '#ledger/verify/verify';
import { as, atOnce, budget, model, permits, rate, scene, statuses, tokens } from '../support/scene.js';

const { given, first, clock } = await scene();

/** $1 for a million tokens in and $10 out, so its worst case of 100,000 tokens out costs $1. */
const prices = [
  {
    model: 'chat',
    provider: 'north',
    per_million: { input_tokens: 1, output_tokens: 10 },
    context_window: 400_000,
    max_output_tokens: 100_000,
  },
  { model: 'unsized', provider: 'north', per_million: { input_tokens: 1, output_tokens: 10 } },
  { model: 'dear', provider: 'north', per_million: { input_tokens: 2, output_tokens: 20 } },
  { model: 'short', provider: 'north', per_million: { input_tokens: 1, output_tokens: 10 }, context_window: 8000 },
];
const ceiling = (resource, limit) => ({ id: `most-${resource}`, kind: 'ceiling', resource, limit });
const bounded = (cost, rest = {}) => ({ bound: { cost }, wait_ms: 0, ...rest });

/** A call to `chat` with 1,000 tokens of input, and no output limit unless the bound has one. */
const call = (client, rest: Record<string, any> = {}) =>
  client.reserve({ input_tokens: 1000 }, { ...model('chat'), bound: {}, wait_ms: 0, ...rest });

async function spend(client, cost) {
  expect((await client.reserve({ cost }, { settle: true })).status).toBe(201);
}

async function tellUsage(client, usage) {
  const { status } = await client.post(`/v1/reservations/a/extend?tenant_id=${client.tenant_id}`, {
    ttl_ms: 1000,
    usage,
  });
  expect(status).toBe(200);
}

describe('a bound beside the estimate', () => {
  test('is held by budgets, and the estimate by rates and concurrency', async () => {
    const acme = await given([budget(10), rate(3, { resource: 'cost' }), permits(3, { resource: 'cost' })]);
    expect(await acme.reserve({ cost: 1 }, as('a', bounded(8)))).toMatchObject({
      status: 201,
      body: { reserved: { cost: '1' }, bound: { cost: '8' } },
    });
    expect((await acme.balances()).map(({ remaining }) => remaining)).toEqual(['2', '2', '2']);
    expect((await acme.other.reserve({ cost: 1 }, bounded(3))).body).toMatchObject({
      status: 429,
      reason_code: 'room_held',
    });
    expect((await acme.other.reserve({ cost: 1 }, bounded(11))).body.reason_code).toBe('budget_exhausted');
    expect((await acme.settle('a', { outcome: 'interrupted' })).body).toMatchObject({
      charged: { cost: '1' },
      estimated: true,
    });
    expect((await acme.balances())[0]).toMatchObject({ used: '1', held: '0' });
  });

  test.each([
    [{}, tokens(1000, 500), '0.006'],
    [{ input_tokens: 1000 }, { cost: 1 }, '0.04196'],
    [{ input_tokens: 1000 }, { cost: 0.011 }, '0.011'],
  ])('fills in an estimate of %j from %j', async (estimate, bound, cost) => {
    const acme = await given([budget(10)], { prices });
    expect((await acme.reserve(estimate, model('chat', { bound }))).body.reserved.cost).toBe(cost);
  });

  test('is counted by a rule that is added while it is open, and a grant makes room beside it', async () => {
    const acme = await given([]);
    await acme.reserve({ cost: 1 }, bounded(9));
    await acme.setRules([budget(10, { window: 'month', thresholds: [{ at: 0.5, action: 'deny' }] })]);
    expect((await acme.reserve({ cost: 1 })).status).toBe(201);
    expect((await acme.reserve({ cost: 1 }, bounded(5))).body.reason_code).toBe('room_held');
    await acme.grant({ grant_id: 'more', amount: 5 });
    expect((await acme.reserve({ cost: 1 }, bounded(5))).status).toBe(201);
  });

  test('must pass a ceiling, and is never below the estimate', async () => {
    const acme = await given([ceiling('cost', 5)]);
    expect((await acme.reserve({ cost: 1 }, bounded(6))).body.reason_code).toBe('too_large');
    expect((await acme.reserve({ cost: 3 }, bounded(2))).body.bound).toEqual({ cost: '3' });
  });

  test.each([{ bound: {}, settle: true }, { bound: {}, envelope: true }, { answers: 2 }, { unseen_input: true }])(
    'is refused where it means nothing: %j',
    async (rest) => expect((await (await given([])).reserve({ cost: 1 }, rest)).status).toBe(400),
  );

  test.each(['lifetime', 'month', 'rolling 1h'])('crosses no threshold, for anyone: %s', async (window) => {
    const thresholds = [
      { at: 0.3, action: 'warn' },
      { at: 0.5, action: 'deny' },
    ];
    const acme = await given([budget(10, { window, thresholds })]);
    expect((await acme.reserve({ cost: 1 }, as('a', bounded(6)))).body.warnings).toBeUndefined();
    expect(await acme.other.reserve({ cost: 1 })).toMatchObject({ status: 201, body: { held: '7' } });
    expect(await acme.eventsOf('ThresholdCrossed')).toEqual([]);

    expect((await acme.reserve({ cost: 2 })).body.warnings).toEqual(['cap']);
    expect(await acme.eventsOf('ThresholdCrossed')).toMatchObject([{ data: { at: 0.3, level: '4' } }]);
    await acme.release('a');
    expect(statuses(await atOnce(8, (index) => acme.on(index).reserve({ cost: 1 }, bounded(1.5))))).toEqual({
      201: 2,
      429: 6,
    });
    expect(await acme.eventsOf('ThresholdCrossed')).toHaveLength(1);
  });

  test('halts nobody, but spending does', async () => {
    const acme = await given([budget(10, { on_exceed: 'halt' })]);
    await acme.reserve({ cost: 6 }, as('a', bounded(9)));
    expect((await acme.reserve({ cost: 2 })).body.reason_code).toBe('budget_exhausted');
    expect((await acme.reserve({ cost: 6 }, bounded(6))).body.reason_code).toBe('room_held');
    expect(await acme.eventsOf('Halted')).toEqual([]);
    await acme.settle('a', { usage: { cost: 9 } });
    expect((await acme.reserve({ cost: 2 }, bounded(2))).body.reason_code).toBe('halted');
  });

  test('is never passed in a race between two nodes', async () => {
    const acme = await given([budget(10)]);
    const answers = await atOnce(40, (index) => acme.on(index).reserve({ cost: 0.1 }, bounded(1)));
    expect(statuses(answers)).toEqual({ 201: 10, 429: 30 });
    expect(answers.find(({ status }) => status === 429).headers.get('retry-after')).toBe('1');
  });
});

describe('a call with no output limit', () => {
  test.each([
    ['money to spare', [budget(5)], {}, [], 100_000],
    ['no rule at all', [], {}, [], 100_000],
    ['a model whose maximum is unknown', [], model('unsized'), [], 128_000],
    ['only a soft limit', [budget(1, { on_exceed: 'warn' })], {}, [], 100_000],
    ['a worst case above a quarter of the room', [budget(4)], {}, ['MAX_OUTPUT_16384'], 16_384],
    ['three answers', [budget(5)], { answers: 3 }, ['MAX_OUTPUT_16384'], 49_152],
    ['a ceiling on output', [ceiling('output_tokens', 2000)], {}, ['MAX_OUTPUT_2000'], 2000],
    ['a ceiling below the least cap', [ceiling('output_tokens', 500)], {}, ['MAX_OUTPUT_500'], 500],
    ['a ceiling on tokens', [ceiling('tokens', 5000)], {}, ['MAX_OUTPUT_4000'], 4000],
    ['a ceiling on cost', [ceiling('cost', 0.031)], {}, ['MAX_OUTPUT_3000'], 3000],
    ['little money', [budget(0.051)], {}, ['MAX_OUTPUT_5000'], 5000],
    ['few tokens', [budget(9000, { kind: 'quota', resource: 'tokens' })], {}, ['MAX_OUTPUT_8000'], 8000],
    ['a short context window', [budget(1)], model('short'), ['MAX_OUTPUT_7000'], 7000],
    ['a stated limit', [budget(1)], { bound: { output_tokens: 50_000 } }, [], 50_000],
    [
      'one that may be lowered',
      [budget(1)],
      { bound: { output_tokens: 50_000 }, degradable: true },
      ['MAX_OUTPUT_16384'],
      16_384,
    ],
    ['one that need not be', [budget(0.01)], { bound: { output_tokens: 500 }, degradable: true }, [], 500],
  ])('with %s', async (_name, rules, rest, obligations, output) => {
    const { status, body } = await call(await given(rules, { prices }), rest);
    expect({ status, ...body }).toMatchObject({ status: 201, obligations, bound: { output_tokens: output } });
    expect(body.reserved.output_tokens).toBe(Math.min(output, 4096 * ((rest as any).answers ?? 1)));
  });

  test('is given no output if its model has none', async () => {
    const { body } = await call(await given([budget(1)]), model('text-embedding-3-small'));
    expect([body.obligations, body.bound]).toEqual([[], { input_tokens: 1000, cost: '0.00002' }]);
  });

  test('is always capped by a default that the policy states', async () => {
    const acme = await given([budget(1000)], { prices, part: { default_output_tokens: 20_000 } });
    expect((await call(acme)).body.obligations).toEqual(['MAX_OUTPUT_20000']);
    expect((await call(acme, { bound: { output_tokens: 30_000 } })).body.obligations).toEqual([]);
  });

  test('is refused once the unspent room buys under 1,024 tokens, and a stated limit is not lowered', async () => {
    const acme = await given([budget(1)], { prices });
    await spend(acme, '0.98876');
    expect((await call(acme, { bound: { output_tokens: 2000 } })).status).toBe(402);
    expect((await call(acme, { dry_run: true })).body.obligations).toEqual(['MAX_OUTPUT_1024']);
    await spend(acme, '0.000001');
    expect((await call(acme)).body).toMatchObject({ status: 402, reason_code: 'budget_exhausted' });
  });

  test('gets the same terms when it is repeated, and new ones for a fallback', async () => {
    const acme = await given([budget(5)], { prices });
    const { body } = await call(acme, as('a'));
    await spend(acme, '3');
    expect((await call(acme.other, as('a'))).body).toMatchObject({ obligations: [], bound: body.bound });
    await acme.charge('a', { attempt_id: '1', outcome: 'declined' });
    expect((await acme.attempt('a', { attempt_id: '2', ...model('unsized') })).body).toMatchObject({
      obligations: ['MAX_OUTPUT_16384'],
      bound: { cost: '0.16484' },
    });
  });

  test.each(['a budget', 'an envelope'])('waits its turn in %s, and is not cut for what others hold', async (kind) => {
    const thresholds = [{ at: 0.5, action: 'warn' }];
    const acme = await given([budget(kind === 'a budget' ? 1 : 10, { thresholds })], { prices });
    const parent = kind === 'a budget' ? undefined : 'task';
    if (parent) await acme.reserve({ cost: 1 }, as(parent, { envelope: true }));
    const answers = await atOnce(20, async (index) => {
      const answer = await call(acme.on(index), as(`call-${index}`, { parent, wait_ms: undefined }));
      await acme.on(index).settle(`call-${index}`, { usage: tokens(1000, 100) });
      return answer;
    });
    expect(answers.map(({ body }) => body.obligations)).toEqual(Array(20).fill(['MAX_OUTPUT_16384']));
    expect((await acme.balances())[0].used).toBe('0.04');
    expect(await acme.eventsOf('ThresholdCrossed')).toEqual([]);
  });

  test('is told to come back when its wait for an envelope ends', async () => {
    const acme = await given([], { prices });
    await acme.reserve({ cost: 0.2 }, as('task', { envelope: true }));
    await call(acme, as('a', { parent: 'task' }));
    expect((await call(acme, { parent: 'task', wait_ms: 50 })).body).toMatchObject({
      status: 429,
      reason_code: 'room_held',
    });
    await acme.settle('a', { usage: { cost: '0.16484' } });
    expect((await call(acme, { parent: 'task' })).body.obligations).toEqual(['MAX_OUTPUT_3416']);
  });
});

describe('an attempt', () => {
  async function holdingAll(kind) {
    const acme = await given([budget(kind === 'a budget' ? 0.102 : 10)], { prices });
    const parent = kind === 'a budget' ? undefined : 'task';
    if (parent) await acme.reserve({ cost: 0.102 }, as(parent, { envelope: true }));
    expect((await call(acme, as('a', { parent }))).body.bound.cost).toBe('0.102');
    return (rest) => acme.attempt('a', { attempt_id: '1', wait_ms: 0, ...model('dear'), ...rest });
  }

  test.each(['a budget', 'an envelope'])('does not count the hold that it replaces twice in %s', async (kind) => {
    const again = await holdingAll(kind);
    expect((await again({ bound: { output_tokens: 8000 } })).status).toBe(402);
    expect((await again({})).body).toMatchObject({ obligations: ['MAX_OUTPUT_5000'], bound: { cost: '0.102' } });
  });

  test("that bounds only its output still holds its reservation's input", async () => {
    const acme = await given([budget(10)], { prices });
    await call(acme, as('a'));
    const { body } = await acme.attempt('a', { attempt_id: '2', bound: { output_tokens: 50_000 } });
    expect(body.bound).toEqual({ ...tokens(1000, 50_000), cost: '0.501' });
  });
});

describe('a degradable call', () => {
  const dear = { ...model('dear'), degradable: true, bound: { output_tokens: 1000 } };
  const degrades = { on_exceed: 'degrade', to: 'chat' };

  test('keeps its model while the room is only held', async () => {
    const acme = await given([budget(1, degrades)], { prices });
    await acme.reserve({ cost: 0.01 }, bounded(0.985));
    expect((await call(acme, dear)).body.reason_code).toBe('room_held');
  });

  test('waits for held room with its substitute, once its own model is too dear', async () => {
    const acme = await given([budget(0.02, degrades)], { prices });
    await acme.reserve({ cost: 0.001 }, as('a', bounded(0.015)));
    expect((await call(acme, dear)).body.reason_code).toBe('room_held');
    const waiting = call(acme, { ...dear, wait_ms: undefined });
    await acme.release('a');
    expect((await waiting).body).toMatchObject({ decision: 'DEGRADE', bound: { cost: '0.011' } });
  });
});

describe('input that cannot be seen', () => {
  const unseen = { unseen_input: true, bound: { output_tokens: 1000 } };

  test('is bounded by the context window, or by a ceiling', async () => {
    expect((await call(await given([budget(1)], { prices }), unseen)).body).toMatchObject({
      reserved: { cost: '0.011' },
      bound: { input_tokens: 400_000, cost: '0.41' },
    });
    const acme = await given([ceiling('input_tokens', 50_000)], { prices });
    expect((await call(acme, unseen)).body.bound.input_tokens).toBe(50_000);
  });

  test('holds all that is left if the window does not fit, so that one call at a time can overrun', async () => {
    const acme = await given([budget(0.3)], { prices });
    await acme.reserve({ cost: 0.1 });
    const answers = await atOnce(10, (index) => call(acme.on(index), unseen));
    expect(statuses(answers)).toEqual({ 201: 1, 429: 9 });
    expect((await acme.balances())[0]).toMatchObject({ held: '0.3', remaining: '0' });
  });
});

describe('an expiry', () => {
  test.each([
    ['the likely amount, and not the bound', undefined, {}, '0.04196'],
    ['the likely amount, if less was used so far', tokens(1000, 10), {}, '0.04196'],
    ['what was used so far, if that is more', { output_tokens: 9000 }, {}, '0.091'],
    ['what was used, though silence is free', tokens(1000, 9000), { on_expiry: 'release' }, '0.091'],
  ])('is charged %s', async (_name, usage, part, cost) => {
    const acme = await given([budget(10)], { prices, part });
    await call(acme, as('a', { ttl_ms: 5000 }));
    await tellUsage(acme, usage);
    clock.advance(5000);
    expect((await acme.expire('a')).body).toMatchObject({ status: 'expired', charged: { cost }, estimated: true });
    expect((await acme.balances())[0]).toMatchObject({ used: cost, held: '0' });
  });
});

test('a report of fees alone is charged with the tokens used so far', async () => {
  const acme = await given([budget(10)], { prices: [...prices, { per_unit: { web_searches: 0.01 } }] });
  await call(acme, as('a'));
  await tellUsage(acme, { output_tokens: 9000 });
  expect((await acme.settle('a', { usage: { web_searches: 1 } })).body.charged.cost).toBe('0.101');
});

test.each([false, true])('a release does not take back what was used so far (expired: %s)', async (expired) => {
  const acme = await given([budget(10)], { prices });
  await call(acme, as('a', { ttl_ms: 5000 }));
  await tellUsage(acme, tokens(1000, 9000));
  await acme.attempt('a', { attempt_id: '2' });
  clock.advance(5000);
  if (expired) await acme.expire('a');
  expect((await acme.release('a')).body).toMatchObject({ status: 'released', charged: { cost: '0.091' } });
  expect((await acme.balances())[0]).toMatchObject({ used: '0.091', held: '0' });
});

describe('a call whose cost is unknown', () => {
  const unknowns = [
    [{}, {}],
    [{}, model('never-heard-of')],
    [tokens(0), model('never-heard-of')],
    [{ pages: 3 }, model('never-heard-of')],
  ];

  test.each(unknowns)('needs some room in a budget: %j %j', async (estimate, rest) => {
    const acme = await given([budget(1)]);
    await spend(acme, '0.99');
    expect((await acme.reserve(estimate, rest)).status).toBe(201);
    await spend(acme, '0.01');
    expect((await acme.reserve(estimate, rest)).body).toMatchObject({ status: 402, reason_code: 'budget_exhausted' });
    expect((await acme.reserve({ cost: 0 }, rest)).status).toBe(201);
    expect((await acme.reserve(tokens(5, 5), model('free'))).status).toBe(201);
  });

  test('needs some room in its envelope, and none beside it', async () => {
    const acme = await given([budget(1)]);
    await acme.reserve({ cost: 1 }, as('task', { envelope: true }));
    expect((await acme.reserve({}, as('a', { parent: 'task' }))).status).toBe(201);
    await acme.settle('a', { usage: { cost: 1 } });
    expect((await acme.reserve({}, { parent: 'task' })).body.reason_code).toBe('envelope_exhausted');
  });
});

test('the totals of all these calls are what the log gives', async () => {
  const acme = await given(
    [budget(10, { window: 'month', per: ['model'], thresholds: [{ at: 0.9, action: 'warn' }] })],
    { prices },
  );
  await atOnce(6, (index) => call(acme.on(index), as(`call-${index}`)));
  await acme.attempt('call-0', { attempt_id: '1', ...model('unsized') });
  await acme.release('call-1');
  await acme.settle('call-2', { usage: tokens(5, 5) });
  expect((await verify(first.ledger)).findings).toEqual([]);
});
