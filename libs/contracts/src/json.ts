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

/** For bytes that are known to be within the limits, or are the operator's own file. None are an empty object. */
export function parseJson(bytes: Uint8Array | undefined): unknown {
  const text = readText(bytes);
  try {
    return text === '' ? {} : parseSafely(text, { constructorAction: 'ignore' });
  } catch (error) {
    throw invalid({ field: '', message: `is not valid JSON: ${(error as Error).message}` });
  }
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
