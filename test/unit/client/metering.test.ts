import { createHash } from 'node:crypto';
import { readFileSync } from 'node:fs';
import * as fc from 'fast-check';
import { getEncoding } from 'js-tiktoken';
import { expect, test } from 'vitest';
import { estimateTokens, promptTokens } from '#client/prompt-size';
import { ProviderCall, spends } from '#client/provider-call';
import { EventMeter, JsonMeter } from '#client/usage-meter';
import { createPrices } from '#pricing/price-list';

const digests = (encoding) =>
  Array.from({ length: 40 }, (_, n) => createHash('sha256').update(String(n)).digest(encoding)).join('');

test('the default estimate is not below a real tokenizer', () => {
  const tokenizer = getEncoding('o200k_base');
  const samples = {
    prose: 'The budget was spent before the end of the month, so the last few calls were turned away.',
    code: readFileSync(import.meta.filename, 'utf8'),
    numbers: JSON.stringify(Array.from({ length: 200 }, (_, n) => n * 37.11)),
    hex: digests('hex'),
    base64: digests('base64'),
    japanese: '今月の予算を使い切ったため、残りの呼び出しは拒否されました。',
    russian: 'Бюджет был исчерпан до конца месяца.',
    hindi: 'महीने के अंत से पहले बजट खत्म हो गया।',
    emoji: '🌍🧾🪙🧑‍🚀',
  };
  for (const [name, text] of Object.entries(samples)) {
    expect(estimateTokens(text), name).toBeGreaterThanOrEqual(tokenizer.encode(text).length);
  }
});

test('an image is not counted as text, and tools are', () => {
  const image = { type: 'image_url', image_url: { url: `data:image/png;base64,${'A'.repeat(1e6)}` } };
  const size = (body) => promptTokens(body, estimateTokens);
  expect(size({ messages: [{ role: 'user', content: [image] }] })).toBeLessThan(3100);
  expect(size({ messages: [], tools: [{ description: 'word '.repeat(900) }] })).toBeGreaterThan(1500);
});

test('the output limit and its cap cover every answer asked for', () => {
  const read = (body) => ProviderCall.read('/v1/chat/completions', JSON.stringify({ model: 'm', ...body }));
  expect(read({ n: 3, max_tokens: 100 }).estimate(estimateTokens).output_tokens).toBe(300);
  expect(JSON.parse(read({ n: 3, max_tokens: 100 }).rewrite(undefined, 90))).toMatchObject({ max_tokens: 30 });
  expect(read({ max_tokens: 100 }).rewrite(undefined, 4096)).toBeUndefined();
});

test('calls that cost nothing are told from those that spend', () => {
  const free = ['/v1/messages/count_tokens', '/v1/threads/t/messages', '/v1/files', '/v1/batches/b/cancel'];
  const paid = ['/v1/messages', '/openai/deployments/d/chat/completions', '/v1/messages/batches', '/v1/images/edits'];
  free.push('/v1/uploads/u/complete', '/v1/sessions/s/archive', '/v1/realtime/calls/c/hangup');
  paid.push('/v1/complete', '/v1/sessions', '/v1/dreams', '/v1/deployments/d/run', '/v1/realtime/calls/c/accept');
  paid.push('/model/m/converse-stream', '/v1/models/m:generateContent', '/v1/models/m:streamRawPredict');
  expect([...free, ...paid].filter(spends)).toEqual(paid);
});

test('usage is read wherever the bytes are split, and text that looks like usage is not', async () => {
  const usage = { prompt_tokens: 7, completion_tokens: 2, something_new: { kept: true } };
  const choices = [{ delta: { content: 'é🌍 "usage": {"prompt_tokens": 0}' }, usage: 'not this' }];
  const text = `data: ${JSON.stringify({ choices })}\n\n`;
  const stream = `${text}data: ${JSON.stringify({ model: 'm', choices: [], usage })}\r\n\r\ndata: [DONE]\n\n`;
  const plain = JSON.stringify({ choices, model: 'm', usage });
  const feed = (meter, whole, size) => {
    const bytes = Buffer.from(whole);
    const passed = [];
    for (let at = 0; at < bytes.length; at += size) passed.push(meter.read(bytes.subarray(at, at + size)));
    expect(meter.report()).toEqual({ outcome: 'complete', provider_usage: { model: 'm', usage } });
    return Buffer.concat(passed).toString();
  };
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: 80 }), (size) => {
      expect(feed(new JsonMeter(), plain, size)).toBe(plain);
      expect(feed(new EventMeter(false), stream, size)).toBe(stream);
      expect(feed(new EventMeter(true), stream, size)).toBe(`${text}data: [DONE]\n\n`);
    }),
    { seed: 1 },
  );
});

test.each([
  { choices: [{ finish_reason: null }], usage: { completion_tokens: 1 } },
  { type: 'response.created', response: { usage: { input_tokens: 0, output_tokens: 0 } } },
  { type: 'response.in_progress', response: { usage: { input_tokens: 0, output_tokens: 0 } } },
])('a running count is not taken for the final usage: %j', (event) => {
  const meter = new EventMeter(false);
  meter.read(Buffer.from(`data: ${JSON.stringify(event)}\n\n`));
  expect(meter.report()).toEqual({ outcome: 'interrupted' });
});

test('blocked output is rejected, and still paid for', () => {
  const meter = new JsonMeter();
  meter.read(Buffer.from('{"choices":[{"finish_reason":"content_filter"}],"usage":{"prompt_tokens":5}}'));
  expect(meter.report()).toEqual({ outcome: 'rejected', provider_usage: { usage: { prompt_tokens: 5 } } });
});

