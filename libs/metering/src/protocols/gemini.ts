import { countOf, type Fields, fieldsOf, listOf, textOf } from '../fields.js';
import { type Protocol, type Route, USUAL_TOOL_USES } from '../protocol.js';
import { audioPart, filePart, IMAGE, LINKED, type Media } from '../request/prompt-size.js';
import type { Tally } from '../response/tally.js';

const BLOCKED = /SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|MODEL_ARMOR/;
/** The tools that the caller runs. Any other runs at the provider, and its results are input. */
const CALLERS_TOOLS = /^(function_?declarations|computer_?use)$/i;
const MAX_IMAGE_TOKENS = 8192;
const MAX_AUDIO_TOKENS = 16_384;
const RETRY_INFO = 'type.googleapis.com/google.rpc.RetryInfo';
const STATUS_NAMES: Record<number, string> = {
  401: 'UNAUTHENTICATED',
  402: 'RESOURCE_EXHAUSTED',
  403: 'PERMISSION_DENIED',
  429: 'RESOURCE_EXHAUSTED',
  500: 'INTERNAL',
  503: 'UNAVAILABLE',
};

/** Google takes each field's name in camel case or in snake case. This is the one that `fields` uses. */
function nameIn(fields: Fields, camel: string): string {
  const snake = camel.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`);
  return snake in fields && !(camel in fields) ? snake : camel;
}

const get = (fields: Fields, camel: string): unknown => fields[nameIn(fields, camel)];

/** Google also takes one item in place of a list. */
const itemsOf = (value: unknown): Fields[] => listOf([value].flat());

function readPart(part: Fields): Media | undefined {
  if (part.fileData ?? part.file_data) return LINKED;
  const inline = part.inlineData ?? part.inline_data;
  if (!inline) return undefined;
  const { data } = fieldsOf(inline);
  const [kind] = textOf(get(fieldsOf(inline), 'mimeType'))?.split('/') ?? [];
  return kind === 'image' ? IMAGE : kind === 'audio' ? audioPart(data) : filePart(data, kind === 'video');
}

function read(message: Fields, tally: Tally): void {
  for (const { content, finishReason, index, groundingMetadata } of listOf(message.candidates)) {
    for (const part of listOf(fieldsOf(content).parts)) tally.see(part.text, part.functionCall, part.executableCode);
    if (finishReason) tally.stop(index, BLOCKED.test(textOf(finishReason) ?? ''));
    if (!groundingMetadata) continue;
    const { webSearchQueries, imageSearchQueries, retrievalQueries, groundingChunks } = fieldsOf(groundingMetadata);
    const maps = listOf(groundingChunks).some((chunk) => chunk.maps);
    // Vertex bills each answer that searched a store of the caller's.
    if (retrievalQueries && !maps) tally.counts.storage_searches = 1;
    tally.tools.candidates.push({
      groundingMetadata: { webSearchQueries, imageSearchQueries, groundingChunks: [{ maps }] },
    });
  }
  if (fieldsOf(message.promptFeedback).blockReason) tally.stopAll(true);
  tally.keep(message);
  tally.ended = tally.usageIsFinal;
  tally.fail(message.error);
}

const generate: Route = {
  path: /:(stream)?generateContent$/i,
  readPart,
  read,
  describe({ body, model, path, headers }) {
    const configName = nameIn(body, 'generationConfig');
    const config = fieldsOf(body[configName]);
    const tools = itemsOf(body.tools).flatMap((tool) => Object.keys(tool).filter((name) => !CALLERS_TOOLS.test(name)));
    const uses = (name: RegExp): boolean => tools.some((tool) => name.test(tool));
    const modalities = [get(config, 'responseModalities'), model].flat().map(textOf).join();
    const budget = get(fieldsOf(get(config, 'thinkingConfig')), 'thinkingBudget');
    return {
      output: {
        limitFields: [[configName, nameIn(config, 'maxOutputTokens')]],
        answers: countOf(get(config, 'candidateCount')),
        reasons: budget === undefined ? undefined : budget !== 0,
        modalities: {
          ...(/image/i.test(modalities) && { output_image_tokens: MAX_IMAGE_TOKENS }),
          ...(/audio/i.test(modalities) && { output_audio_tokens: MAX_AUDIO_TOKENS }),
        },
      },
      serviceTier: get(body, 'serviceTier') ?? headers.get('x-vertex-ai-llm-shared-request-type'),
      streams: /:stream/i.test(path),
      unseenInput: tools.length > 0 || Boolean(get(body, 'cachedContent') ?? get(body, 'continuationToken')),
      fees: {
        ...(uses(/^(google|enterprise).*search/i) && { web_searches: USUAL_TOOL_USES }),
        ...(uses(/maps/i) && { maps_searches: 1 }),
      },
    };
  },
};

const embed: Route = {
  path: /:(embedContent|batchEmbedContents)$/i,
  bulky: true,
  readPart,
  describe: () => ({ output: { likely: { output_tokens: 0 } } }),
  read: (message, tally) => tally.keep(message),
};

/** Vertex's text embeddings, which count the tokens of each input apart. */
const predictEmbeddings: Route = {
  path: /\/models\/(text-|gemini-)[^/]*embedding[^/]*:predict$/i,
  describe: embed.describe,
  read(message, tally) {
    const counts = listOf(message.predictions).map(({ embeddings }) => fieldsOf(fieldsOf(embeddings).statistics));
    const promptTokenCount = counts.reduce((sum, { token_count: count }) => sum + (countOf(count) ?? 0), 0);
    tally.keep({ usageMetadata: { promptTokenCount } });
  },
};

/** The Gemini API, and Google's own models on Vertex. */
export const gemini: Protocol = {
  routes: [generate, embed, predictEmbeddings],
  free: /:(countTokens|computeTokens|cancel|fetchPredictOperation)$|\/(files:register|fileSearchStores)$/i,
  paths: /:[a-z]+$|\/v1(alpha|beta1?)\//i,
  provider: 'google',
  errorBody(message, code, problem) {
    // Google's clients take a wait from here, and not from Retry-After.
    const { retry_after_ms: waitMs } = problem;
    const details = waitMs ? [{ '@type': RETRY_INFO, retryDelay: `${waitMs / 1000}s` }] : undefined;
    return { error: { code, message, status: STATUS_NAMES[code] ?? 'INVALID_ARGUMENT', details, earmark: problem } };
  },
};
