import { describe, expect, test } from 'vitest';
import { as, atOnce, budget, inTurn, model, permits, rate, scene, statuses, tokens, user } from '../support/scene.js';

const { given, clock, first, second } = await scene();
const batch = { dimensions: { class: 'batch' } };

describe('all spellings of a provider are one', () => {
  const at = (provider) => ({ dimensions: { model: 'any', provider } });

  test.each([
    ['anthropic', 'Anthropic'],
    ['OpenAI', 'openai'],
    ['bedrock', 'aws'],
    ['azure', 'azure-openai'],
    ['azure-*', 'Azure-OpenAI'],
  ])('a rule on %s holds for %s', async (matched, sent) => {
    const acme = await given([budget(0, { match: { provider: matched } })]);
    expect([(await acme.reserve(1, at(sent))).status, (await acme.reserve(1, at('other'))).status]).toEqual([402, 201]);
  });

  test('they share a counter, and the halt that it sets', async () => {
    const acme = await given([budget(3, { per: ['provider'], on_exceed: 'halt' })]);
    expect((await acme.reserve(2, at('bedrock'))).body.dimensions.provider).toBe('aws');
    expect((await acme.reserve(2, at('AWS'))).body.scope.provider).toBe('aws');
    expect((await acme.reserve(1, at('amazon'))).body.reason_code).toBe('halted');
  });
});

describe('warnings and thresholds', () => {
  const thresholds = [
    { at: 0.5, action: 'warn', obligations: ['SKIP_OPTIONAL_WORK'] },
    { at: 0.8, action: 'warn' },
  ];

  test('obligations begin once used, held and requested pass the fraction', async () => {
    const acme = await given([budget(10, { thresholds })]);
    expect((await acme.reserve(5)).body.obligations).toEqual([]);
    expect((await acme.reserve('0.01')).body).toMatchObject({ obligations: ['SKIP_OPTIONAL_WORK'], warnings: ['cap'] });
  });

  test('each crossing is one event for each counter and window, whatever the nodes and the level do', async () => {
    const acme = await given([budget(10, { thresholds, window: 'day', per: ['user_id'] })]);
    const crossed = async () =>
      (await acme.eventsOf('ThresholdCrossed')).map(({ data }) => [data.scope.user_id, data.at]);
    await atOnce(8, (index) => acme.on(index).reserve(1, as(`${index}`, user('ada'))));
    await atOnce(8, (index) => acme.release(`${index}`));
    await acme.reserve(7, user('ada'));
    expect(await crossed()).toEqual([['ada', 0.5]]);
    await acme.reserve(9, user('bob'));
    clock.advance(86_400_000);
    await acme.other.reserve(6, user('ada'));
    expect((await crossed()).join(' ')).toBe('ada,0.5 bob,0.5 bob,0.8 ada,0.5');
  });

  test('an overrun crosses a threshold; a refusal at the limit and a dry run do not', async () => {
    const acme = await given([budget(10, { thresholds })]);
    await acme.reserve(11);
    await acme.reserve(9, { dry_run: true });
    await acme.reserve(1, as('a'));
    expect(await acme.eventsOf('ThresholdCrossed')).toEqual([]);
    await acme.settle('a', { usage: { cost: 6 } });
    expect(await acme.eventsOf('ThresholdCrossed')).toMatchObject([{ data: { rule_id: 'cap', at: 0.5, level: '6' } }]);
  });

  test('a third of 3 is 1', async () => {
    const acme = await given([budget(3, { kind: 'quota', thresholds: [{ at: 1 / 3, action: 'deny' }] })]);
    expect(statuses(await inTurn(2, () => acme.reserve({})))).toEqual({ 201: 1, 402: 1 });
  });

  test('a soft limit admits, and says so', async () => {
    const acme = await given([budget(1, { on_exceed: 'warn' })]);
    expect((await acme.reserve(3)).body).toMatchObject({ decision: 'ALLOW', warnings: ['cap'], remaining: '0' });
    expect(await acme.eventsOf('ThresholdCrossed')).toMatchObject([{ data: { at: 1 } }]);
  });

  test.each([
    ['first', [0, 1], [201, 201]],
    ['second', [1, 0], [201, 402]],
  ])('with batch work stopped at 2 of 3, a batch request that arrives %s', async (_, order, expected) => {
    const acme = await given([budget(3, { thresholds: [{ at: 0.67, action: 'deny', match: { class: 'batch' } }] })]);
    const commands = [as('batch', { estimate: { cost: 2 }, ...batch }), as('other', { estimate: { cost: 1 } })];
    const results = await acme.batch(order.map((index) => ({ command: 'reserve', ...commands[index] })));
    expect(results.map(({ status }) => status)).toEqual(expected);
  });
});

