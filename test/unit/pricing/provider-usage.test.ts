import { describe, expect, test } from 'vitest';
import { Fault } from '#contracts/problem';
import { createPrices } from '#pricing/price-list';

const NOW = Date.parse('2027-01-04T12:00:00Z');
const prices = createPrices({
  prices: [{ model: 'my-llama', per_million: { input_tokens: '1', output_tokens: '1' } }],
});
const charge = (body, attributes = {}) => prices.chargeProviderUsage(body, attributes, NOW);
const chat = { prompt_tokens: 1000, completion_tokens: 482, completion_tokens_details: { reasoning_tokens: 448 } };
const responses = { input_tokens: 1000, output_tokens: 482, output_tokens_details: { reasoning_tokens: 448 } };
const gemini = {
  promptTokenCount: 900,
  toolUsePromptTokenCount: 100,
  candidatesTokenCount: 34,
  thoughtsTokenCount: 448,
};

describe('shapes', () => {
  test.each([
    ['a chat response', { choices: [{ message: { content: 'private' } }], usage: chat }],
    ['bare chat usage', chat],
    ['a total above the parts', { prompt_tokens: 1000, completion_tokens: 34, total_tokens: 1482 }],
    ['null details', { ...chat, prompt_tokens_details: null, total_tokens: null }],
    ["Groq's last chunk", { usage: null, x_groq: { usage: chat } }],
    ['bare Responses usage', responses],
    ['the last Responses event', { type: 'response.completed', response: { usage: responses } }],
    [
      "Anthropic's last delta",
      {
        type: 'message_delta',
        delta: {},
        usage: { input_tokens: 1000, output_tokens: 482, cache_read_input_tokens: 0, iterations: null },
      },
    ],
    ['a Gemini response', { usageMetadata: gemini }],
    ['bare Gemini usage', gemini],
    [
      'Gemini in snake case',
      {
        usage_metadata: {
          prompt_token_count: 1000,
          candidates_token_count: 34,
          thoughts_token_count: 448,
          cached_content_token_count: null,
        },
      },
    ],
    ["Bedrock's last event", { metadata: { usage: { inputTokens: 1000, outputTokens: 482 } } }],
    ['Cohere', { usage: { billed_units: { input_tokens: 1000, output_tokens: 482 }, tokens: { input_tokens: 1500 } } }],
  ])('%s bills reasoning once and keeps only counts', (_, body) => {
    expect(charge(body, { model: 'gpt-5' })).toEqual({
      usage: { input_tokens: 1000, output_tokens: 482, cost: '0.00607' },
      lines: [{ model: 'gpt-5', provider: 'openai', rates: { input_tokens: '1.25', output_tokens: '10' } }],
      unpriced: false,
    });
  });

  test("Anthropic's and Bedrock's cache counts are added to input", () => {
    const expected = { input_tokens: 12_307, cache_write_tokens: 12_304, output_tokens: 550, cost: '0.054399' };
    const anthropic = {
      input_tokens: 3,
      cache_creation_input_tokens: 12_304,
      cache_read_input_tokens: 0,
      output_tokens: 550,
    };
    const bedrock = { inputTokens: 3, cacheWriteInputTokens: 12_304, outputTokens: 550 };
    expect(charge({ model: 'claude-sonnet-4-5', usage: anthropic }).usage).toEqual(expected);
    expect(charge({ usage: bedrock }, { model: 'global.anthropic.claude-sonnet-4-5-20250929-v1:0' }).usage).toEqual(
      expected,
    );
  });

  test('one-hour writes and web searches are resources of their own', () => {
    const usage = {
      input_tokens: 0,
      output_tokens: 0,
      cache_creation_input_tokens: 3000,
      cache_creation: { ephemeral_5m_input_tokens: 1000, ephemeral_1h_input_tokens: 2000 },
      server_tool_use: { web_search_requests: 2 },
    };
    expect(charge(usage, { model: 'claude-sonnet-4-5' }).usage).toEqual({
      input_tokens: 3000,
      output_tokens: 0,
      cache_write_tokens: 1000,
      cache_write_1h_tokens: 2000,
      web_searches: 2,
      cost: '0.03575',
    });
  });

  test('seconds of audio are rounded up', () => {
    const { usage } = charge({ usage: { type: 'duration', seconds: 59.2 } }, { model: 'whisper-1' });
    expect(usage).toMatchObject({ audio_seconds: 60, cost: '0.006' });
  });

  test.each([
    [undefined, 'flex', '0.003035'],
    ['priority', 'default', '0.00607'],
    ['priority', undefined, '0.01214'],
    ['batch', 'default', '0.003035'],
  ])('asking for the tier %s and getting %s costs %s', (asked, service_tier, cost) => {
    expect(charge({ service_tier, usage: chat }, { model: 'gpt-5', service_tier: asked }).usage.cost).toBe(cost);
  });
});

