import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { budget, model, scene, tokens } from '../support/scene.js';

const { first, given } = await scene();

const chat = (prompt_tokens, completion_tokens, rest = {}) => ({ prompt_tokens, completion_tokens, ...rest });
const own = (name, input_tokens, output_tokens, rest = {}) => ({
  model: name,
  per_million: { input_tokens, output_tokens, ...rest },
});

/** Reserves for the model, settles with the report, and gives the reservation's detail. */
async function call(tenant, dimensions, report, estimate: object = tokens(10, 10)) {
  const operation_id = randomUUID();
  expect(await tenant.reserve(estimate, { operation_id, dimensions })).toMatchObject({ status: 201 });
  expect(await tenant.settle(operation_id, report)).toMatchObject({ status: 200 });
  return (await tenant.reservation(operation_id)).body;
}

const spendOf = async ({ tenant_id }, query = {}) => (await first.get('/v1/spend', { tenant_id, ...query })).body.rows;

const search = { type: 'web_search_call', status: 'completed', action: { type: 'search' } };

test.each([
  ['a deployment with its own price', 'prod-chat', { model: 'gpt-4', usage: chat(10_000, 1000) }, '0.13'],
  ['three web searches', 'gpt-5', { output: [search, search, search], usage: tokens(8000, 500) }, '0.045'],
  ['fast mode', 'claude-opus-4-8', { usage: { ...tokens(10_000, 1000), speed: 'fast' } }, '0.15'],
  ['inference in the US', 'claude-opus-4-8', { usage: { ...tokens(10_000, 1000), inference_geo: 'us' } }, '0.0825'],
  ['a stated cost', 'gpt-5', { usage: chat(1000, 445, { cost: 0.021 }) }, '0.021'],
  ["DeepSeek's cache", 'deep', { usage: chat(100_000, 500, { prompt_cache_hit_tokens: 98_000 }) }, '0.0006944'],
  [
    "the AI SDK's cache",
    'claude-sonnet-4-5',
    { inputTokens: 100_000, inputTokenDetails: { cacheReadTokens: 99_000 }, outputTokens: 200 },
    '0.0357',
  ],
  [
    "xAI's cache beside its prompt",
    'grok-4',
    { usage: chat(4000, 100, { total_tokens: 8500, prompt_tokens_details: { cached_tokens: 4400 } }) },
    '0.0168',
  ],
  ["Groq's stream", 'gpt-5', { usage: null, x_groq: { usage: chat(40_000, 1000) } }, '0.06'],
])('%s is booked at what it cost', async (_, name, provider_usage, cost) => {
  const prices = [own('prod-chat', 10, 30), own('deep', 0.14, 0.28, { cache_read_tokens: 0.0028 })];
  const tenant = await given([budget(10)], { prices });
  expect(await call(tenant, { model: name }, { provider_usage })).toMatchObject({
    charged: { cost },
    estimated: false,
  });
  expect(await spendOf(tenant)).toMatchObject([{ cost, measured_cost: cost, unpriced: 0 }]);
});

test.each([[{ match: { model: 'prod-chat' } }], [{ per: ['model'] }]])(
  'a limit with %j counts under the name that it admitted',
  async (scope) => {
    const tenant = await given([
      { id: 'cap', kind: 'quota', resource: 'tokens', limit: 10_000, window: 'day', ...scope },
    ]);
    const statuses: number[] = [];
    for (let index = 0; index < 10; index++) {
      const { status, body } = await tenant.reserve(tokens(2000, 1000), model('prod-chat'));
      const provider_usage = { model: 'gpt-5-2025-08-07', usage: chat(2000, 1000) };
      if (status === 201) await tenant.settle(body.operation_id, { provider_usage });
      statuses.push(status);
    }
    expect(statuses.filter((status) => status === 201)).toHaveLength(3);
    expect(await tenant.balance('cap', { model: 'prod-chat' })).toMatchObject({ used: '9000', held: '0' });
    expect(await spendOf(tenant, { group_by: 'model' })).toMatchObject([{ model: 'prod-chat', cost: '0.0375' }]);
  },
);

