import { expect, onTestFinished, test, vi } from 'vitest';
import * as answers from '../support/provider-answers.js';
import { governedFetch } from './governed.js';
import { budget } from './service.js';

const CHAT = '/v1/chat/completions';
const RESPONSES = '/v1/responses';
const hi = { model: 'gpt-5', messages: [{ role: 'user', content: 'hi' }] };
const ceiling = { id: 'short', kind: 'ceiling', resource: 'output_tokens', limit: 2000 };
const read = async (response) => (await response).text();

test('under a ceiling of 2,000 output tokens it is capped in place, and its caller is told', async () => {
  const { post, provider, booked } = await governedFetch({ rules: [ceiling] });
  const response = await post(CHAT, '{ "seed": 9007199254740993, "model": "gpt-5", "n": 2 }');
  await response.text();
  expect(provider.requests[0].text).toBe(
    '{ "seed": 9007199254740993, "model": "gpt-5", "n": 2,"max_completion_tokens":1000 }',
  );
  expect(Object.fromEntries(response.headers)).toMatchObject({
    'earmark-max-output': '1000',
    'earmark-operation': (await booked()).operation_id,
  });
});

test.each([
  ['stream_options', { ...hi, stream: true }, 'Extra inputs are not permitted: stream_options'],
  ['max_tokens', { ...hi, model: 'prod-chat' }, "Use 'max_completion_tokens' instead"],
  ['max_completion_tokens', hi, 'extra_forbidden: max_completion_tokens'],
])(
  'a call is sent again, still capped, if the server rejects the %s that was added',
  async (field, request, message) => {
    const { post, provider, booked } = await governedFetch({ rules: [ceiling] });
    provider.otherwise = (body) => (field in body ? { status: 422, answer: { error: { message } } } : {});
    expect(await read(post(CHAT, request))).toContain(answers.ANSWER);
    expect(provider.requests.map(({ body }) => body.max_tokens ?? body.max_completion_tokens)).toEqual([2000, 2000]);
    expect(await booked()).toMatchObject({ outcome: 'complete', attempts: [{}] });
  },
);

test('a signed request that needs a cap is refused, and holds nothing', async () => {
  const { post, provider, booked } = await governedFetch({ rules: [ceiling] });
  const response = await post(
    '/model/amazon.nova-pro-v1:0/converse',
    {},
    { authorization: 'AWS4-HMAC-SHA256 made-up' },
  );
  expect((await response.json()).message).toMatch(/2000 output tokens.*signed/);
  expect([provider.requests, (await booked()).status]).toEqual([[], 'released']);
});

test('a degrade changes a model that the path names', async () => {
  const thresholds = [{ at: 0.000001, action: 'degrade', to: 'gemini-2.5-flash' }];
  const { post, provider } = await governedFetch({ rules: [{ ...budget(100), thresholds }] }, { degradable: true });
  await read(post('/v1beta/models/gemini-2.5-pro:streamGenerateContent?alt=sse', '{ "contents": [] }'));
  expect(provider.requests).toMatchObject([
    { path: '/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse', text: '{ "contents": [] }' },
  ]);
});

test('a renewal carries the usage so far', async () => {
  const { post, provider, sent } = await governedFetch({}, { ttl_ms: 1000 });
  provider.script.push(new Promise(() => {}));
  const reader = (await post(CHAT, { ...hi, model: 'gpt-4o', stream: true })).body.getReader();
  await reader.read();
  await expect.poll(() => sent('extend').at(-1)?.usage.output_tokens).toBeGreaterThan(1);
  await reader.cancel();
});

test('usage that Earmark cannot read is replaced by what was seen', async () => {
  const { post, provider, booked, errors } = await governedFetch();
  provider.script.push((body) => ({ answer: answers.chat(body, { prompt_tokens: 5, completion_tokens: -1 }) }));
  await read(post(CHAT, { ...hi, model: 'gpt-4o' }));
  expect(errors).toMatchObject([{ status: 400 }]);
  expect((await booked()).estimated).toBe(true);
  expect((await booked()).charged.output_tokens).toBeLessThan(20);
});

