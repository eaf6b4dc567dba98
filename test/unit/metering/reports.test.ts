import { expect, test } from 'vitest';
import * as answers from '../../support/provider-answers.js';
import { BEDROCK, CHAT, GEMINI, MESSAGES, pass, read, reportOf, RESPONSES } from './calls.js';

const { awsFrame, chatChunk, data, typed } = answers;
const streamed = { model: 'm', stream: true };
const chatReport = (pieces, how, body) => reportOf(read(CHAT, { ...streamed, ...body }), pieces, how);
const word = chatChunk('m', [{ index: 0, delta: { content: 'word' } }]);
const stop = (more, choice) => chatChunk('m', [{ index: 0, delta: {}, finish_reason: 'stop', ...choice }], more);
const usage = { prompt_tokens: 50, completion_tokens: 5 };
const DONE = 'data: [DONE]\n\n';

test.each([
  ['beside a last choice', [word, stop({ usage })]],
  ["in Groq's field", [word, stop({ x_groq: { id: 'r', usage } })]],
  ["in Moonshot's choice", [word, stop({}, { usage })]],
  ['before zeros', [word, stop({ usage }), chatChunk('', [], { usage: { prompt_tokens: 0, completion_tokens: 0 } })]],
  ['after a higher count', [stop({ usage: { ...usage, prompt_tokens: 90 } }), chatChunk('m', [], { usage })]],
  ['beside an empty choice', [stop(), chatChunk('m', [{ index: 0, delta: {} }], { usage })]],
  ['in a chunk with no choices', [stop(), chatChunk('m', undefined, { usage })]],
  ['with no finish reason', [word, chatChunk('m', [], { usage }), DONE]],
  ['as a running count', [chatChunk('m', [{ delta: {} }], { usage }), stop(), DONE]],
  ['with no blank line after it', [stop({ usage }).trimEnd()]],
  ['over two lines', [stop({ usage }).replace(',', ',\ndata:')]],
])("a chat stream's usage is read %s", (_, pieces) => {
  expect(chatReport(pieces)).toEqual({
    outcome: 'complete',
    provider_usage: { id: 'chatcmpl-1', model: 'm', usage },
    provider_request_id: 'chatcmpl-1',
  });
});

test.each([
  ['none', [word, stop(), DONE], 'complete'],
  ['only zeros', [word, stop({ usage: { prompt_tokens: 0, completion_tokens: 0 } }), DONE], 'complete'],
  ['a running count, and no end', [chatChunk('m', [{ delta: { content: 'word' } }], { usage })], 'interrupted', 5],
])('a stream whose usage is %s is an estimate', (_, pieces, outcome, output_tokens = 1) => {
  expect(chatReport(pieces)).toMatchObject({ outcome, estimated: true, usage: { output_tokens } });
});

test.each([
  [
    { prompt_tokens: 13, completion_tokens: 0, total_tokens: 13 },
    { estimated: true, usage: { output_tokens: 1 } },
  ],
  [
    { prompt_tokens: 0, completion_tokens: 70 },
    { estimated: true, usage: { input_tokens: 8, output_tokens: 70 } },
  ],
  [{ prompt_tokens: 13, completion_tokens: 0, total_tokens: 20 }, {}],
  [{ prompt_tokens: 13, completion_tokens: 0, cost: 0.01 }, {}],
])('usage that counts only one side, %j, is an estimate unless the rest can be told', (counts, expected) => {
  const { estimated, usage: floors } = chatReport([word, stop({ usage: counts }), DONE]);
  expect({ estimated, usage: floors }).toEqual(expected);
});

