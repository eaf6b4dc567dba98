// What each provider answers: an object for a plain body, or a list of pieces for a stream.
import { crc32 } from 'node:zlib';

export const CHAT_USAGE = { prompt_tokens: 100, completion_tokens: 20, total_tokens: 120 };
export const ANSWER = 'Héllo, wörld 🌍';

export const data = (value) => `data: ${JSON.stringify(value)}\n\n`;
export const typed = (value) => `event: ${value.type}\n${data(value)}`;

export function awsFrame(type, payload, kind = 'event') {
  const header = (name, value) =>
    Buffer.concat([Buffer.of(name.length), Buffer.from(name), Buffer.of(7, 0, value.length), Buffer.from(value)]);
  const headers = Buffer.concat([header(`:${kind}-type`, type), header(':message-type', kind)]);
  const frame = Buffer.concat([Buffer.alloc(12), headers, Buffer.from(JSON.stringify(payload)), Buffer.alloc(4)]);
  frame.writeUInt32BE(frame.length, 0);
  frame.writeUInt32BE(headers.length, 4);
  frame.writeUInt32BE(crc32(frame.subarray(0, 8)), 8);
  frame.writeUInt32BE(crc32(frame.subarray(0, -4)), frame.length - 4);
  return frame;
}

export function contentTypeOf(answer) {
  if (!Array.isArray(answer)) return 'application/json';
  return Buffer.isBuffer(answer[0]) ? 'application/vnd.amazon.eventstream' : 'text/event-stream';
}

export const chatChunk = (model, choices, more) =>
  data({ id: 'chatcmpl-1', object: 'chat.completion.chunk', model, choices, usage: null, ...more });

export function chat({ model, stream, stream_options }, usage = CHAT_USAGE, more = {}) {
  const message = { role: 'assistant', content: ANSWER };
  const choices = [{ index: 0, message, finish_reason: 'stop' }];
  if (!stream) return { id: 'chatcmpl-1', model, choices, usage, ...more };
  return [
    chatChunk(model, [{ index: 0, delta: message, finish_reason: null }], more),
    chatChunk(model, [{ index: 0, delta: {}, finish_reason: 'stop' }], more),
    ...(stream_options?.include_usage ? [chatChunk(model, [], { usage, ...more })] : []),
    'data: [DONE]\n\n',
  ];
}

const RESPONSE_USAGE = {
  input_tokens: 100,
  input_tokens_details: { cached_tokens: 40 },
  output_tokens: 20,
  total_tokens: 120,
};

export function responses({ model, stream }, usage = RESPONSE_USAGE, tools = []) {
  const content = [{ type: 'output_text', text: ANSWER, annotations: [] }];
  const message = { type: 'message', id: 'msg_1', role: 'assistant', content };
  const output = [...tools, message];
  const response = { id: 'resp_1', object: 'response', created_at: 1, status: 'completed', model, output, usage };
  if (!stream) return response;
  const at = { item_id: 'msg_1', output_index: tools.length, content_index: 0 };
  return [
    { type: 'response.created', response: { ...response, status: 'in_progress', output: [], usage: null } },
    ...tools.flatMap((item, output_index) =>
      ['added', 'done'].map((step) => ({ type: `response.output_item.${step}`, output_index, item })),
    ),
    { type: 'response.output_item.added', output_index: tools.length, item: { ...message, content: [] } },
    { type: 'response.output_text.delta', ...at, delta: ANSWER },
    { type: 'response.output_item.done', output_index: tools.length, item: message },
    { type: 'response.completed', response },
  ].map(typed);
}

const MESSAGE_USAGE = {
  input_tokens: 3,
  cache_creation_input_tokens: 12_304,
  cache_read_input_tokens: 0,
  output_tokens: 550,
};

function messageEvents({ model, stream }, usage = MESSAGE_USAGE) {
  const content = [{ type: 'text', text: ANSWER }];
  const message = { id: 'msg_1', type: 'message', role: 'assistant', model, content, stop_reason: 'end_turn', usage };
  if (!stream) return message;
  const opening = { ...message, content: [], stop_reason: null, usage: { ...usage, output_tokens: 1 } };
  const { output_tokens } = usage;
  return [
    { type: 'message_start', message: opening },
    { type: 'content_block_start', index: 0, content_block: { type: 'text', text: '' } },
    { type: 'content_block_delta', index: 0, delta: { type: 'text_delta', text: ANSWER } },
    { type: 'content_block_stop', index: 0 },
    { type: 'message_delta', delta: { stop_reason: 'end_turn' }, usage: { input_tokens: null, output_tokens } },
    { type: 'message_stop' },
  ];
}

export function messages(request, usage) {
  const answer = messageEvents(request, usage);
  return request.stream ? answer.map(typed) : answer;
}

export function gemini({ model, stream }, groundingMetadata) {
  const usageMetadata = {
    promptTokenCount: 100,
    candidatesTokenCount: 20,
    thoughtsTokenCount: 30,
    totalTokenCount: 150,
  };
  const chunk = (text, candidate, usage) => ({
    candidates: [{ content: { role: 'model', parts: [{ text }] }, index: 0, ...candidate }],
    usageMetadata: usage,
    modelVersion: model,
    responseId: 'gemini-1',
  });
  const last = (text) => chunk(text, { finishReason: 'STOP', groundingMetadata }, usageMetadata);
  if (!stream) return last(ANSWER);
  const first = chunk(ANSWER, {}, { promptTokenCount: 104, totalTokenCount: 104 });
  return [first, last('')].map((event) => `data: ${JSON.stringify(event)}\r\n\r\n`);
}

export function converse({ stream }) {
  const metadata = { usage: { inputTokens: 100, outputTokens: 20, totalTokens: 120 }, metrics: { latencyMs: 5 } };
  const output = { message: { role: 'assistant', content: [{ text: ANSWER }] } };
  if (!stream) return { output, stopReason: 'end_turn', ...metadata };
  return [
    awsFrame('messageStart', { role: 'assistant' }),
    awsFrame('contentBlockDelta', { contentBlockIndex: 0, delta: { text: ANSWER } }),
    awsFrame('contentBlockStop', { contentBlockIndex: 0 }),
    awsFrame('messageStop', { stopReason: 'end_turn' }),
    awsFrame('metadata', metadata),
  ];
}

export function invokeFrames(events, metrics) {
  const last = { ...events.at(-1), 'amazon-bedrock-invocationMetrics': metrics };
  const frame = (event) => awsFrame('chunk', { bytes: Buffer.from(JSON.stringify(event)).toString('base64') });
  return events.with(-1, last).map(frame);
}

export function invoke({ stream }) {
  const answer = messageEvents(
    { model: 'claude-sonnet-4-5-20250929', stream },
    { input_tokens: 100, output_tokens: 20 },
  );
  return stream ? invokeFrames(answer, { inputTokenCount: 100, outputTokenCount: 20 }) : answer;
}

const ROUTES = [
  [/\/chat\/completions/, chat],
  [/\/responses$/, responses],
  [/\/messages(\?|$)|rawPredict/i, messages],
  [/\/embeddings$/, ({ model }) => ({ model, data: [], usage: { prompt_tokens: 8, total_tokens: 8 } })],
  [/generateContent/i, gemini],
  [/\/converse/, converse],
  [/\/invoke/, invoke],
];

/** The usual answer to a request. */
export function answerTo(path, body) {
  const request = { model: /models\/(.+):/.exec(path)?.[1], stream: /stream/.test(path), ...body };
  return ROUTES.find(([route]) => route.test(path))?.[1](request) ?? { data: [] };
}
