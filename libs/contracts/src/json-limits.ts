import type { FieldError } from './problem.js';

// Parsing and validating take time and memory for each value, so JSON is measured as bytes first.

export interface JsonLimits {
  readonly bytes: number;
  /** Of one list or object. */
  readonly entries: number;
  /** Of all its objects. */
  readonly fields: number;
  readonly values: number;
}

/** Of one request, and of each command or event in a batch. */
export const REQUEST_JSON: JsonLimits = { bytes: 4 << 20, entries: 10_000, fields: 50_000, values: 250_000 };
export const PRICE_LIST_JSON: JsonLimits = { bytes: 4 << 20, entries: 20_000, fields: 400_000, values: 400_000 };
/** Of a policy, a bill, or the totals of bills. */
export const DOCUMENT_JSON: JsonLimits = { bytes: 64 << 20, entries: 200_000, fields: 2_500_000, values: 3_000_000 };
const MAX_DEPTH = 100;

const [QUOTE, BACKSLASH, COMMA, COLON] = [0x22, 0x5c, 0x2c, 0x3a];
const [OPEN_LIST, CLOSE_LIST, OPEN_OBJECT, CLOSE_OBJECT] = [0x5b, 0x5d, 0x7b, 0x7d];

/** For each container that is open: how many commas it has had, and where its latest key starts (-1 in a list). */
const commas = new Int32Array(MAX_DEPTH + 2);
const keys = new Int32Array(MAX_DEPTH + 2);

/** The index of the quote that ends the string which starts at `start`. */
function endOfString(bytes: Uint8Array, start: number): number {
  let at = start + 1;
  for (; at < bytes.length && bytes[at] !== QUOTE; at++) if (bytes[at] === BACKSLASH) at++;
  return at;
}

/** The first few steps of the path to the container that is open at this depth. */
function fieldAt(bytes: Uint8Array, depth: number): string {
  const steps = [...keys.subarray(1, Math.min(depth, 5))].map((key, index) =>
    key < 0
      ? commas[index + 1]
      : new TextDecoder().decode(bytes.subarray(key + 1, Math.min(endOfString(bytes, key), key + 65))),
  );
  return steps.join('.');
}

/** Where the value that starts at `start` ends: at the first comma or closing bracket that is outside it. */
export function endOfValue(bytes: Uint8Array, start: number): number {
  let at = start;
  for (let depth = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) at = endOfString(bytes, at);
    else if (byte === OPEN_LIST || byte === OPEN_OBJECT) depth++;
    else if (byte === CLOSE_LIST || byte === CLOSE_OBJECT ? depth-- === 0 : byte === COMMA && depth === 0) break;
  }
  return at;
}

/** The first limit that the JSON is past. It reads no further than that, and leaves the syntax to the parser. */
export function excessOf(bytes: Uint8Array, limits: JsonLimits): FieldError | undefined {
  const end = Math.min(bytes.length, limits.bytes);
  let [depth, fields, values, string] = [0, 0, 0, 0];
  for (let at = 0; at < end; at++) {
    switch (bytes[at]) {
      case QUOTE:
        at = endOfString(bytes, (string = at));
        break;
      case COLON:
        keys[depth] = string;
        if (++fields > limits.fields) return { field: '', message: `must have at most ${limits.fields} fields in all` };
        break;
      case OPEN_LIST:
      case OPEN_OBJECT:
        if (++depth > MAX_DEPTH) return { field: fieldAt(bytes, depth), message: `is nested over ${MAX_DEPTH} deep` };
        commas[depth] = 0;
        keys[depth] = -1;
        values++;
        break;
      case CLOSE_LIST:
      case CLOSE_OBJECT:
        depth = Math.max(0, depth - 1);
        break;
      case COMMA:
        if (depth > 0 && ++(commas[depth] as number) >= limits.entries)
          return { field: fieldAt(bytes, depth), message: `must have at most ${limits.entries} entries` };
        values++;
        break;
      default:
    }
    if (values > limits.values) return { field: '', message: `must have at most ${limits.values} values in all` };
  }
  return bytes.length > end ? { field: '', message: `must be at most ${limits.bytes} bytes of JSON` } : undefined;
}
