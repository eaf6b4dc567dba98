import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { governedFetch } from '../client/governed.js';
import { budget, service } from '../client/service.js';
import * as answers from '../support/provider-answers.js';
import { CHAT, CONVERSE, GEMINI, google, MESSAGES, openai, RESPONSES } from './sdks.js';

const { ANSWER, chat, chatChunk } = answers;
const SONNET = 'claude-sonnet-4-5';
const never = new Promise(() => {});
const tokens = (prompt_tokens, completion_tokens, more) => ({ prompt_tokens, completion_tokens, ...more });
const measured = (cost) => ({ outcome: 'complete', estimated: false, charged: { cost } });
const settled = (setup) =>
  expect
    .poll(async () => (await setup.booked()).status)
    .toBe('settled')
    .then(setup.booked);

const PROTOCOLS = [
  ['Chat', CHAT, 'gpt-5-mini', '0.000065'],
  ['Responses', RESPONSES, 'gpt-5-mini', '0.000056'],
  ['Messages', MESSAGES, SONNET, '0.054399'],
  ['Gemini', GEMINI, 'gemini-2.5-flash', '0.000155'],
  ['Converse', CONVERSE, 'amazon.nova-pro-v1:0', '0.000144'],
];
const EVERY_SDK = PROTOCOLS.flatMap(([protocol, sdks, ...rest]) =>
  Object.entries(sdks).map(([sdk, call]) => [protocol, sdk, call, ...rest]),
);

describe.each(EVERY_SDK)('%s through %s', (_protocol, _sdk, call, model, cost) => {
  test("is measured, plain and streamed to its end, with the provider's id", async () => {
    const setup = await governedFetch();
    for (const [index, stream] of [false, true].entries()) {
      expect(await call(setup, { model, stream })).toBe(ANSWER);
      const booked = await settled(setup);
      expect(booked).toMatchObject(measured(cost));
      expect(JSON.stringify(booked)).toContain(`req_${index + 1}`);
    }
    expect(JSON.stringify(setup.relay.batches)).not.toContain('wörld');
    expect(setup.errors).toEqual([]);
  });

  test('is marked as an estimate if its stream is cut', async () => {
    const setup = await governedFetch();
    setup.provider.script.push('cut');
    await call(setup, { model, stream: true, retries: 0 }).catch(() => {});
    expect(await settled(setup)).toMatchObject({ outcome: 'interrupted', estimated: true });
  });

  test.each([
    [402, { rules: [budget(0)] }, /Earmark: .*budget/],
    [422, { rules: [{ id: 'size', kind: 'ceiling', resource: 'input_tokens', limit: 1 }] }, /Earmark: .*size/],
    [429, { rules: [{ id: 'hourly', kind: 'rate', limit: 1, window: '1h' }] }, /Earmark: .*hourly/],
    [503, {}, /Earmark: Cannot reach/],
  ])('shows a refusal with status %d, and does not retry it', async (status, policy, message) => {
    const setup = await governedFetch(policy);
    if (status === 429) await setup.earmark.reserve({ estimate: { cost: '1' } });
    if (status === 503) setup.relay.fault = () => 'down';
    const before = setup.sent('reserve').length;
    await expect(call(setup, { model })).rejects.toThrow(message);
    await expect(call(setup, { model, stream: true })).rejects.toThrow(message);
    expect(setup.sent('reserve')).toHaveLength(before + 2);
    expect(setup.provider.requests).toEqual([]);
  });
});

test('five-second calls with no output limit complete: fifty under $10, one in a $1 envelope, one under a ceiling', async () => {
  const [many, enveloped, capped] = await Promise.all(
    [
      { ...budget(10), thresholds: [{ at: 0.5, action: 'warn' }] },
      budget(10),
      { id: 'short', kind: 'ceiling', resource: 'output_tokens', limit: 2000 },
    ].map((rule) => governedFetch({ rules: [rule] })),
  );
  const call = (setup) => {
    setup.provider.otherwise = () => ({ step: sleep(5000) });
    return CHAT.openai(setup, { model: 'gpt-5', retries: 0 });
  };
  const inEnvelope = enveloped.earmark.run({ envelope: true, estimate: { cost: '1' } }, (envelope) =>
    call({ ...enveloped, fetch: envelope.fetch() }),
  );
  const calls = [...Array.from({ length: 50 }, () => call(many)), inEnvelope.then(({ value }) => value), call(capped)];
  expect(await Promise.all(calls)).toEqual(Array(52).fill(ANSWER));

  const limits = [enveloped, capped].map(({ provider }) => provider.requests[0].body.max_completion_tokens);
  expect(limits).toEqual([16_384, 2000]);
  expect(await many.balance()).toMatchObject({ used: '0.01625', held: '0' });
  const { body } = await service.call('GET', `/v1/events?tenant_id=${(await many.booked()).tenant_id}&limit=1000`);
  expect(body.events.length).toBeGreaterThanOrEqual(100);
  expect(body.events.filter(({ type }) => /threshold|halt/i.test(type))).toEqual([]);
});

