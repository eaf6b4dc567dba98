import { countOf, type Fields, listOf, textOf } from '../fields.js';
import type { Counts, Route } from '../protocol.js';
import { audioSeconds, IMAGE } from '../request/prompt-size.js';
import type { Tally } from '../response/tally.js';
import { readPart } from './openai-parts.js';

/** Output tokens for one image: a square one of medium quality, and a large one of the highest. */
const IMAGE_TOKENS = { likely: 1056, most: 16_384 };
const IMAGE_INPUT_TOKENS = 8192;
/** A second of speech is about 15 characters. */
const SPEECH_TOKENS_PER_CHARACTER = { likely: 1.5, most: 6 };
const HEARD_TOKENS_PER_SECOND = 17;
const WRITTEN_TOKENS_PER_SECOND = 5;

/** Only the last event of an image's, a speech's or a transcript's stream has usage. */
function read(message: Fields, tally: Tally): void {
  if (message.usage) tally.stop();
  tally.keep(message);
  tally.fail(message.error);
}

const inBothSizes = (counts: (kind: 'likely' | 'most') => Counts): { likely: Counts; most: Counts } => ({
  likely: counts('likely'),
  most: counts('most'),
});

export const embeddings: Route = {
  path: /\/embeddings$/i,
  bulky: true,
  readPart,
  read(message, tally) {
    read(message, tally);
    // This tells the price list that a usage with no output is whole.
    tally.billing.object = 'list';
  },
  describe: () => ({ output: { likely: { output_tokens: 0 } } }),
};

export const images: Route = {
  path: /\/images\/(generations|edits|variations)$/i,
  prefersStatedAmount: true,
  bulky: true,
  readPart: (part) => (part.image_url || part.file_id ? IMAGE : undefined),
  read(message, tally) {
    // Each image of a stream has its own usage.
    const earlier = tally.billing.usage;
    read(earlier && message.usage ? { ...message, usage: addUp(earlier, message.usage) } : message, tally);
  },
  describe({ body, model, prompt, uploadBytes }) {
    const count = countOf(body.n) ?? 1;
    if (!/gpt-image/i.test(model))
      return { output: { likely: { input_tokens: 0, output_tokens: 0, generated_images: count } } };
    const edits = uploadBytes > 0 || listOf(body.images).length > 0 || Boolean(body.previous_request_id);
    const frames = count * (countOf(body.frame_count) ?? (body.output_format === 'gif' ? 9 : 1));
    const output = inBothSizes((kind) => ({
      input_tokens: prompt[kind] + (edits ? IMAGE_INPUT_TOKENS : 0),
      output_tokens: IMAGE_TOKENS[kind] * frames,
      output_image_tokens: IMAGE_TOKENS[kind] * frames,
    }));
    return { output };
  },
};

function addUp(first: unknown, second: unknown, depth = 2): unknown {
  if (typeof first === 'number' && typeof second === 'number') return first + second;
  if (depth === 0 || typeof first !== 'object' || typeof second !== 'object' || !first || !second)
    return second ?? first;
  const sums = Object.entries(second).map(([name, value]) => [name, addUp((first as Fields)[name], value, depth - 1)]);
  return { ...first, ...Object.fromEntries(sums) };
}

export const speech: Route = {
  path: /\/audio\/speech$/i,
  prefersStatedAmount: true,
  bulky: true,
  read,
  describe({ body, model }) {
    const characters = textOf(body.input)?.length ?? 0;
    if (!/^gpt-/i.test(model)) {
      return { output: { likely: { input_tokens: 0, output_tokens: 0, input_characters: characters }, exact: true } };
    }
    const output = inBothSizes((kind) => {
      const tokens = Math.ceil(characters * SPEECH_TOKENS_PER_CHARACTER[kind]);
      return { output_tokens: tokens, output_audio_tokens: tokens };
    });
    return { output };
  },
};

export const transcriptions: Route = {
  path: /\/audio\/(transcriptions|translations)$/i,
  prefersStatedAmount: true,
  read(message, tally) {
    read(message, tally);
    const seconds = countOf(message.duration);
    if (seconds && !message.usage) tally.counts.audio_seconds = seconds;
  },
  describe({ model, prompt, uploadBytes }) {
    // The recording is elsewhere, so nothing tells its length.
    if (uploadBytes === 0) return undefined;
    const output = inBothSizes((kind): Counts => {
      const seconds = Math.ceil(audioSeconds(uploadBytes)[kind]);
      if (!/^gpt-4o/i.test(model)) return { input_tokens: 0, output_tokens: 0, audio_seconds: seconds };
      const heard = seconds * HEARD_TOKENS_PER_SECOND;
      return {
        input_tokens: prompt[kind] + heard,
        input_audio_tokens: heard,
        output_tokens: seconds * WRITTEN_TOKENS_PER_SECOND,
      };
    });
    return { output };
  },
};
