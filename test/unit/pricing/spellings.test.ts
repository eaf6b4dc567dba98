import * as fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { Fault } from '#contracts/problem';
import { usage as usageSchema } from '#contracts/usage';
import { createPrices } from '#pricing/price-list';

const NOW = Date.parse('2027-01-04T12:00:00Z');
const prices = createPrices({});
const charge = (body, model, beside?) => prices.chargeProviderUsage(body, { model }, NOW, beside);

const camelCased = (value) =>
  typeof value === 'object' && value !== null && !Array.isArray(value)
    ? Object.fromEntries(
        Object.entries(value).map(([name, item]) => [
          name.replace(/_(.)/g, (_, letter) => letter.toUpperCase()),
          camelCased(item),
        ]),
      )
    : value;

describe('1,000 in, of which 900 are read from the cache, and 100 out, of which 60 are thinking', () => {
  const chat = { prompt_tokens: 1000, completion_tokens: 100, total_tokens: 1100 };
  const cached = { prompt_tokens_details: { cached_tokens: 900 } };
  const thinking = { completion_tokens_details: { reasoning_tokens: 60 } };
  const anthropic = { input_tokens: 100, cache_read_input_tokens: 900, output_tokens: 100 };
  const langChain = {
    input_tokens: 1000,
    output_tokens: 100,
    total_tokens: 1100,
    input_token_details: { cache_read: 900, audio: 0 },
    output_token_details: { reasoning: 60 },
  };
  const aiSdk = {
    inputTokens: 1000,
    inputTokenDetails: { noCacheTokens: 100, cacheReadTokens: 900, cacheWriteTokens: 0 },
    outputTokens: 100,
    outputTokenDetails: { textTokens: 40, reasoningTokens: 60 },
    totalTokens: 1100,
    reasoningTokens: 60,
    cachedInputTokens: 900,
  };
  test.each([
    ['OpenAI', { ...chat, ...cached, ...thinking }],
    ['an SDK in camel case', camelCased({ ...chat, ...cached, ...thinking })],
    ['DeepSeek', { ...chat, prompt_cache_hit_tokens: 900, prompt_cache_miss_tokens: 100 }],
    ['DeepSeek, in both spellings', { ...chat, ...cached, prompt_cache_hit_tokens: 900 }],
    ['Mistral', { ...chat, num_cached_tokens: 900 }],
    ['Moonshot and Together', { ...chat, cached_tokens: 900, reasoning_tokens: 60 }],
    ['Groq, with its times', { ...chat, ...cached, queue_time: 0.2, prompt_time: 0.01, total_time: 1 }],
    ['LiteLLM', { ...chat, ...cached, cache_read_input_tokens: 900, cache_creation_input_tokens: 0 }],
    ['xAI, with thinking apart', { ...chat, ...cached, ...thinking, completion_tokens: 40, num_sources_used: 0 }],
    ['xAI, with the cache apart too', { ...chat, ...cached, ...thinking, prompt_tokens: 100, completion_tokens: 40 }],
    ['thinking apart, and no total', { prompt_tokens: 1000, completion_tokens: 40, ...cached, ...thinking }],
    ['Anthropic', anthropic],
    ["an imitator of Anthropic's", { ...anthropic, cached_tokens: 900 }],
    ['Bedrock', { ...camelCased(anthropic), cacheReadInputTokenCount: 900, totalTokens: 1100 }],
    [
      "Bedrock's invocation metrics",
      {
        'amazon-bedrock-invocationMetrics': {
          inputTokenCount: 100,
          cacheReadInputTokenCount: 900,
          outputTokenCount: 100,
          invocationLatency: 812,
          firstByteLatency: 305,
        },
      },
    ],
    ['Cursor', { tokenUsage: { inputTokens: 100, outputTokens: 100, cacheReadTokens: 900, cacheWriteTokens: 0 } }],
    ['Pydantic AI', { input_tokens: 1000, output_tokens: 100, cache_read_tokens: 900, requests: 1 }],
    [
      'Gemini, with thinking only in its total',
      { promptTokenCount: 1000, cachedContentTokenCount: 900, candidatesTokenCount: 40, totalTokenCount: 1100 },
    ],
    [
      'Gemini Live',
      { promptTokenCount: 1000, cachedContentTokenCount: 900, responseTokenCount: 40, thoughtsTokenCount: 60 },
    ],
    [
      "Gemini's Interactions",
      {
        total_input_tokens: 1000,
        total_cached_tokens: 900,
        total_output_tokens: 40,
        total_thought_tokens: 60,
        input_tokens_by_modality: [{ modality: 'text', tokens: 1000 }],
      },
    ],
    ['the AI SDK', aiSdk],
    ["the AI SDK's result of several steps", { usage: { inputTokens: 1, outputTokens: 1 }, totalUsage: aiSdk }],
    ["the AI SDK, with a stream's first usage as raw", { ...aiSdk, raw: { ...anthropic, output_tokens: 1 } }],
    ['the AI SDK 5, from Anthropic', { inputTokens: 100, outputTokens: 100, totalTokens: 200, cachedInputTokens: 900 }],
    [
      'a provider for the AI SDK',
      { inputTokens: { total: 1000, noCache: 100, cacheRead: 900 }, outputTokens: { total: 100, reasoning: 60 } },
    ],
    [
      'the AI SDK 5, with the usage of its provider',
      { usage: { inputTokens: 100, outputTokens: 100 }, providerMetadata: { anthropic: { usage: anthropic } } },
    ],
    [
      'the AI SDK 4, from OpenAI',
      {
        usage: { promptTokens: 1000, completionTokens: 100, totalTokens: 1100 },
        providerMetadata: { openai: { cachedPromptTokens: 900 } },
      },
    ],
    [
      'the AI SDK 4, from Anthropic',
      {
        usage: { promptTokens: 100, completionTokens: 100, totalTokens: 200 },
        providerMetadata: { anthropic: { cacheReadInputTokens: 900, cacheCreationInputTokens: null } },
      },
    ],
    ['the AI SDK, with a raw that cannot be read', { ...aiSdk, raw: { output_tokens: 100 } }],
    [
      "OpenAI's agents, request by request",
      {
        inputTokens: 1000,
        outputTokens: 100,
        inputTokensDetails: [{ cached_tokens: 400 }, { cached_tokens: 500 }],
        requestUsageEntries: [{ inputTokens: 450 }, { inputTokens: 550 }],
      },
    ],
    [
      'Codex',
      {
        input_tokens: 1000,
        cached_input_tokens: 900,
        cache_write_input_tokens: 0,
        output_tokens: 100,
        reasoning_output_tokens: 60,
      },
    ],
    [
      "Claude's agents",
      { ...camelCased(anthropic), webSearchRequests: 0, contextWindow: 200_000, maxOutputTokens: 64_000 },
    ],
    [
      'Pydantic AI, with its details',
      { input_tokens: 1000, output_tokens: 100, cache_read_tokens: 900, details: anthropic },
    ],
    [
      'Gemini, with thinking among the candidates',
      {
        promptTokenCount: 1000,
        cachedContentTokenCount: 900,
        candidatesTokenCount: 100,
        thoughtsTokenCount: 60,
        totalTokenCount: 1100,
      },
    ],
    ['Gemini, with thinking alone', { promptTokenCount: 1000, cachedContentTokenCount: 900, totalTokenCount: 1100 }],
    [
      'LangChain, with its chunks added up',
      { usage_metadata: langChain, response_metadata: { usage: { prompt_tokens: 9000, completion_tokens: 500 } } },
    ],
    ['LangChain', langChain],
    ["LangChain's message", { content: 'hi', usage_metadata: langChain, response_metadata: { tokenUsage: chat } }],
    ["LangChain's serialised message", { lc: 1, id: ['AIMessage'], kwargs: { usage_metadata: langChain } }],
  ])('are read from %s', (_, body) => {
    expect(charge(body, 'gpt-5')).toMatchObject({ unpriced: false });
    expect(charge(body, 'gpt-5').usage).toEqual({
      input_tokens: 1000,
      cache_read_tokens: 900,
      output_tokens: 100,
      cost: '0.0012375',
    });
  });
});

