import { findProvider, type Provider, type UsageExtractor } from '@pydantic/genai-prices';
import { isObject } from '#contracts/json';

export type Fields = Record<string, unknown>;

/** One API's way of writing usage, with the bundled extractor that reads it. */
export interface Shape {
  readonly matches: (usage: Fields) => boolean;
  readonly provider: Provider;
  readonly extractor: UsageExtractor;
}

const any = (usage: Fields, ...names: string[]): boolean => names.some((name) => (usage[name] ?? null) !== null);
const isChat = (usage: Fields): boolean => any(usage, 'prompt_tokens') && any(usage, 'completion_tokens');
const isPlainChat = (usage: Fields): boolean => isChat(usage) && !any(usage, 'prompt_tokens_details');

function shape(providerId: string, flavor: string, matches: Shape['matches']): Shape {
  const provider = findProvider({ providerId })!;
  return { matches, provider, extractor: provider.extractors!.find(({ api_flavor }) => api_flavor === flavor)! };
}

/** The fields tell the API, not the provider attribute: most providers speak another's. The first match counts. */
export const SHAPES: readonly Shape[] = [
  shape('perplexity', 'default', (usage) => isChat(usage) && any(usage, 'citation_tokens', 'num_search_queries')),
  shape('x-ai', 'default', (usage) => isChat(usage) && any(usage, 'cached_prompt_text_tokens')),
  shape('databricks', 'default', (usage) => isPlainChat(usage) && any(usage, 'cache_read_input_tokens')),
  shape('anthropic', 'chat', (usage) => isPlainChat(usage) && any(usage, 'cached_tokens')),
  shape('openai', 'chat', isChat),
  shape('openai', 'embeddings', (usage) => any(usage, 'prompt_tokens')),
  shape('google', 'default', (usage) => any(usage, 'promptTokenCount', 'candidatesTokenCount')),
  shape('cursor', 'usage-event', (usage) => any(usage, 'cacheReadTokens') && any(usage, 'cacheWriteTokens')),
  shape('aws', 'default', (usage) => any(usage, 'inputTokens', 'outputTokens')),
  shape('x-ai', 'realtime', (usage) => any(usage, 'billable_audio_seconds')),
  shape('openai', 'realtime', (usage) => any(usage, 'input_token_details') && any(usage, 'input_tokens')),
  shape('anthropic', 'default', (usage) =>
    any(usage, 'cache_creation_input_tokens', 'cache_read_input_tokens', 'cache_creation', 'server_tool_use'),
  ),
  shape('openai', 'images', ({ input_tokens_details: parts }) => {
    return isObject(parts) && any(parts, 'text_tokens') && any(parts, 'image_tokens') && !any(parts, 'cached_tokens');
  }),
  shape('openai', 'responses', (usage) => any(usage, 'output_tokens')),
  shape('cohere', 'embeddings', (usage) => any(usage, 'input_tokens')),
  shape('mistral', 'ocr', (usage) => any(usage, 'pages_processed')),
  shape('openai', 'live', (usage) => any(usage, 'seconds')),
];