describe('degrade', () => {
  const degradable = model('big', { degradable: true });
  const rule = budget(10, { thresholds: [{ at: 0.5, action: 'degrade', to: 'small' }] });

  test('only a degradable request is degraded; any other passes the threshold, and stops at the limit', async () => {
    const acme = await given([rule]);
    expect((await acme.reserve(tokens(5000), degradable)).body.decision).toBe('ALLOW');
    const degraded = {
      decision: 'DEGRADE',
      dimensions: { model: 'small', provider: 'south' },
      reserved: { cost: '0.1' },
    };
    for (const node of [acme, acme.other])
      expect(await node.reserve(tokens(1000), as('a', degradable))).toMatchObject({ status: 201, body: degraded });
    expect((await acme.settle('a', { usage: tokens(500) })).body.charged.cost).toBe('0.05');
    expect((await acme.reserve(tokens(4000), model('big'))).body.decision).toBe('ALLOW');
    expect((await acme.reserve(tokens(1000), model('big'))).status).toBe(402);
    expect((await acme.reserve(tokens(1000), degradable)).body.decision).toBe('DEGRADE');
    expect((await acme.reserve(tokens(9000), degradable)).status).toBe(402);
    expect(await acme.eventsOf('ThresholdCrossed')).toHaveLength(1);
  });

  test.each([
    ['the allow list', [], { part: { models: ['big'] } }, {}],
    ['its own rules', [budget(0, { id: 'none', match: { model: 'small' } })], {}, {}],
    ['the capabilities', [], {}, { requires: ['tools'] }],
  ])('a substitute that fails %s is not used', async (_, rules, rest, asked) => {
    const acme = await given([rule, ...rules], rest);
    const { body } = await acme.reserve(tokens(6000), { ...degradable, ...asked });
    expect(body).toMatchObject({ decision: 'ALLOW', dimensions: { model: 'big' } });
    expect((await acme.reserve(tokens(6000), { ...degradable, ...asked })).body.rule_id).toBe('cap');
  });

  test('substitutes form a chain, and never a loop', async () => {
    const step = (from, to) => rate(1, { id: from, match: { model: from }, on_exceed: 'degrade', to });
    const acme = await given([step('big', 'small'), step('small', 'free'), step('free', 'big')]);
    const answers = await inTurn(4, () => acme.reserve(tokens(1), degradable));
    expect(answers.map(({ body }) => body.dimensions?.model ?? body.rule_id)).toEqual(['big', 'small', 'free', 'big']);
    expect(answers[3].status).toBe(429);
  });
});