describe('3,000 written to the cache, 2,000 of them for an hour', () => {
  const lifetimes = { ephemeral_5m_input_tokens: 1000, ephemeral_1h_input_tokens: 2000 };
  const anthropic = { input_tokens: 0, output_tokens: 0, cache_creation_input_tokens: 3000, cache_creation: lifetimes };
  const cacheDetails = [
    { ttl: '1h', inputTokens: 2000 },
    { ttl: '5m', inputTokens: 1000 },
  ];
  test.each([
    ['Bedrock', { inputTokens: 0, outputTokens: 0, cacheWriteInputTokens: 3000, cacheDetails }],
    ['LangChain', { input_tokens: 3000, output_tokens: 0, input_token_details: { cache_creation: 0, ...lifetimes } }],
    [
      'LiteLLM',
      {
        prompt_tokens: 3000,
        completion_tokens: 0,
        prompt_tokens_details: { cache_creation_tokens: 3000, cache_creation_token_details: lifetimes },
      },
    ],
    [
      'the AI SDK',
      { inputTokens: 3000, outputTokens: 0, inputTokenDetails: { cacheWriteTokens: 3000 }, raw: anthropic },
    ],
    [
      "the AI SDK 5's provider metadata",
      { usage: { inputTokens: 0, outputTokens: 0 }, providerMetadata: { anthropic: { usage: anthropic } } },
    ],
  ])('are read from %s', (_, body) => {
    expect(charge(body, 'claude-sonnet-4-5').usage).toMatchObject({ cache_write_1h_tokens: 2000, cost: '0.01575' });
  });
});

