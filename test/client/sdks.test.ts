import { Readable } from 'node:stream';
import Anthropic from '@anthropic-ai/sdk';
import OpenAI from 'openai';
import { expect, test } from 'vitest';
import { all, governedFetch } from './governed.js';
import { ANSWER, CHAT_USAGE } from './provider.js';
import { budget, permits } from './service.js';

const messages = [{ role: 'user', content: 'A secret prompt' }];
const chat = { model: 'gpt-5-mini', messages, max_completion_tokens: 100 };
const claude = { model: 'claude-sonnet-4-6', messages, max_tokens: 1000 };
const CHAT_CHARGE = { status: 'settled', outcome: 'complete', estimated: false, charged: { cost: '0.000065' } };

async function governed(policy, options) {
  const made = await governedFetch(policy, options);
  const { provider, fetch } = made;
  return {
    ...made,
    openai: new OpenAI({ apiKey: 'none', baseURL: `${provider.url}/v1`, fetch }),
    anthropic: new Anthropic({ apiKey: 'none', baseURL: provider.url, fetch }),
  };
}

const outcomes = ({ attempts }) => attempts.map(({ outcome }) => outcome);

test('a plain call is settled with its usage, and no text reaches Earmark', async () => {
  const { openai, provider, relay, sent, booked } = await governed(
    {},
    { labels: () => ({ subject: { user_id: 'u' } }) },
  );
  expect((await openai.chat.completions.create(chat)).choices[0].message.content).toBe(ANSWER);
  expect(await booked()).toMatchObject({ ...CHAT_CHARGE, subject: { user_id: 'u' } });
  expect(provider.requests[0].body).toEqual(chat);
  expect(sent('settle')[0].provider_usage).toEqual({ id: 'chatcmpl-1', model: 'gpt-5-mini', usage: CHAT_USAGE });
  expect(JSON.stringify(relay.batches)).not.toMatch(/secret|wörld/);
});

test.each([false, true])('a chat stream is metered, with a usage chunk only if asked for (%s)', async (asked) => {
  const { openai, booked } = await governed();
  const chunks = await all(
    openai.chat.completions.create({
      ...chat,
      stream: true,
      stream_options: asked ? { include_usage: true } : undefined,
    }),
  );
  expect(chunks.map(({ choices }) => choices.length)).toEqual(asked ? [1, 1, 0] : [1, 1]);
  expect(chunks[0].choices[0].delta.content).toBe(ANSWER);
  expect(await booked()).toMatchObject(CHAT_CHARGE);
});

test('responses, plain and streamed, and embeddings are metered', async () => {
  const { openai, relay, booked } = await governed();
  const charged = { input_tokens: 100, cache_read_tokens: 40, output_tokens: 20 };
  await openai.responses.create({ model: 'gpt-5-mini', input: 'secret' });
  expect(await booked()).toMatchObject({ charged, estimated: false });
  await all(openai.responses.create({ model: 'gpt-5-mini', input: 'secret', stream: true }));
  expect(await booked()).toMatchObject({ charged, estimated: false });
  await openai.embeddings.create({ model: 'text-embedding-3-small', input: 'secret' });
  expect(await booked()).toMatchObject({ charged: { input_tokens: 8 }, estimated: false });
  expect(JSON.stringify(relay.batches)).not.toMatch(/secret|wörld/);
});

test("Anthropic's usage is the same plain and streamed, where counts are cumulative", async () => {
  const { anthropic, booked } = await governed();
  const expected = { outcome: 'complete', charged: { cost: '0.054399', output_tokens: 550 }, estimated: false };
  await anthropic.messages.create(claude);
  expect(await booked()).toMatchObject(expected);
  expect(await anthropic.messages.stream(claude).finalText()).toBe(ANSWER);
  expect(await booked()).toMatchObject(expected);
});

test('a chunk reaches the caller before the next is sent, and leaving the stream is charged as an estimate', async () => {
  const { openai, provider, booked } = await governed();
  provider.script.push(new Promise(() => {}));
  for await (const chunk of await openai.chat.completions.create({ ...chat, stream: true })) {
    expect(chunk.choices[0].delta.content).toBe(ANSWER);
    break;
  }
  await expect.poll(booked).toMatchObject({ outcome: 'cancelled', estimated: true });
  expect((await booked()).charged.output_tokens).toBeLessThan(100);
});