test.each([
  ['claude-sonnet-4-5', undefined, 1],
  ['claude-sonnet-4-5', { type: 'enabled' }, 500],
  ['claude-opus-5-5', undefined, 500],
  ['us.anthropic.claude-fable-5', undefined, 500],
  ['claude-opus-5', { type: 'disabled' }, 1],
])('ten silent seconds of %s with thinking %j count as %d tokens', (model, thinking, output_tokens) => {
  const body = { model, thinking, stream: true };
  const report = reportOf(read(MESSAGES, body), answers.messages(body).slice(0, 1), {
    cut: 'cancelled',
    elapsedMs: 10_000,
  });
  expect(report.usage).toEqual({ output_tokens });
});

test('the usage so far has the input that the provider reported, and no more output than is held', () => {
  const body = { model: 'claude-opus-5-5', stream: true };
  const { meter } = read(MESSAGES, body).prepare({ bound: { output_tokens: 300 } });
  meter.begin(200, new Headers());
  meter.read(Buffer.from(answers.messages(body, { input_tokens: 90_000 })[0]));
  expect(meter.usageSoFar(60_000)).toEqual({ input_tokens: 90_000, output_tokens: 300 });
});

test('the time that deferred work waits is not output', () => {
  const body = { model: 'gpt-5', background: true, background_options: { completion_window: '8h' } };
  const report = reportOf(read(RESPONSES, body), { status: 'cancelled' }, { elapsedMs: 3_600_000 });
  expect(report).toMatchObject({ estimated: true, usage: { output_tokens: 0 } });
});

test('usage is not final while another answer goes on', () => {
  expect(chatReport([stop({ usage })], { cut: 'cancelled' }, { n: 2 })).toMatchObject({ estimated: true });
});

test.each([
  [{ model: 'gpt-4o' }, 1],
  [{ model: 'gpt-5' }, 500],
  [{ model: 'gpt-5', max_completion_tokens: 200 }, 200],
  [{ model: 'gpt-5', reasoning_effort: 'minimal' }, 1],
  [{ model: 'prod', reasoning_effort: 'high' }, 500],
])('ten seconds and a word of %j count as %d tokens', (body, output_tokens) => {
  expect(chatReport([word], { cut: 'cancelled', elapsedMs: 10_000 }, body).usage).toMatchObject({ output_tokens });
});

test("a provider's error has no output however long it took, and keeps the request's id", () => {
  const how = { status: 500, elapsedMs: 60_000, headers: { 'request-id': 'req_1' } };
  expect(reportOf(read(CHAT, { model: 'gpt-5' }), {}, how)).toEqual({
    outcome: 'failed',
    usage: { input_tokens: 8, output_tokens: 0 },
    estimated: true,
    provider_request_id: 'req_1',
  });
});

const overloaded = typed({ type: 'error', error: { type: 'overloaded_error' } });
const [opening] = answers.responses(streamed);

test.each([
  [MESSAGES, [overloaded], 'declined'],
  [MESSAGES, [answers.messages(streamed)[0], overloaded], 'failed'],
  [MESSAGES, [typed({ type: 'error', error: { type: 'api_error' } })], 'failed'],
  [CHAT, [data({ error: { code: 429 } })], 'declined'],
  [CHAT, [word, data({ error: { code: 429 } })], 'failed'],
  [CHAT, { error: { code: 502 } }, 'failed'],
  [RESPONSES, [opening, typed({ type: 'error', code: 'insufficient_quota' })], 'declined'],
  [GEMINI, [data({ error: { code: 503, status: 'UNAVAILABLE' } })], 'declined'],
  [`${BEDROCK}/converse-stream`, [awsFrame('throttlingException', {}, 'exception')], 'declined'],
  [`${BEDROCK}/invoke-with-response-stream`, [awsFrame('internalServerException', {}, 'exception')], 'failed'],
  [CHAT, { choices: [{ finish_reason: 'content_filter' }], usage }, 'rejected'],
  [MESSAGES, { stop_reason: 'refusal', usage }, 'rejected'],
  [GEMINI, { promptFeedback: { blockReason: 'SAFETY' }, usageMetadata: { promptTokenCount: 5 } }, 'rejected'],
  [`${BEDROCK}/converse`, { stopReason: 'guardrail_intervened', usage }, 'rejected'],
])('a success from %s that holds an error or a block (%#) is not complete', (path, answer, outcome) => {
  expect(reportOf(read(path, { model: 'm' }), answer).outcome).toBe(outcome);
});

