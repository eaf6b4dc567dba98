import type { Serving } from '#contracts/price';
import type { ListedProvider, ListedRates } from '#contracts/price-list';
import type { Origin } from '#domain/policy/prices';

// What providers publish and the price list lacks. Where a list gives a price, the list counts.

export const FACTS: Required<Origin> = { source: 'Earmark', date: '2027-01-06' };

/** Names that belong to one provider, but from which the list does not derive it. */
export const MODEL_OWNERS: readonly [RegExp, string][] = [
  [/^(?:text-embedding-(?:3|ada)|chatgpt-|codex-|computer-use-|ft:gpt-|tts-1)/, 'openai'],
  [/^(?:[a-z-]{2,6}\.)?(?:amazon|anthropic|deepseek|meta|mistral|openai|qwen)\.[a-z]/, 'aws'],
];

export const UNLISTED_MODELS: ListedProvider[] = [
  {
    id: 'openai',
    models: [
      { id: 'tts-1', match: { regex: String.raw`^tts-1(-\d{4})?$` }, prices: { input_mchars: 15 } },
      { id: 'tts-1-hd', match: { regex: String.raw`^tts-1-hd(-\d{4})?$` }, prices: { input_mchars: 30 } },
    ],
  },
];

/** Fees that are the same for all of a provider's models. */
export const PROVIDER_FEES = new Map<string, ListedRates>([
  ['openai', { web_searches_kcount: 10, storage_searches_kcount: 2.5 }],
  ['x-ai', { web_searches_kcount: 5 }],
]);

/** Ways of serving a call that multiply every token price. They stack. Entries are written `provider/id`. */
export const FACTORS: readonly { entries: RegExp; setting: keyof Serving; value: string; factor: string }[] = [
  { entries: /^(?:openai|azure|anthropic)\//, setting: 'service_tier', value: 'batch', factor: '0.5' },
  { entries: /^anthropic\/claude-opus-(?:4-8|5)$/, setting: 'speed', value: 'fast', factor: '2' },
  { entries: /^anthropic\//, setting: 'inference_geo', value: 'us', factor: '1.1' },
];

/** Where the billed quantity is not the counted one: Gemini before 3 bills a prompt that searched, not each search. */
export const BILLED_QUANTITIES: readonly { entries: RegExp; resource: string; billed: (count: number) => number }[] = [
  { entries: /^google\/gemini-[12]\./, resource: 'web_searches', billed: () => 1 },
  { entries: /^groq\/whisper-/, resource: 'audio_seconds', billed: (seconds) => Math.max(seconds, 10) },
];

/** The list's entries whose output is an image, unless the usage says how much of it is. */
export const IMAGE_MODELS = /^(?:chat)?gpt-image-/;

/** The list's entries that bill audio far above text, whether or not the list has those rates. */
export const AUDIO_MODELS = /^gpt-.*(?:audio|realtime)/;

/** The most output of one answer, by the stem of the list's id for the model. */
export const OUTPUT_LIMITS: readonly [RegExp, number][] = [
  [/^(?:gpt-4-turbo|claude-3-(?:haiku|sonnet|opus))$/, 4096],
  [/^(?:gpt-4|claude-3-5-(?:haiku|sonnet)|gemini-2-0-flash(?:-lite)?)$/, 8192],
  [/^gpt-4o(?:-mini)?$/, 16_384],
  [/^claude-opus-4-[01]$/, 32_000],
  [/^gpt-4-1(?:-mini|-nano)?$/, 32_768],
  [/^claude-(?:sonnet-4-0|(?:haiku|sonnet|opus)-4-5)$/, 64_000],
  [/^gemini-(?:2-5|3|3-1|3-5)-(?:pro|flash|flash-lite)(?:-preview)?$/, 65_536],
  [/^(?:o[13](?:-pro)?|o[34]-mini|(?:o3|o4-mini)-deep-research)$/, 100_000],
  [/^gpt-5-pro$/, 272_000],
  [/^gpt-5(?:-[1-5])?(?:-mini|-nano|-pro|-codex)?$/, 128_000],
  [/^claude-(?:opus-4-[678]|sonnet-4-6|(?:opus|sonnet|fable)-5(?:-[15])?|haiku-5-5)$/, 128_000],
  [/^deepseek-v4-(?:flash|pro)$/, 384_000],
];