test('a cut stream is charged its opening count, as an estimate', async () => {
  const { anthropic, provider, booked } = await governed();
  provider.script.push('cut');
  await expect(all(anthropic.messages.create({ ...claude, stream: true }))).rejects.toThrow(Error);
  expect(await booked()).toMatchObject({
    outcome: 'interrupted',
    estimated: true,
    charged: { input_tokens: 12_307, output_tokens: 1 },
  });
});

test("a refusal is the SDK's own error, and is neither sent on nor retried", async () => {
  const { openai, anthropic, provider, relay, sent } = await governed({ rules: [budget(0)] });
  const fromOpenai = await openai.chat.completions.create(chat).catch((error) => error);
  expect(fromOpenai).toBeInstanceOf(OpenAI.APIError);
  expect(fromOpenai).toMatchObject({ status: 402, type: 'earmark_refusal', code: 'budget_exhausted' });
  expect(fromOpenai.error.earmark.rule_id).toBe('budget');
  const fromAnthropic = await anthropic.messages.create(claude).catch((error) => error);
  expect(fromAnthropic).toBeInstanceOf(Anthropic.APIError);
  expect(fromAnthropic).toMatchObject({ status: 402, type: 'earmark_refusal' });
  expect(fromAnthropic.error.error.earmark.rule_id).toBe('budget');

  relay.fault = () => 'down';
  await expect(openai.chat.completions.create(chat)).rejects.toMatchObject({ status: 503, code: 'ledger_unavailable' });
  expect(sent('reserve')).toHaveLength(3);
  expect(provider.requests).toEqual([]);
});

test('a 429 from Earmark is retried if the wait is short', async () => {
  const rate = (window) => ({ rules: [{ id: 'rate', kind: 'rate', limit: 1, window }] });
  const short = await governed(rate('1s'));
  await Promise.all([short.openai.chat.completions.create(chat), short.anthropic.messages.create(claude)]);
  expect(short.sent('reserve').length).toBeGreaterThan(2);

  const long = await governed(rate('1h'));
  await long.openai.chat.completions.create(chat);
  await expect(long.openai.chat.completions.create(chat)).rejects.toBeInstanceOf(OpenAI.RateLimitError);
  expect(long.sent('reserve')).toHaveLength(2);
});

test.each([
  ['openai', [429, 500], ['declined', 'failed', 'complete']],
  ['openai', ['reset'], ['failed', 'complete']],
  ['anthropic', [529, 'cut'], ['declined', 'interrupted', 'complete']],
])('retries by %s after %j are attempts of one operation', async (sdk, script, expected) => {
  const { openai, anthropic, provider, sent, booked, errors } = await governed({ rules: [permits(1)] });
  provider.script.push(...script);
  await (sdk === 'openai' ? openai.chat.completions.create(chat) : anthropic.messages.create(claude));
  expect(sent('reserve')).toHaveLength(1);
  expect(outcomes(await booked())).toEqual(expected);
  expect(errors).toEqual([]);
});

test('an error that the SDK throws has already ended its operation', async () => {
  const { openai, provider, booked } = await governed();
  provider.script.push(429, 429, 429);
  await expect(openai.chat.completions.create(chat)).rejects.toThrow('From the provider');
  const reservation = await booked();
  expect(reservation).toMatchObject({ status: 'settled', outcome: 'declined', estimated: false });
  expect(outcomes(reservation)).toHaveLength(3);
  expect(reservation.charged.cost ?? '0').toBe('0');
});

test('a retry can be refused', async () => {
  const { openai, provider, booked } = await governed({ rules: [budget('0.00046')] }, { countTokens: () => 992 });
  provider.script.push(500);
  await expect(openai.chat.completions.create(chat)).rejects.toMatchObject({ status: 402 });
  expect(provider.requests).toHaveLength(1);
  expect(await booked()).toMatchObject({ status: 'settled', outcome: 'failed' });
});