const MILLION = { input_tokens: 1_000_000, output_tokens: 0 };
const THOUSAND = { input_tokens: 1000, output_tokens: 0 };
const search = (type?) => ({ type: 'web_search_call', status: 'completed', action: type && { type } });
const grounded = (...webSearchQueries) => ({
  candidates: [{ groundingMetadata: { webSearchQueries } }],
  usageMetadata: { promptTokenCount: 0 },
});
const byok = { cost: 0.001, is_byok: true };

test.each([
  ['audio in LangChain', 'gemini-2.5-flash', { ...MILLION, input_token_details: { audio: 1_000_000 } }, '1'],
  ['Ollama', 'gpt-5', { prompt_eval_count: 1e6, eval_count: 0, eval_duration: 9, context: [1], done: true }, '1.25'],
  ['a total of embeddings', 'voyage-3.5', { object: 'list', usage: { total_tokens: 1e6 } }, '0.06'],
  ["the AI SDK's embeddings", 'text-embedding-3-small', { usage: { tokens: 1e6 } }, '0.02'],
  ['a batch result', 'gpt-5', { custom_id: 'a', response: { body: { usage: MILLION } } }, '0.625'],
  ["LangChain's flex", 'gpt-5', { ...MILLION, input_token_details: { flex: 0, flex_cache_read: 1e6 } }, '0.0625'],
  ["Groq's standard tier", 'gpt-5', { service_tier: 'on_demand', usage: MILLION }, '1.25'],
  ['fast in the US', 'claude-opus-4-8', { ...MILLION, speed: 'fast', inference_geo: 'us' }, '11'],
  ['a batch in the US', 'claude-opus-4-8', { ...MILLION, service_tier: 'batch', inference_geo: 'us' }, '2.75'],
  ['opened pages', 'gpt-5', { usage: MILLION, output: [search('search'), search('open_page'), search()] }, '1.27'],
  [
    'searches told twice',
    'gpt-5',
    { usage: MILLION, output: [search()], tool_usage: { web_search: { num_requests: 2 } } },
    '1.27',
  ],
  ['a file search', 'gpt-5', { usage: MILLION, output: [{ type: 'file_search_call' }] }, '1.2525'],
  ["Gemini 3's distinct queries", 'gemini-3-flash-preview', grounded('a', 'b', 'a', ''), '0.028'],
  ["Gemini 2's grounded prompt", 'gemini-2.5-flash', grounded('a', 'b'), '0.035'],
  ["xAI's cost", 'grok-4', { ...MILLION, cost_in_usd_ticks: 698_592_000, num_sources_used: 3 }, '0.0698592'],
  ["Perplexity's cost", 'sonar', { ...MILLION, cost: { request_cost: 0.005, total_cost: 0.006 } }, '0.006'],
  [
    'a cost under your own key',
    'any',
    { ...MILLION, ...byok, cost_details: { upstream_inference_cost: 0.02 } },
    '0.021',
  ],
  ['a fee without the upstream cost', 'gpt-5', { ...MILLION, ...byok }, '1.25'],
  ['a cost that is none', 'gpt-5', { ...MILLION, cost: -1 }, '1.25'],
  ['a fee that only its size tells', 'any', { ...MILLION, cost: 0, cost_details: { upstream_inference_cost: 2 } }, '2'],
  ['a cost alone', 'any', { usage: { cost: 0.4, input_characters: 500 } }, '0.4'],
  ['a total of a reranking', 'voyage-3.5', { results: [], usage: { total_tokens: 1e6 } }, '0.06'],
  [
    "OpenAI's usual cache lifetime",
    'gpt-5.6-sol',
    {
      ...THOUSAND,
      input_tokens_details: { cache_write_tokens: 1000, cache_write_tokens_details: { ttl_30m_tokens: 1000 } },
    },
    '0.005',
  ],
  [
    "fast, in the AI SDK's copy of a stream's start",
    'claude-opus-4-8',
    { inputTokens: 1000, outputTokens: 100, raw: { ...THOUSAND, output_tokens: 1, speed: 'fast' } },
    '0.015',
  ],
  [
    "compaction that LangChain's counts leave out",
    'claude-sonnet-4-5',
    {
      usage_metadata: THOUSAND,
      response_metadata: { usage: { ...THOUSAND, iterations: [{ ...THOUSAND, type: 'compaction' }] } },
    },
    '0.006',
  ],
  [
    "a cost of only one of the AI SDK's steps",
    'gpt-5',
    { totalUsage: MILLION, providerMetadata: { openrouter: { usage: { promptTokens: 5, cost: 0.001 } } } },
    '1.25',
  ],
  ["the AI SDK's flex", 'gpt-5', { usage: MILLION, providerMetadata: { openai: { serviceTier: 'flex' } } }, '0.625'],
  [
    "grounding in Google's Python SDK",
    'gemini-2.5-flash',
    { ...grounded(), candidates: [{ grounding_metadata: { web_search_queries: ['a'] } }] },
    '0.035',
  ],
  [
    'grounding in the AI SDK',
    'gemini-2.5-flash',
    { usage: { inputTokens: 0 }, providerMetadata: { google: grounded('a').candidates[0] } },
    '0.035',
  ],
  ['an image whose output has no details', 'gpt-image-1.5', { input_tokens: 0, output_tokens: 1000 }, '0.032'],
  [
    'cached images',
    'gpt-image-1',
    {
      ...THOUSAND,
      input_tokens_details: { image_tokens: 1000 },
      cached_tokens: 1000,
      cached_tokens_details: { cached_image_tokens: 1000, cached_text_tokens: 0 },
    },
    '0.0025',
  ],
  [
    'the image tool',
    'gpt-5',
    {
      usage: MILLION,
      tools: [{ type: 'image_generation', model: 'gpt-image-1' }],
      output: [{ type: 'image_generation_call' }],
      tool_usage: { image_gen: { input_tokens: 1000, output_tokens: 1000 } },
    },
    '1.295',
  ],
])('%s: %s is priced in full', (_, model, body, cost) => {
  expect(charge(body, model)).toMatchObject({ usage: { cost }, unpriced: false });
});

