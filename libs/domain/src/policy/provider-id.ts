import { LRUCache } from 'lru-cache';
import type { Attributes } from '#contracts/attributes';

const joined = (firsts: string[], seconds: string[]): string[] =>
  firsts.flatMap((first) => seconds.map((second) => first + second));

/**
 * Common aliases of the bundled price list's providers, as `lettersOf` spells them. The list's own matching would take
 * "my-openai-clone" for OpenAI.
 */
export const ALIASES: ReadonlyMap<string, readonly string[]> = new Map([
  ['aws', ['amazon', ...joined(['', 'aws', 'amazon'], ['bedrock', 'bedrockconverse'])]],
  [
    'google',
    [...joined(['', 'google', 'gcp'], ['gemini', 'vertex', 'vertexai']), ...joined(['google'], ['gla', 'genai', 'ai'])],
  ],
  ['azure', joined(['azure', 'azureai'], ['', 'openai'])],
  ['x-ai', ['xai']],
  ['mistral', ['mistralai']],
  ['together', ['togetherai']],
  ['fireworks', ['fireworksai']],
  ['moonshotai', ['moonshot']],
  ['voyageai', ['voyage']],
]);

/** A name in lower case, without the marks between its words. */
export const lettersOf = (name: string): string => name.toLowerCase().replace(/[ ._-]/g, '');

function resolveAlias(name: string): string {
  const letters = lettersOf(name);
  return [...ALIASES].find(([, aliases]) => aliases.includes(letters))?.[0] ?? name.toLowerCase();
}

const ids = new LRUCache<string, string>({ max: 1000, memoMethod: resolveAlias });

/**
 * One name for each provider, so that `bedrock` in a request meets `aws` in a price, a rule or the books. Counters and
 * rollups are named by it, so a new alias needs a replay.
 */
export const providerId = (name: string): string => ids.memo(name);

/** The same object if its provider needs no other name. */
export function withProviderId(attributes: Attributes): Attributes {
  const provider = attributes.provider && providerId(attributes.provider);
  return provider === attributes.provider ? attributes : { ...attributes, provider };
}