test.each([
  [{ status: 'incomplete', incomplete_details: { reason: 'content_filter' } }, 'rejected'],
  [{ status: 'incomplete', incomplete_details: { reason: 'max_output_tokens' } }, 'complete'],
  [{ status: 'failed', error: { code: 'server_error' } }, 'failed'],
  [{ status: 'completed', error: null, incomplete_details: null }, 'complete'],
])('a response with %j is %s, plain or streamed', (fields, outcome) => {
  const response = { ...fields, output: [{ status: 'failed' }], usage };
  for (const answer of [response, [data({ type: `response.${fields.status}`, response })]]) {
    expect(reportOf(read(RESPONSES, {}), answer)).toEqual({ outcome, provider_usage: { usage } });
  }
});

test("hosted tools' fees are counted once, plain, streamed and cut", () => {
  const item = (type, more) => ({ type: `${type}_call`, status: 'completed', ...more });
  const tools = [
    item('web_search', { action: { type: 'search', query: 'secret' } }),
    item('web_search', { action: { type: 'open_page' } }),
    item('web_search', { status: 'failed' }),
    item('file_search'),
    item('code_interpreter', { container_id: 'a' }),
    item('shell', { environment: { container_id: 'a' } }),
  ];
  const stream = answers.responses(streamed, undefined, tools);
  const emptied = stream.with(-1, typed({ type: 'response.completed', response: { output: [], usage } }));
  for (const answer of [answers.responses({}, undefined, tools), stream, stream.slice(0, -1), emptied]) {
    const report = reportOf(read(RESPONSES, {}), answer);
    expect(report.usage).toMatchObject({ web_searches: 1, storage_searches: 1, code_sessions: 1 });
    expect(JSON.stringify(report)).not.toContain('secret');
  }
});

test("Gemini's stream is read as a JSON array too", () => {
  const array = `[${answers.gemini(streamed, { webSearchQueries: ['a', 'b', 'a'] }).map((piece) => piece.slice(5))}]`;
  const { report } = pass(read(GEMINI, {}), 'application/json', [Buffer.from(array)]);
  expect(report).toMatchObject({
    usage: { web_searches: 2 },
    provider_usage: { usageMetadata: { promptTokenCount: 100 } },
  });
});

test('the images of one stream are added up', () => {
  const done = typed({ type: 'image_generation.completed', usage: { output_tokens: 5, details: { text_tokens: 1 } } });
  const { provider_usage } = reportOf(read('/v1/images/generations', { model: 'gpt-image-1', n: 2 }), [done, done]);
  expect(provider_usage.usage).toEqual({ output_tokens: 10, details: { text_tokens: 2 } });
});

test('an event without end is passed on once it is too long to hold', () => {
  const { meter } = read(CHAT, streamed).prepare({});
  meter.begin(200, new Headers());
  const megabyte = Buffer.alloc(2 ** 20, 'a');
  const passed = Array.from({ length: 70 }, () => meter.read(megabyte).length);
  expect(passed.reduce((sum, length) => sum + length)).toBe(70 * 2 ** 20);
  expect(meter.report(0)).toMatchObject({ estimated: true });
});

test("cache counts that only Bedrock's metrics give are added to Claude's usage", () => {
  const events = [{ type: 'message_start', message: { usage: { input_tokens: 5 } } }, { type: 'message_stop' }];
  const frames = answers.invokeFrames(events, { inputTokenCount: 5, cacheReadInputTokenCount: 900 });
  const { provider_usage } = reportOf(read(`${BEDROCK}/invoke-with-response-stream`, {}), frames);
  expect(provider_usage.usage).toEqual({ input_tokens: 5, cache_read_input_tokens: 900 });
});
