import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { setField } from '#metering/request/json-edit';
import { BEDROCK, CHAT, GEMINI, MESSAGES, read, RESPONSES } from './calls.js';

const capped = (call, maxOutputTokens) => JSON.parse(call.prepare({ maxOutputTokens }).body);

test('an edit changes its field and no other character', () => {
  const body = (model, limit, options, end) =>
    `\t{ "seed" : 9007199254740993, "2":1.50,"1":"\\u00e9\\\\", "mod\\u0065l" :\n${model} ,` +
    `"messages":[{"model":"x","content":"\\"max_tokens\\": 5}"}], "max_tokens": ${limit},` +
    `"stream":true,"stream_options": {${options} }${end}\n}\n`;
  const sent = read(CHAT, body('"a"', '9e2', '', '')).prepare({ model: 'b', maxOutputTokens: 10 }).body;
  expect(sent).toBe(body('"b"', '10', '"include_usage":true', ''));
});

test('setting a field agrees with parsing, on any JSON', async () => {
  const name = fc.constantFrom('a', 'b', '"', '\\');
  const value = fc.oneof(
    fc.jsonValue({ maxDepth: 2 }),
    fc.dictionary(name, fc.jsonValue({ maxDepth: 1 }), { maxKeys: 3 }),
  );
  await fc.assert(
    fc.property(fc.dictionary(name, value), name, name, fc.nat(2), (given, outer, inner, indent) => {
      const json = JSON.stringify(given, null, indent);
      const object = JSON.parse(json);
      const within = object[outer]?.constructor === Object ? object[outer] : {};
      expect(JSON.parse(setField(json, [outer, inner], 7))).toEqual({ ...object, [outer]: { ...within, [inner]: 7 } });
    }),
    { seed: 12, numRuns: 200 },
  );
});

test('a field that is repeated is set everywhere', () => {
  expect(setField('{"a":1,"b":2,"a":3}', ['a'], 0)).toBe('{"a":0,"b":2,"a":0}');
});

test.each([
  [CHAT, { model: 'gpt-5' }, undefined, { max_completion_tokens: 900 }],
  [CHAT, { model: 'prod' }, 'azure', { max_completion_tokens: 900 }],
  [CHAT, { model: 'gpt-oss-120b' }, undefined, { max_tokens: 900 }],
  [CHAT, { model: 'mistral-large-latest' }, 'mistral', { max_tokens: 900 }],
  [CHAT, { model: 'gpt-4o', max_tokens: 5000 }, 'openai', { max_tokens: 900 }],
  [CHAT, { model: 'gpt-5', max_completion_tokens: null }, 'openai', { max_completion_tokens: 900 }],
  [CHAT, { model: 'llama', max_tokens: -1 }, undefined, { max_tokens: 900 }],
  [CHAT, { model: 'deepseek-chat', max_completion_tokens: 50 }, undefined, { max_tokens: 50 }],
  ['/v1/completions', { model: 'gpt-3.5-turbo-instruct' }, undefined, { max_tokens: 16 }],
  [RESPONSES, { model: 'gpt-5' }, undefined, { max_output_tokens: 900 }],
  [GEMINI, {}, undefined, { generationConfig: { maxOutputTokens: 900 } }],
  [
    GEMINI,
    { generation_config: { max_output_tokens: '999' } },
    undefined,
    { generation_config: { max_output_tokens: 900 } },
  ],
  [
    `${BEDROCK}/converse`,
    { inferenceConfig: { topP: 1 } },
    undefined,
    { inferenceConfig: { topP: 1, maxTokens: 900 } },
  ],
  ['/model/meta.llama3-8b-instruct-v1:0/invoke', {}, undefined, { max_gen_len: 900 }],
])('a cap on %s %j at %s goes in the field that is obeyed', (path, body, provider, changes) => {
  expect(read(path, body, { provider }).prepare({}).body).toBeUndefined();
  expect(capped(read(path, body, { provider }), 900)).toEqual({ ...body, ...changes });
});

test('a limit is held for each answer, and is not raised by a cap', () => {
  const call = read(CHAT, { model: 'm', n: 3, max_tokens: 100 });
  expect(call.admission).toMatchObject({ bound: { output_tokens: 300 }, answers: 3 });
  expect(call.admission.estimate).not.toHaveProperty('output_tokens');
  expect(call.prepare({ maxOutputTokens: 4096 })).toMatchObject({ body: undefined, maxOutputTokens: undefined });
  expect(read('/v1/completions', { prompt: ['a', 'b'], best_of: 4 }).admission.answers).toBe(8);
});

test('a cap keeps the thinking budget valid', () => {
  const call = read(MESSAGES, { max_tokens: 64_000, thinking: { type: 'enabled', budget_tokens: 32_000 } });
  expect(capped(call, 2000).thinking).toEqual({ type: 'enabled', budget_tokens: 1999 });
  expect(capped(call, 1024).thinking).toEqual({ type: 'disabled' });
});

test('a degrade changes the model where the route has it', () => {
  expect(read(GEMINI, {}).prepare({ model: 'lite' })).toMatchObject({
    path: '/v1beta/models/lite:generateContent',
    body: undefined,
  });
  expect(read(`${BEDROCK}/converse`, {}).prepare({ model: 'a:0' }).path).toBe('/model/a%3A0/converse');
  expect(read('/openai/deployments/d/chat/completions', {})).toMatchObject({
    degradable: false,
    admission: { dimensions: { model: 'd' } },
  });
});