test.each([
  [{ ...MILLION, server_tool_use: { mapLookups: 2 } }, 'provider:server_tool_use.map_lookups'],
  [{ ...MILLION, container_time: 1.5 }, 'provider:container_time'],
  [{ ...MILLION, input_tokens_details: [{ modality: 'SMELL', tokenCount: 2 }] }, 'provider:input_tokens_details.smell'],
  [{ usage: MILLION, tool_usage: { shell: { minutes: 2 } } }, 'provider:shell.minutes'],
  [{ usage: MILLION, output: ['a', 'a', 'b'].map((container_id) => ({ container_id })) }, 'code_sessions'],
])('%j keeps its count as %s, and is marked', (body, name) => {
  expect(charge(body, 'gpt-5')).toMatchObject({
    usage: { cost: '1.25', [name]: 2 },
    lines: [{ no_price_for: [name] }],
    unpriced: true,
  });
});

test.each([
  ['gemini-2.5-flash', { promptTokenCount: 1e6, trafficType: 'ON_DEMAND_PRIORITY' }, 'service_tier=priority'],
  ['claude-haiku-4-5', { ...MILLION, speed: 'fast' }, 'speed=fast'],
  ['claude-haiku-4-5', { ...MILLION, inference_geo: 'eu' }, 'inference_geo=eu'],
  ['amazon.nova-pro-v1:0', { usage: MILLION, serviceTier: { type: 'reserved' } }, 'service_tier=reserved'],
  ['amazon.nova-pro-v1:0', { usage: MILLION, performanceConfig: { latency: 'optimized' } }, 'speed=optimized'],
])('%s with %j is marked', (model, body, setting) => {
  expect(charge(body, model)).toMatchObject({ lines: [{ no_price_for: [setting] }], unpriced: true });
});