test('an aborted call is charged as an estimate, and ends when no retry comes', async () => {
  const { openai, provider, booked } = await governed();
  provider.script.push('hang');
  const controller = new AbortController();
  const call = openai.chat.completions.create(chat, { signal: controller.signal }).catch((error) => error);
  await expect.poll(() => provider.requests).toHaveLength(1);
  controller.abort();
  expect(await call).toBeInstanceOf(OpenAI.APIUserAbortError);
  await expect.poll(booked).toMatchObject({ status: 'settled', outcome: 'cancelled', estimated: true });
});

test('a degrade and an output cap change the request, and its retry', async () => {
  const thresholds = [{ at: 0.0001, action: 'degrade', to: 'gpt-5-mini' }];
  const { openai, provider, booked } = await governed(
    { rules: [{ ...budget('0.5'), thresholds }] },
    { degradable: true },
  );
  provider.script.push(429);
  await openai.chat.completions.create({ model: 'gpt-5', messages });
  const reservation = await booked();
  expect(reservation).toMatchObject(CHAT_CHARGE);
  const capped = { model: 'gpt-5-mini', messages, max_completion_tokens: expect.any(Number) };
  expect(provider.requests.map(({ body }) => body)).toEqual([capped, capped]);
});

test('a given tokenizer sizes the estimate', async () => {
  const { openai, sent } = await governed({}, { countTokens: () => 1000 });
  await openai.chat.completions.create(chat);
  expect(sent('reserve')[0]).toMatchObject({
    estimate: { input_tokens: 1008 },
    bound: { input_tokens: 1008, output_tokens: 100 },
  });
});

test('free calls pass, and a call of unknown cost needs an estimate', async () => {
  const image = { model: 'dall-e-3', prompt: 'secret' };
  const strict = await governed();
  await strict.openai.models.list();
  await strict.anthropic.messages.countTokens(claude);
  await expect(strict.openai.batches.create({ input_file_id: 'f' })).rejects.toThrow(/estimateOther/);
  expect([strict.provider.requests.length, strict.relay.batches.length]).toEqual([2, 0]);

  const { openai, booked } = await governed({}, { estimateOther: () => ({ cost: '0.04' }) });
  await openai.images.generate(image);
  expect(await booked()).toMatchObject({ outcome: 'complete', charged: { cost: '0.04' }, estimated: true });
});

test('a label that is undefined leaves the fixed one in place', async () => {
  const fixed = { tenant_id: 'fixed', parent: 'envelope', subject: { user_id: 'u' }, dimensions: { class: 'a' } };
  const own = {
    tenant_id: undefined,
    parent: undefined,
    subject: { user_id: undefined },
    dimensions: { class: undefined },
  };
  const { openai, sent } = await governed({}, { ...fixed, labels: () => own });
  await openai.chat.completions.create(chat).catch(() => {});
  expect(sent('reserve')).toMatchObject([fixed]);
});

test.each([
  [{ code: 'UND_ERR_CONNECT_TIMEOUT' }, 'declined'],
  [{ code: 'EHOSTUNREACH', syscall: 'connect' }, 'declined'],
  [{ code: 'ETIMEDOUT', errors: [{ code: 'ETIMEDOUT', syscall: 'connect' }] }, 'declined'],
  [{ code: 'CERT_HAS_EXPIRED' }, 'declined'],
  [{ code: 'ETIMEDOUT', syscall: 'read' }, 'failed'],
])('a call that fails with %j is %s', async (cause, outcome) => {
  const { openai, booked } = await governed(
    {},
    { fetch: () => Promise.reject(new TypeError('fetch failed', { cause })) },
  );
  await expect(openai.chat.completions.create(chat, { maxRetries: 0 })).rejects.toThrow(OpenAI.APIConnectionError);
  expect(outcomes(await booked())).toEqual([outcome]);
});

const post = (fetch, path, body) => fetch(`http://127.0.0.1${path}`, { method: 'POST', body: JSON.stringify(body) });
const upload = () => new File(['sound'], 'a.mp3');

