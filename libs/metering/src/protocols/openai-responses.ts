import { UNKNOWN_COUNT } from '#contracts/hosted-tools';
import { countOf, type Fields, fieldsOf, listOf, textOf, valueAt } from '../fields.js';
import { type Counts, type Description, type Route, USUAL_TOOL_USES } from '../protocol.js';
import type { Tally } from '../response/tally.js';
import { readPart, reasonsAt } from './openai-parts.js';

/** The tools that the caller runs. Any other runs at the provider, and its results are input. */
const CALLERS_TOOLS = /^(function|custom|namespace|computer(_use_preview)?|local_shell|apply_patch)$/;
const FEES: readonly [RegExp, string][] = [
  [/^web_search/, 'web_searches'],
  [/^file_search$/, 'storage_searches'],
  [/^(code_interpreter|shell)$/, 'code_sessions'],
  [/^image_generation$/, 'generated_images'],
];
const LONG_CACHE_WRITES = `${UNKNOWN_COUNT}cache_write_12h_tokens`;
const MIN_COMPACTION_TOKENS = 4096;

function isHosted({ type, environment, execution }: Fields): boolean {
  if (type === 'shell') return (fieldsOf(environment).type ?? 'local') !== 'local';
  return execution !== 'client' && !CALLERS_TOOLS.test(textOf(type) ?? 'function');
}

function feesOf(tools: Fields[], maxUses: number | undefined): Counts {
  const used = FEES.filter(([name]) => tools.some(({ type }) => name.test(textOf(type) ?? '')));
  const usual = (resource: string): number => (resource.endsWith('_searches') ? USUAL_TOOL_USES : 1);
  return Object.fromEntries(
    used.map(([, resource]) => [resource, resource === 'code_sessions' ? 1 : (maxUses ?? usual(resource))]),
  );
}

function storedInput(body: Fields): Pick<Description, 'continues' | 'unseenInput' | 'serviceTier' | 'fees'> {
  // An item of the input can bring tools of its own: a list, or a change to the list.
  const added = listOf(body.input).flatMap(({ tools }) => [tools, fieldsOf(tools).add, fieldsOf(tools).replace]);
  const tools = listOf([body.tools, ...added].flat()).map((it) => fieldsOf(it.definition ?? it.reference ?? it));
  const hosted = tools.filter(isHosted);
  // An item that has only an id is a reference, even without its type.
  const refers = listOf(body.input).some(({ id, type, role }) => id && !type && !role);
  return {
    continues: textOf(body.previous_response_id),
    unseenInput: hosted.length > 0 || refers || Boolean(body.conversation ?? body.prompt),
    serviceTier: body.service_tier,
    fees: feesOf(hosted, countOf(body.max_tool_calls)),
  };
}

/** An output item, less its content. */
function toolUse({ type, status, action, container_id, environment, svg_usage }: Fields): Fields[] {
  if (!textOf(type)?.endsWith('_call')) return [];
  const container = container_id ?? fieldsOf(environment).container_id;
  return [{ type, status, action: { type: fieldsOf(action).type }, container_id: container, svg_usage }];
}

function readResponse(response: Fields, tally: Tally, isOver: boolean): void {
  tally.unfinished = !isOver;
  if (isOver) {
    const items = listOf(response.output);
    // Some servers end a stream with an empty list, having sent each item already.
    if (items.length > 0) tally.tools.output = items.flatMap(toolUse);
    for (const item of tally.outputSeen === 0 ? items : []) {
      tally.see(item.arguments, item.input, item.code, ...listOf(item.content).map(({ text }) => text));
    }
    tally.stop(0, fieldsOf(response.incomplete_details).reason === 'content_filter');
    tally.ended = true;
  }
  tally.keep(response);
  const drawings = tally.tools.output.filter(({ svg_usage }) => svg_usage).map(({ svg_usage }) => ({ svg_usage }));
  if (drawings.length > 0) tally.billing.output = drawings;
  // The usage does not tell these writes from those that last half an hour.
  const writes = countOf(valueAt(response, ['usage', 'input_tokens_details', 'cache_write_tokens']));
  if (writes && fieldsOf(response.prompt_cache_options).ttl === '12h') tally.counts[LONG_CACHE_WRITES] = writes;
  const imageTool = listOf(response.tools).find(({ type }) => type === 'image_generation');
  if (imageTool) tally.billing.tools = [{ type: imageTool.type, model: imageTool.model }];
  if (response.status === 'cancelled') tally.outcome = 'cancelled';
  tally.fail(response.error ?? (response.status === 'failed' && response));
}

function read(message: Fields, tally: Tally): void {
  const type = textOf(message.type);
  if (type === undefined) {
    return readResponse(message, tally, message.status !== 'queued' && message.status !== 'in_progress');
  }
  if (message.response) {
    readResponse(fieldsOf(message.response), tally, /\.(completed|done|incomplete|failed|cancelled)$/.test(type));
  } else if (type === 'response.output_item.done') tally.tools.output.push(...toolUse(fieldsOf(message.item)));
  else if (type === 'error') tally.fail(message.error ?? message);
  else if (type !== 'response.audio.delta') tally.see(textOf(message.delta));
}

function deferredTier({ background_options: options }: Fields): string | undefined {
  const window = textOf(fieldsOf(options).completion_window) ?? 'soonest';
  return window === 'soonest' ? undefined : `background_${window}`;
}

export const responses: Route = {
  path: /\/responses$/i,
  readPart,
  read,
  describe: ({ body }) => ({
    output: { limitFields: [['max_output_tokens']], reasons: reasonsAt(fieldsOf(body.reasoning).effort) },
    streams: Boolean(body.stream),
    background: Boolean(body.background),
    deferredTier: deferredTier(body),
    ...storedInput(body),
  }),
};

/** It takes no output limit, and its summary is shorter than its input. */
export const compaction: Route = {
  path: /\/responses\/compact$/i,
  readPart,
  read,
  describe: ({ body, prompt }) => ({
    output: {
      likely: { output_tokens: MIN_COMPACTION_TOKENS },
      most: { output_tokens: Math.max(prompt.most, MIN_COMPACTION_TOKENS) },
    },
    ...storedInput(body),
  }),
};

const POLL = /\/responses\/([^/]+)(\/cancel)?\/?$/i;

/** The response that a request to this path retrieves or cancels. */
export const polledResponse = (path: string): string | undefined => POLL.exec(path)?.[1];

/** Where to retrieve a response that was made at this path. */
export const pollPath = (path: string, id: string): string => `${path.replace(/\/+$/, '')}/${encodeURIComponent(id)}`;
