/** Tokens: how many there probably are, and a count that errs high. */
export interface Size {
  readonly likely: number;
  readonly most: number;
}

/** Tokens for a lower-case letter or a space, other ASCII, another character of two UTF-8 bytes, and any other UTF-16 unit. */
const LIKELY = [0.19, 0.65, 0.35, 0.7] as const;
const MOST = [1 / 3, 1, 1, 2] as const;

/** Longer text is sampled, and its high count raised by more than the sample's error. */
const SAMPLES = 2048;
const SAMPLING_MARGIN = 1.08;
/** The golden ratio, as a fraction of 2³². */
const GOLDEN_RATIO = 0x9e3779b9;

function kindOf(code: number): 0 | 1 | 2 | 3 {
  return code === 32 || (code >= 97 && code <= 122) ? 0 : code < 0x80 ? 1 : code < 0x800 ? 2 : 3;
}

/** The tokens of some texts, without a tokenizer. They are not rounded, so that small pieces can be added up. */
export function textSize(texts: readonly string[]): Size {
  let length = 0;
  for (const text of texts) length += text.length;
  const step = Math.max(1, length / SAMPLES);
  let likely = 0;
  let most = 0;
  let samples = 0;
  let passed = 0;
  let next = 0;
  for (const text of texts) {
    while (next < passed + text.length) {
      const kind = kindOf(text.charCodeAt(next - passed));
      likely += LIKELY[kind];
      most += MOST[kind];
      // Each sample has another place in its step, so that text which repeats is not always met at the same point.
      next = Math.floor((++samples + (Math.imul(samples, GOLDEN_RATIO) >>> 0) / 2 ** 32) * step);
    }
    passed += text.length;
  }
  return { likely: likely * step, most: most * step * (step > 1 ? SAMPLING_MARGIN : 1) };
}