const cached = (cache_control) => ({
  model: 'claude-sonnet-4-6',
  system: [{ type: 'text', text: 'a', cache_control }],
});

test.each([
  [cached({ type: 'ephemeral' }), { cache_write_tokens: 9000 }],
  [cached({ type: 'ephemeral', ttl: '1h' }), { cache_write_1h_tokens: 9000 }],
  [{ model: 'claude-sonnet-4-6', cache_control: { ttl: '1h', type: 'ephemeral' } }, { cache_write_1h_tokens: 9000 }],
  [{ model: 'gpt-audio', modalities: ['text', 'audio'] }, { output_audio_tokens: 100 }],
  [{ model: 'gpt-5', service_tier: 'fast' }, {}],
])('the hold covers the dearer rates that %j asks for', (body, dearer) => {
  const [prices, nowMs] = [createPrices({}), Date.parse('2027-01-04')];
  const call = ProviderCall.read('/v1/chat/completions', JSON.stringify({ ...body, max_tokens: 100 }));
  const held = prices.estimate(
    call.estimate(() => 9000),
    call.dimensions,
    nowMs,
  );
  const used = { input_tokens: 9000, output_tokens: 100, ...dearer };
  expect(held).toBeGreaterThanOrEqual(
    prices.estimate(used, { model: body.model, service_tier: body.service_tier }, nowMs),
  );
});

test("a screenshot is an image, and a tool's arguments are text whatever their type", () => {
  const size = (part) => promptTokens({ input: [part] }, estimateTokens);
  const data = 'A'.repeat(100_000);
  expect(size({ type: 'computer_call_output', output: { type: 'computer_screenshot', image_url: data } })).toBeLessThan(
    3100,
  );
  expect(size({ type: 'image_generation_call', result: data })).toBeLessThan(3100);
  expect(size({ type: 'tool_use', input: { type: 'file', content: data } })).toBeGreaterThan(100_000);
});

test.each([
  [{ status: 'incomplete', incomplete_details: { reason: 'content_filter' } }, 'rejected'],
  [{ status: 'incomplete', incomplete_details: { reason: 'max_output_tokens' } }, 'complete'],
  [{ status: 'failed', error: { code: 'server_error' } }, 'failed'],
  [{ status: 'completed', error: null, incomplete_details: null }, 'complete'],
])('a response with %j is %s, plain or streamed', (fields, outcome) => {
  const usage = { input_tokens: 5, output_tokens: 5 };
  const response = { ...fields, output: [{ status: 'failed' }], usage };
  const [plain, streamed] = [new JsonMeter(), new EventMeter(false)];
  plain.read(Buffer.from(JSON.stringify(response)));
  streamed.read(Buffer.from(`data: ${JSON.stringify({ type: `response.${fields.status}`, response })}\n\n`));
  expect([plain.report(), streamed.report()]).toEqual(Array(2).fill({ outcome, provider_usage: { usage } }));
});

test('a response that is still queued has no usage yet', () => {
  const meter = new JsonMeter();
  meter.read(Buffer.from('{"status":"queued","usage":{"input_tokens":0,"output_tokens":0}}'));
  expect(meter.report()).toEqual({ outcome: 'complete' });
});

test.each(['/v1/chat/completions/', '/v1/chat//completions//', '/v1/Chat/Completions', '/v1/chat/%63ompletions'])(
  '%s is metered as a chat completion',
  (path) => {
    expect([path, path.replace(/chat(\/+)[^/]+/i, 'images$1edits')].map(spends)).toEqual([true, true]);
    expect(ProviderCall.read(path, '{"model":"m"}').rewrite(undefined, 9)).toContain('"max_completion_tokens":9');
  },
);

test('a compaction holds output, and is sent no limit', () => {
  const call = ProviderCall.read('/v1/responses/compact', '{"model":"m"}');
  expect(call.estimate(() => 0).output_tokens).toBe(4096);
  expect(call.estimate(() => 9000)).toEqual({ input_tokens: 9008, output_tokens: 9008 });
  expect(call.rewrite(undefined, 100)).toBeUndefined();
});

test("a legacy completion keeps the provider's default limit", () => {
  const read = (body) => ProviderCall.read('/v1/completions', JSON.stringify({ model: 'm', ...body }));
  expect(read({ n: 2 }).estimate(estimateTokens).output_tokens).toBe(32);
  for (const cap of [undefined, 4096]) expect(JSON.parse(read({}).rewrite(undefined, cap)).max_tokens).toBe(16);
  expect(JSON.parse(read({}).rewrite(undefined, 5)).max_tokens).toBe(5);
  expect(read({ max_tokens: 500 }).rewrite(undefined, undefined)).toBeUndefined();
});

test('a text file counts a token for each byte, and a PDF does not', () => {
  const size = (part) => promptTokens({ input: [part] }, estimateTokens);
  const text = digests('hex').repeat(40);
  const data = btoa(text);
  for (const part of [
    { type: 'input_file', file_data: `data:text/plain;base64,${data}` },
    { type: 'file', file: { file_data: data } },
    { type: 'document', source: { type: 'base64', data } },
  ]) {
    expect(size(part)).toBeGreaterThanOrEqual(text.length);
  }
  expect(size({ type: 'input_file', file_data: `data:application/pdf;base64,${btoa(`%PDF-${text}`)}` })).toBeLessThan(
    7000,
  );
});