test('a response that is continued is held at its recorded size', async () => {
  const { post, provider, sent } = await governedFetch();
  provider.script.push((body) => ({ answer: answers.responses(body, { input_tokens: 50_000, output_tokens: 1000 }) }));
  for (const previous_response_id of ['elsewhere', 'resp_1'])
    await read(post(RESPONSES, { model: 'gpt-5', previous_response_id }));
  const [first, second] = sent('reserve');
  expect([first.unseen_input, second.unseen_input]).toEqual([true, undefined]);
  expect(second.bound.input_tokens).toBeGreaterThan(51_000);
});

const background = { model: 'gpt-5', background: true };
const queued = () => ({ answer: { id: 'resp_1', status: 'queued', usage: null } });
const finished = () => ({ answer: answers.responses(background) });

test('a background response that nobody polls is polled by the client', async () => {
  const real = setTimeout;
  const timers = vi
    .spyOn(globalThis, 'setTimeout')
    .mockImplementation((run, ms, ...rest) => real(run, ms === 30_000 && /poll\(id/.test(run) ? 20 : ms, ...rest));
  onTestFinished(() => timers.mockRestore());
  const { post, provider, booked } = await governedFetch();
  provider.script.push(queued, 500, queued, finished);
  await read(post(RESPONSES, background, { authorization: 'Bearer made-up' }));
  await expect.poll(booked).toMatchObject({ outcome: 'complete', estimated: false });
  expect(provider.requests[3]).toMatchObject({
    path: '/v1/responses/resp_1',
    headers: { authorization: 'Bearer made-up' },
  });
});

test('a background stream that is cut is charged by a later poll', async () => {
  const { post, fetch, provider, booked } = await governedFetch();
  provider.script.push('cut', finished);
  await expect(read(post(RESPONSES, { ...background, stream: true }))).rejects.toThrow('terminated');
  await read(fetch(`${provider.url}/v1/responses/resp_1`));
  expect(await booked()).toMatchObject({ outcome: 'complete', estimated: false, charged: { input_tokens: 100 } });
});

test('a background response that is cancelled, or outlasts the client, is an estimate', async () => {
  const { post, earmark, provider, booked } = await governedFetch();
  provider.script.push(queued, () => ({ answer: { id: 'resp_1', status: 'cancelled' } }), queued);
  await read(post(RESPONSES, background));
  await read(post('/v1/responses/resp_1/cancel', ''));
  expect(await booked()).toMatchObject({ outcome: 'cancelled', estimated: true });
  await read(post(RESPONSES, background));
  await earmark.close();
  expect(await booked()).toMatchObject({ outcome: 'interrupted', estimated: true });
});

const million = { input_tokens: 1_000_000, output_tokens: 20 };
const svg_usage = { model: 'gpt-5-mini', input_tokens: 0, output_tokens: 1_000_000, total_tokens: 1_000_000 };

test.each([
  [
    '/v1/images/generations',
    { model: 'gpt-image-1' },
    { usage: { input_tokens: 0, output_tokens: 1000 }, svg_usage },
    '2.04',
  ],
  [
    RESPONSES,
    { model: 'gpt-5' },
    {
      usage: million,
      tools: [{ type: 'image_generation', model: 'gpt-image-1' }],
      tool_usage: { image_gen: { input_tokens: 0, output_tokens: 1000 } },
      output: [{ type: 'image_generation_call', result: 'secret', svg_usage }],
    },
    '3.2902',
  ],
])('the model that writes an SVG image for %s is charged too', async (path, request, answer, cost) => {
  const { post, provider, booked } = await governedFetch();
  provider.script.push(() => ({ answer }));
  await read(post(path, request));
  expect(await booked()).toMatchObject({ estimated: false, charged: { cost } });
  expect(await booked()).not.toHaveProperty('unpriced');
});

test.each([
  [
    'a completion window',
    RESPONSES,
    { ...background, background_options: { completion_window: '2h' } },
    { usage: million, service_tier: 'default' },
  ],
  [
    'a cache that lasts twelve hours',
    RESPONSES,
    { model: 'gpt-5' },
    { usage: { ...million, input_tokens_details: { cache_write_tokens: 9 } }, prompt_cache_options: { ttl: '12h' } },
  ],
  [
    "a search of Vertex's stores",
    '/v1/publishers/google/models/gemini-2.5-flash:generateContent',
    {},
    answers.gemini({ model: 'gemini-2.5-flash' }, { retrievalQueries: ['q'] }),
  ],
])('%s, which has no price, marks the charge and loses none of it', async (_, path, request, answer) => {
  const { post, provider, booked, errors } = await governedFetch({ rules: [budget(100)] });
  provider.script.push(() => ({ answer }));
  await read(post(path, request));
  expect(errors).toEqual([]);
  expect(await booked()).toMatchObject({ outcome: 'complete', unpriced: true });
  expect(Number((await booked()).charged.cost)).toBeGreaterThan(0);
});

test('a call with audio that is cut is charged its input', async () => {
  const { post, provider, booked, errors } = await governedFetch({ rules: [budget(100)] });
  provider.script.push('cut');
  const content = [{ type: 'input_audio', input_audio: { data: 'A'.repeat(640_000) } }];
  await expect(read(post(CHAT, { model: 'gpt-audio', stream: true, messages: [{ content }] }))).rejects.toThrow(
    'terminated',
  );
  expect(errors).toEqual([]);
  expect(await booked()).toMatchObject({ outcome: 'interrupted', estimated: true });
  expect(await booked()).not.toHaveProperty('unpriced');
  expect(Number((await booked()).charged.cost)).toBeGreaterThan(0.03);
});

test('a call that names no model is refused under a spent budget', async () => {
  const { post, provider } = await governedFetch({ rules: [budget(0)] });
  expect(await read(post(CHAT, {}))).toContain('Earmark: ');
  expect(provider.requests).toEqual([]);
});

test('isFree lets an unknown route pass, and no metered one', async () => {
  const { post, provider, sent } = await governedFetch({}, { isFree: () => true });
  await read(post('/tokenize', {}));
  await read(post(CHAT, hi));
  expect([provider.requests.length, sent('reserve').length]).toEqual([2, 1]);
});

test('a body that cannot be read is refused', async () => {
  const { post, provider } = await governedFetch();
  expect(await read(post(CHAT, '{"model":'))).toContain('cannot be told from its body');
  expect(provider.requests).toEqual([]);
});

function upload(model) {
  const form = new FormData();
  form.set('file', new File([Buffer.alloc(160_000)], 'a.mp3'));
  form.set('model', model);
  return form;
}

const details = { input_tokens_details: { text_tokens: 10, image_tokens: 0 } };
const claude = { anthropic_version: 'any', max_tokens: 100 };
const llamaCounts = { 'x-amzn-bedrock-input-token-count': '7', 'x-amzn-bedrock-output-token-count': '9' };
const llamaFrames = answers.invokeFrames([{ generation: 'a' }], { inputTokenCount: 7, outputTokenCount: 9 });
const LLAMA = '/model/meta.llama3-1-8b-instruct-v1:0';
const VERTEX = '/v1/projects/p/locations/l/publishers';

test.each([
  [
    '/v1/images/generations',
    { model: 'gpt-image-1', prompt: 'a' },
    { answer: { usage: { input_tokens: 10, output_tokens: 1000, ...details } } },
    { cost: '0.04005' },
  ],
  [
    '/v1/audio/speech',
    { model: 'tts-1', input: 'Hello' },
    { headers: { 'content-type': 'audio/mpeg' } },
    { input_characters: 5 },
  ],
  [
    '/v1/audio/speech',
    { model: 'gpt-4o-mini-tts', input: 'Hello' },
    { headers: { 'content-type': 'audio/mpeg' } },
    { output_tokens: 8 },
    true,
  ],
  [
    '/v1/audio/transcriptions',
    upload('whisper-1'),
    { answer: { text: 'secret', usage: { type: 'duration', seconds: 60 } } },
    { audio_seconds: 60 },
  ],
  ['/v1/audio/translations', upload('whisper-1'), { answer: { text: 'secret', duration: 8.5 } }, { audio_seconds: 9 }],
  ['/v1/audio/transcriptions', upload('whisper-1'), { answer: { text: 'secret' } }, { audio_seconds: 10 }, true],
  [
    '/v1/audio/transcriptions',
    upload('gpt-4o-transcribe'),
    { answer: { usage: { type: 'tokens', input_tokens: 14, output_tokens: 45 } } },
    { output_tokens: 45 },
  ],
  ['/model/us.anthropic.claude-sonnet-4-5-20250929-v1:0/invoke', claude, {}, { output_tokens: 20 }],
  [
    '/model/us.anthropic.claude-sonnet-4-5-20250929-v1:0/invoke-with-response-stream',
    claude,
    {},
    { output_tokens: 20 },
  ],
  [
    `${LLAMA}/invoke`,
    { prompt: 'a' },
    { answer: { generation: 'secret' }, headers: llamaCounts },
    { output_tokens: 9 },
  ],
  [`${LLAMA}/invoke-with-response-stream`, { prompt: 'a' }, { answer: llamaFrames }, { output_tokens: 9 }],
  [
    `${VERTEX}/anthropic/models/claude-sonnet-4-5@20250929:streamRawPredict`,
    { ...claude, stream: true },
    {},
    { output_tokens: 550 },
  ],
  [
    `${VERTEX}/google/models/gemini-embedding-001:predict`,
    {},
    { answer: { predictions: [{ embeddings: { statistics: { token_count: 6 } } }] } },
    { input_tokens: 6 },
  ],
  [
    RESPONSES,
    { model: 'gpt-5', tools: ['file_search', 'code_interpreter', 'image_generation'].map((type) => ({ type })) },
    {},
    { output_tokens: 20 },
  ],
  [
    '/v1beta/models/gemini-2.5-flash-image:generateContent',
    { tools: [{ googleSearch: {} }, { googleMaps: {} }] },
    {},
    { output_tokens: 50 },
  ],
  [CHAT, { model: 'gpt-audio', modalities: ['audio'] }, {}, { output_tokens: 20 }],
])('%s is admitted under a budget and booked (%#)', async (path, request, reply, charged, estimated) => {
  const { fetch, provider, relay, booked, errors } = await governedFetch({ rules: [budget(100)] });
  provider.script.push(() => reply);
  const body = request instanceof FormData ? request : JSON.stringify(request);
  expect(await read(fetch(provider.url + path, { method: 'POST', body }))).not.toContain('Earmark');
  expect(errors).toEqual([]);
  expect(await booked()).toMatchObject({ outcome: 'complete', charged, estimated: estimated === true });
  expect(JSON.stringify(relay.batches)).not.toContain('secret');
});

test.each([
  ['x.openai.azure.com', 'gpt-5', 'azure'],
  ['api.groq.com', 'llama-3.3-70b-versatile', 'groq'],
  ['openrouter.ai', 'openai/gpt-5', 'openrouter'],
  ['api.deepseek.com', 'deepseek-chat', 'deepseek'],
  ['api.x.ai', 'grok-4', 'x-ai'],
  ['api.mistral.ai', 'mistral-large-latest', 'mistral'],
])('a call for %s is booked to its provider', async (host, model, provider) => {
  // This fetch answers by itself, so nothing is sent to the host.
  const answer = async () => Response.json(answers.chat({ model }));
  const { fetch, booked } = await governedFetch({ rules: [budget(100)] }, { fetch: answer });
  await read(fetch(`https://${host}${CHAT}`, { method: 'POST', body: JSON.stringify({ model }) }));
  expect(await booked()).toMatchObject({ dimensions: { provider }, estimated: false });
});
