import { LRUCache } from 'lru-cache';
import type { BilledResource } from '#contracts/hosted-tools';

/** What a field of a usage object counts. Modalities have the names of their classes in the rate table. */
export type Slot =
  | BilledResource
  | `${'input' | 'output'}_${'audio' | 'image' | 'video'}_tokens`
  | `cache_${'audio' | 'image'}_read_tokens`
  /** `prompt` is all input. `input` is too, unless the cache counts are `_apart`. */
  | 'prompt'
  | 'input'
  | 'uncached'
  | 'tool_input'
  | 'reads'
  | 'writes'
  | 'reads_apart'
  | 'writes_apart'
  | 'writes_5m'
  | 'writes_1h'
  /** `reasoning` is a part of `output`, and `thoughts` come on top of it. */
  | 'output'
  | 'reasoning'
  | 'thoughts'
  | 'citations'
  | 'total'
  /** Dollars, or xAI's ticks of 10⁻¹⁰ USD. */
  | 'cost'
  | 'cost_ticks'
  | 'upstream_cost'
  /** LangChain tells the service tier only by counting tokens under its name. */
  | 'flex'
  | 'priority'
  /** Not a count, or one that costs nothing beyond the counts above. */
  | 'free';

const IN = String.raw`(?:(?:prompt|input|tool_use_prompt)_tokens?_details|(?:input|tool_use)_tokens_by_modality)\.`;
const OUT = String.raw`(?:(?:completion|output|candidates|response)_tokens?_details|output_tokens_by_modality)\.`;
const CACHED = String.raw`(?:(?:${IN})?cached?_tokens_details|cached_tokens_by_modality)\.(?:cached_)?`;
const TOOLS = String.raw`(?:server_tool_use(?:_details)?\.|server_side_tool_usage_details\.|${IN})?`;
const TIER = '(?:(?:flex|priority)_)?';
const TOKENS = '(?:_tokens)?';

/**
 * Each slot with the fields that fill it, as patterns of their paths in snake case. The first match counts. Where several
 * fields fill one slot they are spellings of one count, except that modalities add up. So does one field across a list.
 */