test.each([
  ['JSON', ({ openai }, model) => openai.images.generate({ model, prompt: 'secret' })],
  ['a form', ({ openai }, model) => openai.audio.transcriptions.create({ file: upload(), model })],
  [
    'a streamed form',
    ({ openai }, model) => openai.audio.transcriptions.create({ file: Readable.from([Buffer.from('sound')]), model }),
  ],
  ['a session', ({ openai }, model) => openai.realtime.clientSecrets.create({ session: { type: 'realtime', model } })],
  ['a batch', ({ anthropic }, model) => anthropic.messages.batches.create({ requests: [{ params: { model } }] })],
  ["Bedrock's path", ({ openai }, model) => openai.post(`/model/${encodeURIComponent(model)}/invoke`, { body: {} })],
  ["Vertex's path", ({ openai }, model) => openai.post(`/models/${model}:rawPredict`, { body: {} })],
])('a call that is not paid by the token is governed by the model named in %s', async (_, call) => {
  const bodies = [];
  const fetch = async (url, init) => {
    // The SDK tries a data: URL to learn whether forms are supported.
    if (init) bodies.push(await new Request(url, init).text());
    return Response.json({});
  };
  const sdks = await governed({ models: ['Allowed:1'] }, { fetch, estimateOther: () => ({ cost: '0.04' }) });
  await expect(call(sdks, 'other')).rejects.toThrow('allow list');
  expect(bodies).toEqual([]);
  await call(sdks, 'Allowed:1');
  expect(bodies).toEqual([expect.stringMatching(/sound[^]*Allowed:1|^\{/)]);
  expect(await sdks.booked()).toMatchObject({ dimensions: { model: 'Allowed:1' }, charged: { cost: '0.04' } });
});

test('labels that come later are waited for', async () => {
  const rules = [{ ...budget(0), per: ['user_id'], when_absent: 'skip' }];
  const { openai } = await governed({ rules }, { labels: async () => ({ subject: { user_id: 'u' } }) });
  await expect(openai.chat.completions.create(chat)).rejects.toMatchObject({ code: 'budget_exhausted' });
});

test('an estimate that comes later is waited for', async () => {
  const { openai, booked } = await governed({}, { estimateOther: async () => ({ cost: '0.04' }) });
  await openai.images.generate({ prompt: 'secret' });
  expect(await booked()).toMatchObject({ charged: { cost: '0.04' } });
});

test.each(['metadata', 'dimensions'])('a retry is recognised though its %s differ', async (field) => {
  let calls = 0;
  const labels = () => ({ [field]: { trace: String(calls++) } });
  const { openai, provider, booked } = await governed({ rules: [permits(1)] }, { labels });
  provider.script.push(429);
  await openai.chat.completions.create(chat, { maxRetries: 1 });
  expect(outcomes(await booked())).toEqual(['declined', 'complete']);
});

test("a retry goes to the call with its own labels, and never to another subject's", async () => {
  let own;
  const fail = async () => Response.json({}, { status: 500, headers: { 'retry-after': '60' } });
  const { fetch, sent } = await governed({}, { labels: () => own, fetch: fail });
  const call = async (user_id, job, retries) => {
    own = { subject: { user_id }, metadata: { job } };
    const headers = { 'x-stainless-retry-count': retries };
    const init = { method: 'POST', headers, body: JSON.stringify(chat) };
    await (await fetch('http://127.0.0.1/v1/chat/completions', init)).body.cancel();
  };
  await call('a', 1, 0);
  await call('a', 2, 0);
  await call('b', 1, 1);
  await call('a', 2, 1);
  expect(sent('reserve')).toHaveLength(3);
  expect(sent('attempt')).toMatchObject([{ operation_id: sent('reserve')[1].operation_id }]);
});

test('an error whose body is not read ends after the wait for a retry, and can still be read', async () => {
  const fail = async () => new Response('Broken', { status: 500 });
  const { fetch, booked } = await governed({}, { fetch: fail });
  const response = await post(fetch, '/v1/chat/completions', chat);
  await expect.poll(booked).toMatchObject({ status: 'settled', outcome: 'failed' });
  expect(await response.text()).toBe('Broken');
});