describe('halts', () => {
  test('a halt stops admissions on every node until it is lifted, and never a charge or an ending', async () => {
    const acme = await given([]);
    for (const id of ['a', 'b']) await acme.other.reserve(1, as(id, user('ada')));
    const halt = { halt_id: 'stop/ada', match: { tenant_id: acme.tenant_id, user_id: 'ad*' }, reason: 'a loop' };
    expect((await acme.post('/v1/halts', halt)).status).toBe(201);
    expect((await second.post('/v1/halts', halt)).headers.get('idempotent-replayed')).toBe('true');
    expect((await acme.post('/v1/halts', { ...halt, reason: 'other' })).status).toBe(409);
    const halted = { status: 403, body: { decision: 'DENY', reason_code: 'halted' } };
    expect(await acme.other.reserve(1, user('ada'))).toMatchObject(halted);
    expect(await acme.other.attempt('a', { attempt_id: '2' })).toMatchObject(halted);
    expect((await acme.reserve(1, user('bob'))).status).toBe(201);
    const reports = [await acme.charge('a', { attempt_id: '1' }), await acme.settle('a'), await acme.release('b')];
    expect(statuses(reports)).toEqual({ 200: 3 });
    expect((await acme.call('DELETE', '/v1/halts/stop%2Fada')).status).toBe(200);
    expect((await acme.other.reserve(1, user('ada'))).status).toBe(201);
    expect((await acme.call('DELETE', '/v1/halts/none')).status).toBe(404);
  });

  test('a rule halts its own scope once, and the halt outlasts the window', async () => {
    const acme = await given([rate(2, { per: ['session_id'], on_exceed: 'halt' })]);
    const send = (session_id, node = 0, rest = {}) => acme.on(node).reserve({}, { subject: { session_id }, ...rest });
    await inTurn(2, () => send('s'));
    await send('s', 0, { dry_run: true });
    expect(await acme.eventsOf('Halted')).toEqual([]);
    expect(statuses(await atOnce(20, (index) => send('s', index)))).toEqual({ 403: 20 });
    clock.advance(3_600_000);
    const { body } = await send('s');
    expect(await acme.eventsOf('Halted')).toMatchObject([{ data: { halt_id: body.halt_id, rule_id: 'rate' } }]);
    expect((await send('t')).status).toBe(201);
    await acme.call('DELETE', `/v1/halts/${body.halt_id}`);
    expect((await send('s', 1)).status).toBe(201);
  });
});

test('a shadow rule counts and reports, and refuses nothing', async () => {
  const shadow = { mode: 'shadow' };
  const acme = await given([
    budget(1, { ...shadow, on_exceed: 'halt' }),
    rate(1, shadow),
    permits(1, { ...shadow, per: ['user_id'] }),
  ]);
  expect((await acme.reserve(1)).body.shadow).toBeUndefined();
  expect((await acme.reserve(1)).body.shadow).toEqual([
    { rule_id: 'cap', reason_code: 'budget_exhausted' },
    { rule_id: 'rate', reason_code: 'rate_exceeded' },
  ]);
  expect((await acme.reserve(tokens(1), model('novel'))).status).toBe(201);
  expect((await acme.balance('cap')).held).toBe('2');
});

test('a dry run is answered with 200, and takes and writes nothing', async () => {
  const acme = await given([budget(1), rate(1)]);
  const before = await first.events();
  const dry = (cost, rest = {}) => acme.reserve(cost, as('a', { dry_run: true, ...rest }));
  for (const answer of await atOnce(3, () => dry(1)))
    expect(answer).toMatchObject({ status: 200, body: { decision: 'ALLOW' } });
  expect(await dry(2)).toMatchObject({ status: 200, body: { decision: 'DENY', reason_code: 'budget_exhausted' } });
  expect(await dry(1, { tenant_id: 'stranger' })).toMatchObject({
    status: 200,
    body: { reason_code: 'unknown_tenant' },
  });
  expect(await first.events()).toEqual(before);
  expect((await acme.reserve(1, as('a'))).status).toBe(201);
});

describe('settle: true', () => {
  test('it admits and settles in one call, once', async () => {
    const acme = await given([budget(3)]);
    for (const node of [acme, acme.other]) expect((await node.reserve(2, as('a', { settle: true }))).status).toBe(201);
    expect((await acme.reservation('a')).body).toMatchObject({
      status: 'settled',
      charged: { cost: '2' },
      estimated: false,
    });
    expect(await acme.balance('cap')).toMatchObject({ used: '2', held: '0' });
    expect((await acme.reserve(2, { settle: true })).status).toBe(402);
  });

  test('it needs a free permit and keeps none, so any number fit through one', async () => {
    const acme = await given([permits(1)]);
    const one = { command: 'reserve', estimate: { cost: 1 }, settle: true };
    expect(statuses(await acme.batch(Array.from({ length: 500 }, (_, n) => as(`${n}`, one))))).toEqual({ 201: 500 });
    const results = await acme.batch([as('a', one), as('b', { ...one, settle: false }), as('c', one)]);
    expect(results.map(({ status }) => status)).toEqual([201, 201, 429]);
  });
});
