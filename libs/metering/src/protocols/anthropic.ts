import { countOf, type Fields, fieldsOf, listOf, textOf } from '../fields.js';
import { type Description, type Protocol, type RequestFacts, type Route, USUAL_TOOL_USES } from '../protocol.js';
import { typedError } from '../refusal.js';
import { encryptedPart, filePart, IMAGE, LINKED, type Media } from '../request/prompt-size.js';
import type { Tally } from '../response/tally.js';

/** The tools that the caller runs. Any other runs at the provider, and its results are input. */
const CALLERS_TOOLS = /^(custom|bash|computer|text_editor|memory|browser|wait)/;

export function readAnthropicPart(part: Fields): Media | undefined {
  if (part.type === 'image') return IMAGE;
  if (part.type === 'redacted_thinking') return encryptedPart(textOf(part.data) ?? '');
  if (part.type === 'container_upload') return LINKED;
  if (part.type !== 'document') return undefined;
  const { type, data } = fieldsOf(part.source);
  return type === 'text' || type === 'content' ? undefined : filePart(data);
}

/** Thinking is billed in full, and shown as a summary or not at all. Undefined if the request leaves it to the model. */
export const thinks = (thinking: unknown): boolean | undefined =>
  thinking ? fieldsOf(thinking).type !== 'disabled' : undefined;

export function describeMessages({ body }: RequestFacts): Description {
  const blocks = listOf(body.messages).flatMap(({ content }) => listOf(content));
  const added = blocks.filter(({ type }) => type === 'tool_addition').map(({ tool }) => fieldsOf(tool).definition);
  const hosted = listOf([body.tools, added].flat()).filter(({ type }) => !CALLERS_TOOLS.test(textOf(type) ?? 'custom'));
  const search = hosted.find(({ type }) => textOf(type)?.startsWith('web_search'));
  // Each fallback model reads the prompt again, and may answer at full length.
  const fallbacks = body.fallbacks === 'default' ? 1 : listOf(body.fallbacks).length;
  return {
    output: {
      limitFields: [['max_tokens']],
      answers: 1 + fallbacks,
      thinkingField: ['thinking'],
      reasons: thinks(body.thinking),
    },
    speed: body.speed,
    region: body.inference_geo,
    streams: Boolean(body.stream),
    continues: textOf(fieldsOf(body.thread).previous_message_id),
    unseenInput: hosted.length + fallbacks + listOf(body.mcp_servers).length > 0,
    fees: search && { web_searches: countOf(search.max_uses) ?? USUAL_TOOL_USES },
  };
}

export function readMessages(event: Fields, tally: Tally): void {
  const delta = fieldsOf(event.delta);
  tally.see(delta.text, delta.thinking, delta.partial_json, delta.content);
  for (const block of listOf(event.content)) tally.see(block.text, block.thinking, block.input);
  const reason = event.stop_reason ?? delta.stop_reason;
  if (reason) tally.stopAll(reason === 'refusal');
  tally.keep(event.type === 'message_start' ? fieldsOf(event.message) : event);
  if (event.type === 'message_stop') tally.ended = true;
  tally.fail(event.error);
}

const messages: Route = {
  // The second is Claude on Vertex.
  path: /(?<!\/threads\/[^/]+)\/messages$|\/models\/claude[^/]*:(stream)?rawPredict$/i,
  readPart: readAnthropicPart,
  describe: describeMessages,
  read: readMessages,
};

export const anthropic: Protocol = {
  routes: [messages],
  free: /\/(messages\/count_tokens|count-tokens:rawPredict|(organizations|user_profiles|tunnels)(\/.*)?|v1\/(agents|environments)(\/(agent|env)_[^/]+)?|[^/]+\/archive|(deployments|automations)\/[^/]+\/pause|dreams\/[^/]+\/cancel)$/i,
  errorBody: typedError,
};