describe.each(Object.entries(CHAT))('Chat through %s', (_, call) => {
  const answeredAs = (model, usage) => (body) => ({ answer: chat({ ...body, model }, usage) });

  test('a limit counts under the name that it admitted', async () => {
    const rule = {
      id: 'q',
      kind: 'quota',
      resource: 'tokens',
      limit: 10_000,
      window: 'day',
      match: { model: 'prod-chat' },
    };
    const setup = await governedFetch({ rules: [rule] }, { countTokens: () => 1992 });
    setup.provider.otherwise = answeredAs('gpt-5-2025-08-07', tokens(2000, 1000));
    for (let count = 0; count < 10; count++) await call(setup, { model: 'prod-chat', limit: 1000 }).catch(() => {});
    expect(setup.provider.requests).toHaveLength(3);
  });

  test('a name with its own price keeps it', async () => {
    const setup = await governedFetch();
    setup.provider.otherwise = answeredAs('gpt-4', tokens(10_000, 1000));
    await call(setup, { model: 'prod-chat' });
    expect(await setup.booked()).toMatchObject(measured('0.13'));
  });

  test('an unknown model is refused under a spent budget', async () => {
    const setup = await governedFetch({ rules: [budget(0)] });
    await expect(call(setup, { model: 'never-heard-of' })).rejects.toThrow('Earmark: ');
  });

  test('gpt-5 with no output limit and money to spare is sent as it is', async () => {
    const setup = await governedFetch({ rules: [budget(100)] });
    await call(setup, { model: 'gpt-5' });
    await call({ ...setup, fetch }, { model: 'gpt-5' });
    const [governed, direct] = setup.provider.requests;
    expect(governed.text).toBe(direct.text);
  });

  test.each(['deepseek-chat', 'mistral-large-latest'])('a cap for %s is in the field that it obeys', async (model) => {
    const setup = await governedFetch({
      rules: [{ id: 'c', kind: 'ceiling', resource: 'output_tokens', limit: 2000 }],
    });
    expect(await call(setup, { model })).toBe(ANSWER);
    expect(setup.provider.requests).toMatchObject([{ body: { max_tokens: 2000 } }]);
    expect(setup.provider.requests[0].body).not.toHaveProperty('max_completion_tokens');
  });

  const stop = (more) =>
    chatChunk('gpt-5', [{ index: 0, delta: { role: 'assistant', content: ANSWER }, finish_reason: 'stop' }], more);
  const usageChunk = (usage) => chatChunk('gpt-5', [], { usage });

  test.each([
    ['is followed by zeros', [stop(), usageChunk(tokens(40_000, 1000)), usageChunk(tokens(0, 0))]],
    ['is lowered', [stop({ usage: tokens(50_000, 1000) }), usageChunk(tokens(40_000, 1000))]],
    ["is only in Groq's field", [stop({ x_groq: { usage: tokens(40_000, 1000) } })]],
  ])('usage that %s is read', async (_how, pieces) => {
    const setup = await governedFetch();
    setup.provider.otherwise = () => ({ answer: [...pieces, 'data: [DONE]\n\n'] });
    await call(setup, { model: 'gpt-5', stream: true });
    expect(await settled(setup)).toMatchObject(measured('0.06'));
  });

  const xai = { total_tokens: 8500, prompt_tokens_details: { cached_tokens: 4400 } };

  test.each([
    ['gpt-5', tokens(1000, 450, { cost: 0.021 }), '0.021'],
    [
      'deepseek-own',
      tokens(100_000, 500, { prompt_cache_hit_tokens: 98_000, prompt_cache_miss_tokens: 2000 }),
      '0.0006944',
    ],
    ['grok-4', tokens(4000, 100, xai), '0.0168'],
  ])("%s's own way to give usage, %j, costs %s", async (model, usage, cost) => {
    const setup = await governedFetch();
    setup.provider.otherwise = answeredAs(model, usage);
    for (const stream of [false, true]) {
      await call(setup, { model, stream });
      expect(await settled(setup)).toMatchObject(measured(cost));
    }
  });
});

