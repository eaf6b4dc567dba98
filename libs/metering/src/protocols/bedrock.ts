import { countOf, type FieldPath, type Fields, fieldsOf, listOf, parseJson, textOf } from '../fields.js';
import type { Description, Protocol, RequestFacts, Route } from '../protocol.js';
import { typedError } from '../refusal.js';
import { audioPart, filePart, IMAGE, type Media } from '../request/prompt-size.js';
import type { Tally } from '../response/tally.js';
import { describeMessages, readAnthropicPart, readMessages, thinks } from './anthropic.js';
import { readChat } from './openai-chat.js';
import { readPart as readOpenaiPart } from './openai-parts.js';

const METRICS = 'amazon-bedrock-invocationMetrics';
const METRIC_HEADERS = {
  inputTokenCount: 'x-amzn-bedrock-input-token-count',
  outputTokenCount: 'x-amzn-bedrock-output-token-count',
  cacheReadInputTokenCount: 'x-amzn-bedrock-cache-read-input-token-count',
  cacheWriteInputTokenCount: 'x-amzn-bedrock-cache-write-input-token-count',
};
const TIER_HEADER = 'x-amzn-bedrock-service-tier';
const LATENCY_HEADER = 'x-amzn-bedrock-performanceconfig-latency';
const MAX_TOKENS = ['inferenceConfig', 'maxTokens'];

/** Invoke takes each maker's own body. A model that is not here, such as one that makes images, is not paid by the token. */
const INVOKE_LIMITS: readonly [RegExp, FieldPath[]][] = [
  [/nova-(\d+-)?(micro|lite|pro|premier)/, [MAX_TOKENS, ['inferenceConfig', 'max_new_tokens']]],
  [/titan-text/, [['textGenerationConfig', 'maxTokenCount']]],
  [/meta\./, [['max_gen_len']]],
  [/openai\./, [['max_completion_tokens'], ['max_tokens']]],
  [/(mistral|deepseek|qwen|ai21|writer|google|minimax|moonshot(ai)?|nvidia|zai)\.|cohere\.command/, [['max_tokens']]],
];

function readPart(part: Fields): Media | undefined {
  const { source } = fieldsOf(part.image ?? part.document ?? part.video ?? part.audio);
  if (!source) return undefined;
  const { bytes, text, content } = fieldsOf(source);
  if (part.image) return IMAGE;
  if (text ?? content) return undefined;
  return part.audio ? audioPart(bytes) : filePart(bytes, Boolean(part.video));
}

const streams = (path: string): boolean => /stream$/i.test(path);

function readConverse(message: Fields, tally: Tally): void {
  const blocks = listOf(fieldsOf(fieldsOf(message.output).message).content);
  for (const { text, toolUse, reasoningContent } of [...blocks, fieldsOf(fieldsOf(message.contentBlockDelta).delta)]) {
    const reasoning = fieldsOf(reasoningContent);
    tally.see(text, fieldsOf(toolUse).input, reasoning.text ?? fieldsOf(reasoning.reasoningText).text);
  }
  const reason = message.stopReason ?? fieldsOf(message.messageStop).stopReason;
  if (reason) tally.stop(0, reason === 'guardrail_intervened' || reason === 'content_filtered');
  tally.keep(fieldsOf(message.metadata ?? message));
  tally.fail(message.error);
}

const converse: Route = {
  path: /\/model\/.+\/converse(-stream)?$/i,
  readPart,
  describe({ body, path, model }) {
    const extra = fieldsOf(body.additionalModelRequestFields);
    const thinkingName = extra.reasoning_config ? 'reasoning_config' : 'thinking';
    const hosted = listOf(fieldsOf(body.toolConfig).tools).some(({ systemTool }) => systemTool);
    return {
      output: {
        limitFields: [MAX_TOKENS],
        thinkingField: ['additionalModelRequestFields', thinkingName],
        reasons: thinks(extra[thinkingName] ?? extra.reasoningConfig),
      },
      serviceTier: fieldsOf(body.serviceTier).type,
      speed: fieldsOf(body.performanceConfig).latency,
      streams: streams(path),
      // A managed prompt's text is kept at AWS.
      unseenInput: hosted || model.includes(':prompt/'),
    };
  },
  read(message, tally) {
    readConverse(message, tally);
    tally.ended = tally.usageIsFinal;
  },
};

function describeInvoke(request: RequestFacts): Description | undefined {
  const { body, model } = request;
  if (/embed/.test(model)) return { output: { likely: { output_tokens: 0 } } };
  if (body.anthropic_version || /anthropic\./.test(model)) return describeMessages(request);
  const limitFields = INVOKE_LIMITS.find(([name]) => name.test(model))?.[1];
  return limitFields && { output: { limitFields, answers: countOf(body.n ?? body.num_generations) } };
}

const invoke: Route = {
  path: /\/model\/.+\/invoke(-with-response-stream)?$/i,
  readPart: (part) => readAnthropicPart(part) ?? readOpenaiPart(part) ?? readPart(part),
  describe(request) {
    const { headers, path } = request;
    const description = describeInvoke(request);
    const options = { serviceTier: headers.get(TIER_HEADER), speed: headers.get(LATENCY_HEADER) };
    return description && { ...description, ...options, streams: streams(path) };
  },
  readHeaders(headers, tally) {
    const counts = Object.entries(METRIC_HEADERS).map(([name, header]) => [name, countOf(headers.get(header)) ?? 0]);
    const [type, latency] = [headers.get(TIER_HEADER), headers.get(LATENCY_HEADER)];
    tally.keep({
      [METRICS]: counts.some(([, count]) => count) && Object.fromEntries(counts),
      serviceTier: type && { type },
      performanceConfig: latency && { latency },
    });
  },
  read(frame, tally) {
    // A stream's frame holds the model's own event, in base64.
    const bytes = textOf(fieldsOf(frame.chunk).bytes);
    const message = bytes ? fieldsOf(parseJson(Buffer.from(bytes, 'base64').toString())) : frame;
    if (message[METRICS]) tally.stopAll();
    (message.type ? readMessages : message.choices ? readChat : readConverse)(message, tally);
    tally.see(message.generation, message.outputText, message.text, listOf(message.outputs)[0]?.text);
    if (!message[METRICS]) return;
    const metrics = fieldsOf(message[METRICS]);
    // Claude's own events may leave out the cache counts.
    const usage = message.type && {
      cache_read_input_tokens: metrics.cacheReadInputTokenCount,
      cache_creation_input_tokens: metrics.cacheWriteInputTokenCount,
    };
    tally.keep({ [METRICS]: metrics, usage });
    tally.ended = true;
  },
};

export const bedrock: Protocol = {
  routes: [converse, invoke],
  free: /\/model\/.+\/count-tokens$/i,
  paths: /\/(model|guardrail|async-invoke)(\/|$)/i,
  provider: 'aws',
  // AWS's clients read `message`, and would put a `type` before it.
  errorBody: (...refusal) => ({ ...typedError(...refusal), type: undefined }),
};
