/** Providers by their hosts, under the names that the price list gives them. */
const HOSTS: readonly [RegExp, string][] = [
  [/(^|\.)api\.openai\.com$/, 'openai'],
  [/\.(openai|cognitiveservices|services\.ai)\.azure\.com$/, 'azure'],
  [/^api\.anthropic\.com$/, 'anthropic'],
  [/(^generativelanguage|aiplatform(\.\w+\.rep)?)\.googleapis\.com$/, 'google'],
  [/^bedrock-[\w.-]+\.(amazonaws\.com|api\.aws)$/, 'aws'],
  [/(^|\.)openrouter\.ai$/, 'openrouter'],
  [/^api\.deepseek\.com$/, 'deepseek'],
  [/\.mistral\.ai$/, 'mistral'],
  [/^api\.groq\.com$/, 'groq'],
  [/(^|\.)api\.x\.ai$/, 'x-ai'],
  [/^api\.together\.(xyz|ai)$/, 'together'],
  [/^api\.fireworks\.ai$/, 'fireworks'],
  [/^api\.cerebras\.ai$/, 'cerebras'],
  [/^api\.perplexity\.ai$/, 'perplexity'],
  [/^api\.moonshot\.(ai|cn)$/, 'moonshotai'],
];

/** Paths that are free at OpenAI, and paid for at a server that imitates it. */
export const PAID_PATHS: ReadonlyMap<string | undefined, RegExp> = new Map([
  ['mistral', /\/(conversations|moderations)(\/|$)/i],
]);

export const providerAt = (hostname: string): string | undefined => HOSTS.find(([host]) => host.test(hostname))?.[1];
