import { parse as parseSafely } from 'secure-json-parse';
import { excessOf, type JsonLimits, REQUEST_JSON } from './json-limits.js';
import { invalid } from './problem.js';

const utf8 = new TextDecoder('utf-8', { fatal: true });

export function readText(bytes: Uint8Array | undefined): string {
  try {
    return utf8.decode(bytes);
  } catch {
    throw invalid({ field: '', message: 'is not UTF-8 text' });
  }
}

const HAS_LONG_NUMBER = /[:,[]\s*-?[\d.]{16}/;
const STRING_OR_LONG_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|[\d.]{16,}(?:e[+-]?\d+)?/gi;

const digitsOf = (number: string): string => number.replace(/\.|e.*/gi, '').replace(/^0+|(?<!0)0+$/g, '');

/** An integer that would be written back with other digits becomes Infinity, which every field that is stored refuses. */
function unlessRounded(token: string): string {
  const value = Number(token);
  return value > Number.MAX_SAFE_INTEGER && digitsOf(token) !== digitsOf(String(value)) ? '1e999' : token;
}

/** Rounds long integers, as `JSON.parse` does. No text is an empty object. */
export function parseRounding(text: string): unknown {
  try {
    return text === '' ? {} : parseSafely(text, { constructorAction: 'ignore' });
  } catch (error) {
    throw invalid({ field: '', message: `is not valid JSON: ${(error as Error).message}` });
  }
}

/** The value of the text, with Infinity for each integer that parsing has rounded. */
export function markRounded(text: string, value: unknown): unknown {
  const marked = HAS_LONG_NUMBER.test(text) ? text.replace(STRING_OR_LONG_NUMBER, unlessRounded) : text;
  return marked === text ? value : JSON.parse(marked);
}

/** For bytes that are known to be within the limits, or are the operator's own file. */
export function parseJson(bytes: Uint8Array | undefined): unknown {
  const text = readText(bytes);
  return markRounded(text, parseRounding(text));
}

/** Throws a Fault for JSON that is past the limits. */
export function requireWithin(bytes: Uint8Array | undefined, limits: JsonLimits): void {
  // Each entry takes at least two bytes.
  const excess = bytes && bytes.length > 2 * limits.entries && excessOf(bytes, limits);
  if (excess) throw invalid(excess);
}

export function readJson(bytes: Uint8Array | undefined, limits = REQUEST_JSON): unknown {
  requireWithin(bytes, limits);
  return parseJson(bytes);
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