describe('iterations', () => {
  const step = (type, input_tokens, model) => ({ type, input_tokens, output_tokens: 0, model });
  const linesOf = (input_tokens, iterations) => {
    const { usage, lines } = charge({
      model: 'claude-haiku-4-5',
      usage: { input_tokens, output_tokens: 0, iterations },
    });
    return [usage.cost, ...lines.map((line) => [line.model, line.usage.cost])];
  };

  test('that the top-level counts leave out are further lines', () => {
    expect(
      linesOf(1000, [
        step('compaction', 5000),
        step('message', 1000),
        step('advisor_message', 2000, 'claude-opus-4-5'),
      ]),
    ).toEqual(['0.016', ['claude-haiku-4-5', '0.001'], ['claude-haiku-4-5', '0.005'], ['claude-opus-4-5', '0.01']]);
  });

  test.each([1000, 3000])('of a fallback are billed once, with %i at the top', (top) => {
    expect(
      linesOf(top, [step('message', 2000, 'claude-opus-4-5'), step('fallback_message', 1000, 'claude-haiku-4-5')]),
    ).toEqual(['0.011', ['claude-haiku-4-5', '0.001'], ['claude-opus-4-5', '0.01']]);
  });

  test('on an unknown model leave the charge partly priced', () => {
    const usage = { input_tokens: 1000, output_tokens: 0, iterations: [step('advisor_message', 5, 'm1')] };
    expect(charge(usage, { model: 'claude-haiku-4-5' })).toMatchObject({
      usage: { input_tokens: 1005, cost: '0.001' },
      unpriced: true,
    });
  });
});

test.each([
  [{ model: 'gpt-5' }, 'gpt-5-2025-08-07', 'gpt-5', 'openai'],
  [{ model: 'gpt-5' }, 'gpt-5-chat-latest', 'gpt-5', 'openai'],
  [{ model: 'gpt-5' }, 'gpt-5-mini', 'gpt-5-mini', 'openai'],
  [{ model: 'gpt-4o' }, 'gpt-4o-2024-05-13', 'gpt-4o-2024-05-13', 'openai'],
  [{ model: 'gpt-5', provider: 'openai' }, 'claude-haiku-4-5', 'claude-haiku-4-5', 'openai'],
  [{ model: 'claude-sonnet-4' }, 'claude-sonnet-4-5', 'claude-sonnet-4-5', 'anthropic'],
  [
    { model: 'us.anthropic.claude-haiku-4-5-20251001-v1:0' },
    'claude-haiku-4-5-20251001',
    'regional.anthropic.claude-haiku-4-5-20251001-v1:0',
    'aws',
  ],
  [{ model: 'my-llama' }, '/weights/llama-8b.gguf', 'my-llama', undefined],
  [{ model: 'my-llama' }, 'gpt-4', 'my-llama', undefined],
  [{ model: 'my-deployment', provider: 'azure' }, 'gpt-5', 'gpt-5', 'azure'],
  [{}, 'gpt-5-2025-08-07', 'gpt-5', 'openai'],
])(
  'a call with %j that is answered by %s keeps its name, and is priced as %s',
  (attributes, served, entry, provider) => {
    const { lines, usage, unpriced } = charge({ model: served, usage: chat }, attributes);
    const [line] = lines;
    expect([line.model, line.provider, unpriced]).toEqual([attributes.model ?? served, provider, false]);
    expect(line.priced_as ?? line.model).toBe(entry);
    // What the line records is enough to price it again.
    const { cost, ...counts } = usage;
    expect(prices.charge(counts, { model: line.model, provider }, NOW, line.served_model).usage.cost).toBe(cost);
  },
);

test.each([
  [{ model: 'gpt-5' }, 'mystery-model'],
  [{ model: 'gpt-5', provider: 'in-house' }, 'gpt-5-mini'],
])('a call with %j that is answered by %s keeps its tokens, unpriced', (attributes, model) => {
  const { usage, unpriced } = charge({ model, usage: chat }, attributes);
  expect([usage, unpriced]).toEqual([{ input_tokens: 1000, output_tokens: 482 }, true]);
});

test.each([
  [{}, ''],
  [{ usage: null, choices: [] }, ''],
  [{ usage: { total_tokens: 5 } }, ''],
  [{ usage: { output_tokens: 5 } }, '.usage.input_tokens'],
  [{ ...chat, prompt_tokens: -1 }, '.prompt_tokens'],
  [{ ...chat, prompt_tokens: 1.5 }, '.prompt_tokens'],
  [{ ...chat, completion_tokens: 1e16 }, '.completion_tokens'],
  [{ ...chat, total_tokens: '9' }, '.total_tokens'],
  [{ ...gemini, thoughtsTokenCount: '448' }, '.thoughtsTokenCount'],
  [{ ...gemini, promptTokensDetails: [{ modality: 'AUDIO', tokenCount: -1 }] }, '.promptTokensDetails.AUDIO'],
  [{ ...chat, details: Object.fromEntries(Array.from({ length: 501 }, (_, index) => [index, 0])) }, ''],
  [{ model: 'a\nb', usage: chat }, '.model'],
  [{ model: 5, usage: chat }, '.model'],
  [{ ...responses, iterations: [null] }, '.iterations'],
  [{ ...responses, iterations: [{ type: 'compaction' }] }, '.iterations.0'],
  [{ ...responses, iterations: [{ input_tokens: 1e15, output_tokens: 0 }] }, '.input_tokens'],
])('body %# is refused, naming its field', (body, field) => {
  expect(() => charge(body)).toThrow(Fault);
  expect(() => charge(body)).toThrow(`provider_usage${field}: `);
});

test('a streamed fallback is priced as the model that answered, not the one that message_start names', () => {
  const step = (type, model, output_tokens) => ({ type, model, input_tokens: 1000, output_tokens });
  const iterations = [step('message', 'claude-haiku-4-5', 0), step('fallback_message', 'claude-opus-4-5', 1000)];
  const body = { model: 'claude-haiku-4-5', usage: { input_tokens: 1000, output_tokens: 1000, iterations } };
  const { usage, lines } = charge(body, { model: body.model });
  expect([usage.cost, ...lines.map(({ served_model }) => served_model)]).toEqual([
    '0.031',
    'claude-opus-4-5',
    undefined,
  ]);
});
