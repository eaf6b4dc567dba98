import { LRUCache } from 'lru-cache';

/** Common aliases of the bundled price list's providers. The list's own matching would take "my-openai-clone" for OpenAI. */
const ALIASES: readonly [RegExp, string][] = [
  [/^(?:amazon|(?:aws|amazon)?bedrock(?:converse)?)$/, 'aws'],
  [/^(?:(?:google|gcp)?(?:gemini|vertex(?:ai)?)|google(?:gla|genai|ai))$/, 'google'],
  [/^azure(?:ai)?(?:openai)?$/, 'azure'],
  [/^xai$/, 'x-ai'],
  [/^mistralai$/, 'mistral'],
  [/^togetherai$/, 'together'],
  [/^fireworksai$/, 'fireworks'],
  [/^moonshot$/, 'moonshotai'],
  [/^voyage$/, 'voyageai'],
];

function resolveAlias(name: string): string {
  const lower = name.toLowerCase();
  const letters = lower.replace(/[ ._-]/g, '');
  return ALIASES.find(([alias]) => alias.test(letters))?.[1] ?? lower;
}

const ids = new LRUCache<string, string>({ max: 1000, memoMethod: resolveAlias });

/**
 * One spelling for each provider, so that `bedrock` in a request meets `aws` in a price or a rule. Counters are named by
 * it, so a new alias needs a replay.
 */
export const providerId = (name: string): string => ids.memo(name);
