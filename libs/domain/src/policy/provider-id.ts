/** Other usual names of the bundled price list's providers. Its own matching would take "my-openai-clone" for OpenAI. */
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

const known = new Map<string, string>();
const MAX_KNOWN = 1000;

/**
 * One spelling for each provider, so that `bedrock` in a request meets `aws` in a price or a rule. Counters are named by
 * it, so a new alias needs a replay.
 */
export function providerId(name: string): string {
  let id = known.get(name);
  if (id === undefined) {
    const lower = name.toLowerCase();
    const letters = lower.replace(/[ ._-]/g, '');
    id = ALIASES.find(([alias]) => alias.test(letters))?.[1] ?? lower;
    if (known.size >= MAX_KNOWN) known.clear();
    known.set(name, id);
  }
  return id;
}