test('a deployment that stands for a known model is held and charged as that model', async () => {
  const tenant = await given([budget(10)], { prices: [{ model: 'prod-chat', provider: 'azure', same_as: 'gpt-5' }] });
  const provider_usage = { model: 'another-name', usage: chat(8000, 500) };
  expect(await call(tenant, { model: 'prod-chat' }, { provider_usage }, tokens(8000, 1000))).toMatchObject({
    reserved: { cost: '0.02' },
    charged: { cost: '0.015' },
    attempts: [
      { lines: [{ model: 'prod-chat', provider: 'azure', priced_as: 'gpt-5', served_model: 'another-name' }] },
    ],
  });
});

test('a loose match is recorded as one, and a dated name is not', async () => {
  const tenant = await given([]);
  const lineOf = async (name) => (await call(tenant, { model: name }, { usage: tokens(1) })).attempts[0].lines[0];
  expect(await lineOf('claude-opus-4-8-turbo')).toMatchObject({ priced_as: 'claude-opus-4-8', loose_match: true });
  expect(await lineOf('claude-opus-4-8-20260527')).not.toHaveProperty('loose_match');
});

test('a tier with no price is marked, whether the list or the policy prices the model', async () => {
  const tenant = await given([budget(100)]);
  const provider_usage = { service_tier: 'ultrafast', usage: tokens(1000) };
  for (const [name, cost] of [
    ['gpt-5', '0.00125'],
    ['big', '1'],
  ]) {
    expect(await call(tenant, { model: name }, { provider_usage }, tokens(5000))).toMatchObject({
      charged: { cost },
      unpriced: true,
      attempts: [{ lines: [{ service_tier: 'ultrafast', no_price_for: ['service_tier=ultrafast'] }] }],
    });
  }
  expect(await spendOf(tenant)).toMatchObject([{ cost: '1.00125', unpriced: 2, unpriced_tokens: 0 }]);
});

test('an estimate covers the speed, region and fees that the charge will have', async () => {
  const tenant = await given([budget(10)]);
  const counts = { ...tokens(10_000, 1000), web_searches: 2 };
  const dimensions = { model: 'claude-opus-4-8', speed: 'fast', inference_geo: 'us' };
  const report = { provider_usage: { usage: tokens(10_000, 1000) }, usage: { web_searches: 2 } };
  const { reserved, charged } = await call(tenant, dimensions, report, counts);
  expect([reserved.cost, charged.cost]).toEqual(['0.185', '0.185']);
  const images = await tenant.reserve({ generated_images: 1 }, model('dall-e-3'));
  expect(images.body.reason_code).toBe('price_unknown');
});

test('a report that is an estimate is marked, until a measured one replaces it', async () => {
  const tenant = await given([budget(10)]);
  const start = { id: 'msg_1', usage: { input_tokens: 1000, cache_read_input_tokens: 9000, output_tokens: 1 } };
  const cut = { provider_usage: start, usage: { output_tokens: 20 }, outcome: 'interrupted' };
  const { operation_id: id, ...detail } = await call(
    tenant,
    { model: 'claude-sonnet-4-5' },
    { ...cut, estimated: true, provider_request_id: 'req_1' },
  );
  expect(detail).toMatchObject({ charged: { output_tokens: 20, cost: '0.006' }, estimated: true });
  expect(await spendOf(tenant)).toMatchObject([{ estimated_cost: '0.006', measured_cost: '0' }]);

  expect((await tenant.charge(id, { attempt_id: '1', ...cut })).body.detail).toMatch(/usage\.output_tokens/);
  await tenant.charge(id, { attempt_id: '1', usage: tokens(1000, 100) });
  expect(await spendOf(tenant)).toMatchObject([{ estimated_cost: '0', measured_cost: '0.0045' }]);
  expect((await tenant.reservation(id)).body.attempts).toMatchObject([
    { estimated: false, provider_request_id: 'req_1', provider_response_id: 'msg_1' },
  ]);
  expect((await tenant.charge(id, { attempt_id: '1', usage: tokens(1), estimated: true })).status).toBe(409);
});