test('audio is marked where the list has only the rates of text', () => {
  const body = { ...THOUSAND, input_tokens_details: { audio_tokens: 1000 } };
  expect(charge(body, 'gpt-4o-audio-preview').lines).toMatchObject([{ no_price_for: ['provider:input_audio_tokens'] }]);
  expect(charge(body, 'gpt-audio')).toMatchObject({ usage: { cost: '0.032' }, unpriced: false });
});

test("Cohere's billed units are kept, though none of them is known", () => {
  expect(charge({ meta: { billed_units: { search_units: 2 } } }, 'rerank-v3.5')).toMatchObject({
    usage: { 'provider:search_units': 2 },
    unpriced: true,
  });
});

test.each([{ $metadata: { requestId: 'r1' } }, { ResponseMetadata: { RequestId: 'r1' } }])(
  "Bedrock's id for the request is read from %j",
  (around) => expect(charge({ ...around, usage: MILLION }, 'gpt-5').responseId).toBe('r1'),
);

test('any number of unknown counts keeps their sum, in a charge of valid size', () => {
  const extra = Object.fromEntries(Array.from({ length: 100 }, (_, index) => [`<${index}> ${'x'.repeat(99)}`, 1]));
  const { usage } = charge({ ...MILLION, ...extra }, 'gpt-5');
  expect(usageSchema.parse(usage)).toMatchObject({ cost: '1.25', 'provider:others': 88 });
});

test('any body is refused with its field, or gives valid usage', async () => {
  const names = ['usage', 'raw', 'prompt_tokens', 'input_tokens', 'output_tokens', 'total_tokens', 'cached_tokens'];
  const more = ['cache_read_input_tokens', 'cache_creation', 'ephemeral_1h_input_tokens', 'cost', 'seconds', 'total'];
  const around = ['output', 'candidates', 'tool_usage', 'image_gen', 'tools', 'iterations', 'model', 'speed', 'id'];
  const key = fc.constantFrom(...names, ...more, ...around, 'constructor');
  const body = fc.dictionary(key, fc.oneof(fc.nat(1000), fc.anything({ key, maxDepth: 3, maxKeys: 4 })));
  const property = fc.property(body, (given) => {
    let usage;
    try {
      ({ usage } = charge({ input_tokens: 5, ...JSON.parse(JSON.stringify(given)) }, 'gpt-5'));
    } catch (error) {
      return void expect(error).toBeInstanceOf(Fault);
    }
    expect(usageSchema.parse(usage)).toEqual(usage);
  });
  await fc.assert(property, { seed: 12, numRuns: 3000 });
});