const FIELDS: readonly (readonly [Slot, ...string[]])[] = [
  ['prompt', 'prompt_tokens', 'prompt_token_count', 'prompt_eval_count', 'total_input_tokens', 'tokens'],
  ['prompt', String.raw`input_tokens\.total`, 'input_text_token_count'],
  ['input', 'input_tokens', 'input_token_count'],
  ['uncached', 'prompt_cache_miss_tokens', String.raw`(?:${IN}|input_tokens\.)no_cache${TOKENS}`],
  ['tool_input', 'tool_use_prompt_token_count', 'total_tool_use_tokens', 'connector_tokens'],
  // Cursor's camel-case names count apart from input, and Pydantic AI's snake-case ones within it.
  ['reads_apart', 'cache_read_input_token(?:s|_count)', 'cacheReadTokens'],
  ['writes_apart', 'cache_(?:creation|write)_input_token(?:s|_count)', 'cacheWriteTokens'],
  ['reads', `(?:${IN})?(?:cached|cache_read)_tokens`, String.raw`(?:${IN}|input_tokens\.)${TIER}cache_read`],
  ['reads', 'cached_(?:input|prompt|prompt_text)_tokens', '(?:prompt_cache_hit|num_cached|total_cached)_tokens'],
  ['reads', 'cached_content_token_count', `${IN}cache_read_input_tokens`],
  ['writes', String.raw`(?:${IN}|input_tokens\.)?${TIER}cache_(?:write|creation)${TOKENS}`],
  ['writes', `${IN}cache_creation_input_tokens`],
  ['writes_5m', '.*ephemeral_5m_input_tokens', String.raw`cache_details\.5m`, '.*ttl_?30m_tokens'],
  ['writes_1h', '.*ephemeral_1h_input_tokens', String.raw`cache_details\.1h`],
  ['output', '(?:completion|output|total_output)_tokens', '(?:candidates|response|output|generation)_token_count'],
  ['output', 'eval_count', String.raw`output_tokens\.total`, String.raw`results\.token_count`],
  ['reasoning', String.raw`(?:${OUT}|output_tokens\.)?${TIER}(?:reasoning|thinking)${TOKENS}`],
  ['reasoning', 'reasoning_output_tokens'],
  ['thoughts', 'thoughts_token_count', 'total_thought_tokens'],
  ['citations', 'citation_tokens'],
  ['total', 'total_tokens', 'total_token_count'],
  ['input_audio_tokens', `(?:${IN}|input_)audio${TOKENS}`],
  ['input_image_tokens', `${IN}(?:image|document)${TOKENS}`, 'prompt_image_tokens'],
  ['input_video_tokens', `${IN}video${TOKENS}`],
  ['output_audio_tokens', `(?:${OUT}|output_)audio${TOKENS}`],
  ['output_image_tokens', `${OUT}(?:image|document)${TOKENS}`],
  ['output_video_tokens', `${OUT}video${TOKENS}`],
  ['cache_audio_read_tokens', `${CACHED}audio${TOKENS}`, 'cache_audio_read_tokens'],
  ['cache_image_read_tokens', `${CACHED}(?:image|document)${TOKENS}`],
  ['web_searches', `${TOOLS}web_search_(?:requests|calls)`, 'num_search_queries'],
  ['web_searches', String.raw`web_search\.num_requests`, String.raw`grounding_tool_count\.google_search`],
  ['storage_searches', `${TOOLS}file_search_calls`],
  ['maps_searches', String.raw`grounding_tool_count\.google_maps`],
  ['audio_seconds', '(?:(?:billable|prompt)_audio_)?seconds'],
  ['input_characters', 'input_characters'],
  ['input_document_pages', 'pages_processed'],
  ['input_text_messages', 'input_text_messages'],
  ['cost', '(?:total_)?cost(?:_usd)?', String.raw`cost\.total_cost`, 'estimated_cost'],
  ['cost_ticks', 'cost_in_usd_ticks'],
  ['upstream_cost', String.raw`cost_details\.upstream_inference_cost`],
  ['flex', `(?:${IN}|${OUT})flex`],
  ['priority', `(?:${IN}|${OUT})priority`],
  ['free', String.raw`(?:${IN}|${OUT}|${CACHED}|output_tokens\.)(?:text|modality_unspecified)${TOKENS}`],
  ['free', `${CACHED}video${TOKENS}`, `${OUT}(?:accepted|rejected)_prediction_tokens`],
  ['free', `${TOOLS}(?:web_fetch_requests|tool_search_requests|mcp_calls|tool_calls_(?:requested|executed))`],
  [
    'free',
    'initial_(?:prompt_token_count|input_tokens)',
    'num_server_side_tools_used',
    String.raw`context_details\..*`,
  ],
  ['free', 'requests?(?:_count)?', 'tool_calls', 'doc_size_bytes', 'index', 'created(?:_at)?'],
  ['free', 'prompt_text_tokens', String.raw`${IN}messages\..*`],
  ['free', 'context_window', 'max_output_tokens'],
  // Breakdowns that libraries keep beside their totals.
  ['free', String.raw`request_usage_entries\..*`, String.raw`details\.\w+_tokens`],
  // Parts of a stated cost, and measures of speed.
  [
    'free',
    String.raw`cost(?:_details)?\..*`,
    '(?:market|gateway|response)_cost',
    String.raw`pydantic_ai_gateway\.cost_estimate`,
  ],
  ['free', '(?:queue|prompt|completion|total|start|end)_time', '(?:total|load|prompt_eval|eval)_duration'],
  ['free', '.*(?:latency|_per_sec).*', 'time_to_first_token.*', 'acceptance_rate'],
];

/** One group for each row. */
const PATTERN = new RegExp(`^(?:${FIELDS.map(([, ...paths]) => `(${paths.join('|')})`).join('|')})$`);

export const snakeCase = (path: string): string => path.replace(/(?<=[a-z\d])[A-Z]/g, '_$&').toLowerCase();

/** Callers choose the paths, so the cache is bounded by their length. */
const slots = new LRUCache<string, Slot>({ maxSize: 100_000, sizeCalculation: (_slot, path) => path.length });

/** The slot of a field, given its path within the usage object. Undefined for a field that is not known. */
export function slotOf(path: string): Slot | undefined {
  const known = slots.get(path);
  if (known) return known;
  const groups = (PATTERN.exec(path) ?? PATTERN.exec(snakeCase(path)))?.slice(1);
  const slot = groups && FIELDS[groups.findIndex(Boolean)]![0];
  if (slot) slots.set(path, slot);
  return slot;
}
