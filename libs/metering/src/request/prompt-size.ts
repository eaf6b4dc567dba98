import { type Fields, fieldsOf, textOf } from '../fields.js';
import { type Size, textSize } from './text-size.js';

/** A part of a prompt that is not text. */
export interface Media extends Size {
  readonly audio?: boolean;
  /** The provider fetches it, so its size is not known. */
  readonly linked?: boolean;
}

/** Tells a protocol's images, recordings and files from its text. */
export type PartReader = (part: Fields) => Media | undefined;

export interface PromptSize extends Size {
  /** The part of each count that is audio. */
  readonly audio: Size;
  readonly linked: boolean;
  /** The dearest kind of cache write that the request asks for. */
  readonly cacheWrite: 'cache_write_tokens' | 'cache_write_1h_tokens' | undefined;
}

const FRAMING_TOKENS = 8;
/** Providers add instructions of their own to a prompt that has tools. */
const TOOL_PREAMBLE_TOKENS = 600;

/** A tool's schema, arguments and results are the user's own JSON, in which a type such as "file" means nothing. */
const USER_JSON = new Set(['input', 'args', 'response', 'json', 'parameters', 'input_schema', 'schema', 'properties']);
/** The provider's earlier work, handed back in base64. */
const ENCRYPTED = new Set([
  'encrypted_content',
  'signature',
  'thoughtSignature',
  'thought_signature',
  'encrypted_edit_state',
]);
const MIN_ENCRYPTED_LENGTH = 100;
const CACHE_MARKS = new Set(['cache_control', 'cachePoint', 'prompt_cache_options', 'prompt_cache_breakpoint']);

/** An image costs by its pixels, which providers cap. */
export const IMAGE: Media = { likely: 1000, most: 3000 };
export const LINKED: Media = { ...IMAGE, linked: true };

/** How a PDF, a zip and an older Office file begin, in base64. Most of their bytes are not text. */
const PACKED = /^(data:[^,]*,)?(JVBER|UEsDB|0M8R)/;
const AUDIO_TOKENS_PER_SECOND = 32;

const bytesIn = (base64: string): number => (base64.length * 3) / 4;

/** A recording's length by its size: probably at 128 kbit/s, and at least at 16. */
export const audioSeconds = (bytes: number): Size => ({ likely: bytes / 16_000, most: bytes / 2000 });

export function audioPart(base64: unknown): Media {
  if (typeof base64 !== 'string') return LINKED;
  const { likely, most } = audioSeconds(bytesIn(base64));
  return { likely: likely * AUDIO_TOKENS_PER_SECOND, most: most * AUDIO_TOKENS_PER_SECOND, audio: true };
}

export const encryptedPart = ({ length }: string): Media => ({ likely: length / 4, most: length / 4 });

/** A file grows with its bytes: text by up to a token each. */
export function filePart(base64: unknown, isVideo = false): Media {
  if (typeof base64 !== 'string') return LINKED;
  const bytes = bytesIn(base64);
  const [likely, most] = isVideo || PACKED.test(base64) ? [bytes / 150, bytes / 15] : [bytes / 4, bytes];
  return { likely: Math.max(likely, IMAGE.likely), most: Math.max(most, IMAGE.most) };
}

/** The input tokens of a request. Every field counts, so that none is missed, and their names cover each message's framing. */
export function promptSize(body: Fields, readPart?: PartReader, countTokens?: (text: string) => number): PromptSize {
  const texts: string[] = [];
  const media: Media[] = [];
  const parts: object[] = [];
  const userJson: object[] = [];
  let tokens = FRAMING_TOKENS + (body.tools || body.functions || body.toolConfig ? TOOL_PREAMBLE_TOKENS : 0);
  let cacheWrite: PromptSize['cacheWrite'];

  const take = (value: unknown, unread: object[]): void => {
    if (typeof value === 'string') texts.push(value);
    else if (typeof value === 'object' && value !== null) unread.push(value);
    else tokens++;
  };
  const noteCaching = (name: string, value: unknown): void => {
    if (typeof value !== 'object' || !value || !CACHE_MARKS.has(name)) return;
    if (textOf(fieldsOf(value).ttl)?.endsWith('h')) cacheWrite = 'cache_write_1h_tokens';
    else cacheWrite ??= 'cache_write_tokens';
  };
  const takeField = (name: string, value: unknown): void => {
    texts.push(name);
    if (typeof value !== 'string') take(value, USER_JSON.has(name) ? userJson : parts);
    else if (value.length > MIN_ENCRYPTED_LENGTH && ENCRYPTED.has(name)) media.push(encryptedPart(value));
    else texts.push(value);
  };

  for (const name in body) {
    const value = body[name];
    noteCaching(name, value);
    if (name !== 'model' && value && (typeof value === 'string' || typeof value === 'object')) take(value, parts);
  }
  for (let next = parts.pop(); next; next = parts.pop()) {
    if (Array.isArray(next)) {
      for (const item of next) take(item, parts);
      continue;
    }
    const part = next as Fields;
    const found = readPart?.(part);
    if (found) media.push(found);
    for (const name in part) {
      noteCaching(name, part[name]);
      if (!found) takeField(name, part[name]);
    }
  }
  for (let next = userJson.pop(); next; next = userJson.pop()) {
    for (const item of Array.isArray(next) ? next : Object.entries(next).flat()) take(item, userJson);
  }

  const counted = countTokens?.(texts.join('\n'));
  const text = counted === undefined ? textSize(texts) : { likely: counted, most: counted };
  return {
    ...sum([text, { likely: tokens, most: tokens }, ...media]),
    audio: sum(media.filter(({ audio }) => audio)),
    linked: media.some(({ linked }) => linked),
    cacheWrite,
  };
}

function sum(sizes: readonly Size[]): Size {
  const total = (kind: keyof Size): number => Math.ceil(sizes.reduce((count, size) => count + size[kind], 0));
  return { likely: total('likely'), most: total('most') };
}