describe.each(Object.entries(MESSAGES))('Messages through %s', (_, call) => {
  const hi = { model: SONNET, limit: 64_000, stream: true, retries: 0 };
  const small = { input_tokens: 9, output_tokens: 9 };

  test.each([
    ['stopped after a word', 'cancelled', (body) => ({ answer: answers.messages(body, small), first: 3, step: never })],
    ['answered with a 500', 'failed', 500],
  ])('"hi" with a limit of 64,000, %s, costs under a cent', async (_how, outcome, reply) => {
    const setup = await governedFetch();
    setup.provider.otherwise = reply;
    await call(setup, { ...hi, stop: true }).catch(() => {});
    const booked = await settled(setup);
    expect(booked).toMatchObject({ outcome, estimated: true });
    expect(Number(booked.charged.cost)).toBeGreaterThan(0);
    expect(Number(booked.charged.cost)).toBeLessThan(0.01);
  });

  test('a stream whose only event is overloaded_error is as a 529', async () => {
    const setup = await governedFetch();
    const error = { type: 'overloaded_error', message: 'Overloaded' };
    setup.provider.otherwise = () => ({ answer: [answers.typed({ type: 'error', error })] });
    await expect(call(setup, hi)).rejects.toBeDefined();
    const booked = await settled(setup);
    expect([booked.outcome, booked.charged.cost ?? '0']).toEqual(['declined', '0']);
  });

  test.each([
    ['claude-opus-4-8', { speed: 'fast' }, '0.15'],
    ['claude-opus-4-8', { inference_geo: 'us' }, '0.0825'],
  ])('%s with %j has its price', async (model, option, cost) => {
    const setup = await governedFetch();
    const usage = { input_tokens: 10_000, output_tokens: 1000, ...option };
    setup.provider.otherwise = (body) => ({ answer: answers.messages(body, usage) });
    await call(setup, { model, limit: 2000, stream: true, fields: option });
    expect(await settled(setup)).toMatchObject(measured(cost));
  });
});

test.each(Object.entries(RESPONSES))('three web searches through %s are charged', async (_, call) => {
  const setup = await governedFetch();
  const search = (id) => ({ type: 'web_search_call', id, status: 'completed', action: { type: 'search', query: 'q' } });
  const usage = { input_tokens: 8000, output_tokens: 500 };
  setup.provider.otherwise = (body) => ({ answer: answers.responses(body, usage, ['a', 'b', 'c'].map(search)) });
  for (const stream of [false, true]) {
    await call(setup, { model: 'gpt-5', stream, fields: { tools: [{ type: 'web_search' }] } });
    expect(await settled(setup)).toMatchObject(measured('0.045'));
  }
});

test('a tier with no price is not charged as the standard one in silence', async () => {
  const setup = await governedFetch();
  setup.provider.otherwise = (body) => ({ answer: { ...answers.responses(body), service_tier: 'ultrafast' } });
  await RESPONSES.openai(setup, { model: 'gpt-5' });
  expect(await setup.booked()).toMatchObject({ unpriced: true });
});

test('a caller who says include_usage: false is not overruled', async () => {
  const setup = await governedFetch();
  const fields = { stream_options: { include_usage: false } };
  expect(await CHAT.openai(setup, { model: 'gpt-4o', stream: true, fields })).toBe(ANSWER);
  expect(setup.provider.requests).toMatchObject([{ body: fields }]);
  expect(await settled(setup)).toMatchObject({ outcome: 'complete', estimated: true });
});

test('a background response that is polled three times is charged once', async () => {
  const setup = await governedFetch({ rules: [budget(100)] });
  const done = answers.responses({ model: 'gpt-5' }, { input_tokens: 200_000, output_tokens: 3000 });
  const waiting = (status) => ({ ...done, status, output: [], usage: null });
  setup.provider.script.push(
    ...[waiting('queued'), waiting('in_progress'), done, done].map((answer) => () => ({ answer })),
  );
  const { responses } = openai(setup);
  const { id } = await responses.create({ model: 'gpt-5', input: 'hi', background: true });
  await responses.retrieve(id);
  expect(await setup.booked()).toMatchObject({ status: 'open' });
  await responses.retrieve(id);
  await responses.retrieve(id);
  expect(await setup.booked()).toMatchObject(measured('0.28'));
  expect(await setup.balance()).toMatchObject({ used: '0.28', held: '0' });
});

test('a route that is not known is refused in its own protocol, and one that is known is recorded', async () => {
  const setup = await governedFetch();
  const refusal = /not a route that it can meter.*estimateOther.*isFree/;
  await expect(openai(setup).post('/rerank', { body: {} })).rejects.toThrow(refusal);
  await expect(openai(setup).decisions.create({ model: 'gpt-5', input: 'hi', questions: [] })).rejects.toThrow(refusal);
  await expect(google(setup).caches.create({ model: 'gemini-2.5-flash' })).rejects.toThrow(refusal);
  expect(setup.provider.requests).toEqual([]);
  await google(setup).models.embedContent({ model: 'gemini-embedding-001', contents: 'hi' });
  expect(await setup.booked()).toMatchObject({
    outcome: 'complete',
    estimated: true,
    dimensions: { provider: 'google' },
  });
});

test("the AI SDK's own usage object is read", async () => {
  const setup = await governedFetch();
  const usage = { input_tokens: 1000, cache_read_input_tokens: 99_000, output_tokens: 200 };
  setup.provider.otherwise = (body) => ({ answer: answers.messages(body, usage) });
  const request = { dimensions: { model: SONNET }, estimate: { input_tokens: 10, output_tokens: 10 } };
  const { reservation } = await setup.earmark.run(request, (operation) =>
    MESSAGES['AI SDK'](
      { ...setup, fetch },
      { model: SONNET, onUsage: (it) => operation.report({ provider_usage: it }) },
    ),
  );
  expect(reservation).toMatchObject(measured('0.0357'));
});
