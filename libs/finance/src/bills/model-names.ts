import { LRUCache } from 'lru-cache';
import type { TokenClass } from '#contracts/finance';
import { stem } from '#pricing/model-name';

function normalize(model: string): string {
  const name = model.trim().replace(/\s+/g, '-');
  // OpenAI bills all the fine-tunes of a model, "ft:MODEL:owner:suffix:id", together as "ft-MODEL".
  const tuned = /^ft[:-]([^:]+)/i.exec(name)?.[1];
  if (tuned) return `ft-${stem(tuned)}`;
  return stem(name)
    .replace(/^nova(?=[a-z])/, 'nova-')
    .replace(/^llama-?(\d.*?)(?:-instruct)?$/, 'llama-$1')
    .replace(/^claude-(\d(?:-\d)?)-(opus|sonnet|haiku)/, 'claude-$2-$1')
    .replace(/^(claude-[a-z]+-\d)-0$/, '$1');
}

const modelKeys = new LRUCache<string, string>({ max: 10_000, memoMethod: normalize });

/** One spelling for a model's id, its dated snapshots and its display name. It is '' for no model. */
export const modelKey = (model = ''): string => modelKeys.memo(model);

/** OpenAI exports the usage of each of these apart from the others, and from completions, which is ''. */
export const productOf = (model = ''): string =>
  /embedding|moderation|whisper|transcribe|tts|dall-e|image|sora/.exec(model)?.[0] ?? '';

const SIZES = 'mini|nano|micro|lite|flash|pro|premier|turbo|large|medium|small|max|codex|chat|realtime|reasoner';
const FAMILIES = 'gpt|gemini|nova|llama|mistral|deepseek|grok|text-embedding';
const NAMED = new RegExp(
  String.raw`(?<![a-z\d])(?:claude(?:-(?:opus|sonnet|haiku|\d(?:\.\d)?))+|(?:${FAMILIES})(?:-?(?:\d+b|\d(?:\.\d)?o?(?!\d)|${SIZES})){1,6}|o[134](?:-(?:${SIZES}))?)(?![a-z\d])`,
);

/** The model that a cloud's description of a charge names, such as "gpt-4o-mini-0718-Inp-glbl Tokens". */
export function modelIn(description: string): string | undefined {
  return NAMED.exec(
    description
      .slice(0, 500)
      .toLowerCase()
      .replace(/[\s_-]+/g, '-'),
  )?.[0];
}

/** The class of token that a label such as "cached input" or "input_cache_write_5m" names. */
export function classIn(label: string | undefined): TokenClass | undefined {
  const words = (label ?? '').toLowerCase();
  if (/no.cache|uncached/.test(words)) return 'input';
  if (/cach/.test(words) && /write|creation/.test(words)) return /1.?h/.test(words) ? 'cache_write_1h' : 'cache_write';
  if (/cach|cchd/.test(words)) return 'cache_read';
  if (/outp|completion/.test(words)) return 'output';
  return /inp|prompt/.test(words) ? 'input' : undefined;
}

/** OpenAI's line items are like "batch api | gpt-5-mini-2025-08-07, cached input", or name a tool in plain words. */
export function lineItem(item = ''): { model: string | undefined; tokenClass: TokenClass | undefined } {
  const [name = '', ...label] = item.slice(item.lastIndexOf('|') + 1).split(',');
  const model = name.trim().replace(/ (?:audio|image|text)$/, '');
  return { model: /^\S+$/.test(model) ? model : undefined, tokenClass: classIn(label.join()) };
}