test('a signed request is never changed', () => {
  const call = read(`${BEDROCK}/converse`, {}, { headers: { authorization: 'AWS4-HMAC-SHA256 Credential=x' } });
  expect([call.degradable, call.prepare({}).body, call.prepare({ maxOutputTokens: 5 })]).toEqual([
    false,
    undefined,
    undefined,
  ]);
});

const cached = (cache_control) => ({ system: [{ type: 'text', text: 'a', cache_control }] });
const counted = { countTokens: () => 992 };

test.each([
  [MESSAGES, cached({ type: 'ephemeral' }), { cache_write_tokens: 1000 }],
  [MESSAGES, { ...cached({ ttl: '5m' }), cache_control: { ttl: '1h' } }, { cache_write_1h_tokens: 1000 }],
  [`${BEDROCK}/converse`, { system: [{ cachePoint: { type: 'default' } }] }, { cache_write_tokens: 1000 }],
  [RESPONSES, { prompt_cache_options: { mode: 'explicit' } }, { cache_write_tokens: 1000 }],
  [CHAT, { modalities: ['text', 'audio'], max_tokens: 100 }, { output_tokens: 100, output_audio_tokens: 100 }],
  [MESSAGES, { tools: [{ type: 'web_search_20250305', max_uses: 3 }] }, { web_searches: 3 }],
  [
    RESPONSES,
    { tools: [{ type: 'web_search' }, { type: 'code_interpreter' }] },
    { web_searches: 10, code_sessions: 1 },
  ],
  [GEMINI, { tools: { google_search: {} } }, { web_searches: 10 }],
  ['/v1/responses/compact', {}, { output_tokens: 4096 }],
  ['/v1/embeddings', {}, { output_tokens: 0 }],
])('the bound of %s %j has what is dearer', (path, body, dearer) => {
  expect(read(path, body, counted).admission.bound).toMatchObject(dearer);
});

test.each([
  [RESPONSES, { service_tier: 'ultrafast' }, { service_tier: 'ultrafast' }],
  [CHAT, { service_tier: 'auto' }, {}],
  [
    MESSAGES,
    { speed: 'fast', inference_geo: 'us', service_tier: 'standard_only' },
    { speed: 'fast', inference_geo: 'us' },
  ],
  [GEMINI, { serviceTier: 'flex' }, { service_tier: 'flex' }],
  [`${BEDROCK}/converse`, { serviceTier: { type: 'priority' } }, { service_tier: 'priority' }],
])('%s %j is admitted at its own price', (path, body, expected) => {
  const { model: _, ...dimensions } = read(path, body).admission.dimensions;
  expect(dimensions).toEqual(expected);
});

test.each([
  [RESPONSES, { previous_response_id: 'unknown' }, true],
  [RESPONSES, { conversation: 'c' }, true],
  [RESPONSES, { input: [{ type: 'item_reference', id: 'i' }] }, true],
  [RESPONSES, { input: [{ content: [{ type: 'input_file', file_id: 'f' }] }] }, true],
  [RESPONSES, { tools: [{ type: 'mcp' }] }, true],
  [RESPONSES, { input: [{ type: 'additional_tools', tools: [{ type: 'web_search' }] }] }, true],
  [
    RESPONSES,
    { input: [{ type: 'configuration_update', tools: { add: [{ definition: { type: 'file_search' } }] } }] },
    true,
  ],
  [MESSAGES, { tools: [{ type: 'wait_20261101' }] }, undefined],
  [
    MESSAGES,
    { messages: [{ content: [{ type: 'tool_addition', tool: { definition: { type: 'web_search_20260318' } } }] }] },
    true,
  ],
  [RESPONSES, { tools: [{ type: 'function' }, { type: 'shell', environment: { type: 'local' } }] }, undefined],
  [MESSAGES, { messages: [{ content: [{ type: 'document', source: { type: 'url' } }] }] }, true],
  [MESSAGES, { tools: [{ name: 'mine' }, { type: 'bash_20250124' }] }, undefined],
  [GEMINI, { cachedContent: 'c' }, true],
  [GEMINI, { contents: [{ parts: [{ fileData: { fileUri: 'u' } }] }] }, true],
  [GEMINI, { tools: [{ functionDeclarations: [{ parameters: { properties: { fileData: {} } } }] }] }, undefined],
])('%s %j has input that cannot be seen: %s', (path, body, unseen) => {
  expect(read(path, body).admission.unseen_input).toBe(unseen);
});

test('no value in any field makes reading or preparing a request throw', async () => {
  const names =
    `model n best_of prompt tools input messages thinking stream stream_options max_tokens modalities ttl type
    generationConfig responseModalities fallbacks cache_control source inlineData reasoning toolConfig image`.split(
      /\s+/,
    );
  const odd = fc.oneof(fc.jsonValue({ maxDepth: 1 }), fc.constant({ toString: 0 }));
  const { body } = fc.letrec((tie) => ({
    body: fc.dictionary(
      fc.constantFrom(...names),
      fc.oneof({ maxDepth: 2 }, odd, tie('body'), fc.array(tie('body'), { maxLength: 1 })),
    ),
  }));
  const paths = [CHAT, RESPONSES, MESSAGES, GEMINI, `${BEDROCK}/converse`, '/v1/completions', '/v1/images/edits'];
  await fc.assert(
    fc.property(fc.constantFrom(...paths), body, (path, fields) => {
      JSON.parse(read(path, fields).prepare({ model: 'm', maxOutputTokens: 5 }).body ?? '{}');
    }),
    { seed: 12, numRuns: 300 },
  );
});
