import { isObject } from './json.js';

/** What a provider bills by the unit. Unlike a resource of the caller's own, one of these is never taken to be free. */
export const BILLED_RESOURCES = [
  'web_searches',
  'storage_searches',
  'maps_searches',
  'code_sessions',
  'generated_images',
  'audio_seconds',
  'input_characters',
  'input_document_pages',
  'input_text_messages',
] as const;
export type BilledResource = (typeof BILLED_RESOURCES)[number];

/** Begins the name of a provider's count that Earmark does not know. The rest is the count's field. */
export const UNKNOWN_COUNT = 'provider:';

const BILLED: ReadonlySet<string> = new Set(BILLED_RESOURCES);

/** Whether a resource costs money even if it has no price. Without a model, the usual names may be the caller's own. */
export const isBilled = (resource: string, model: string | undefined): boolean =>
  (model !== undefined && BILLED.has(resource)) || resource.startsWith(UNKNOWN_COUNT);

interface OutputItem {
  readonly type?: unknown;
  readonly status?: unknown;
  readonly action?: { readonly type?: unknown } | null;
  readonly container_id?: unknown;
  readonly environment?: { readonly container_id?: unknown } | null;
}

const listOf = <Item>(value: unknown): Item[] => (Array.isArray(value) ? value.filter(Boolean) : []);

/** Google's Python SDK writes the API's names in snake case. */
function field(object: unknown, name: string): unknown {
  return isObject(object) ? (object[name] ?? object[name.replace(/[A-Z]/g, '_$&').toLowerCase()]) : undefined;
}

/** The hosted tools that a response shows only in its content: OpenAI's `output` items and Gemini's grounding. */
export function hostedToolCounts(response: {
  readonly output?: unknown;
  readonly candidates?: unknown;
}): Partial<Record<BilledResource, number>> {
  const items = listOf<OutputItem>(response.output).filter(({ status }) => status !== 'failed');
  const calls = (type: string): OutputItem[] => items.filter((item) => item.type === type);
  const grounded = (kind: string): unknown[] =>
    listOf(response.candidates).flatMap((candidate) => listOf(field(field(candidate, 'groundingMetadata'), kind)));
  const queries = (kind: string): number => new Set(grounded(kind)).size;
  const containers = items.map((item) => item.container_id ?? item.environment?.container_id);
  const counts = {
    web_searches:
      calls('web_search_call').filter(({ action }) => (action?.type ?? 'search') === 'search').length +
      queries('webSearchQueries') +
      queries('imageSearchQueries'),
    storage_searches: calls('file_search_call').length,
    maps_searches: Number(grounded('groundingChunks').some((chunk) => field(chunk, 'maps'))),
    code_sessions: new Set(listOf(containers)).size,
    generated_images: calls('image_generation_call').length,
  };
  return Object.fromEntries(Object.entries(counts).filter(([, count]) => count > 0));
}
