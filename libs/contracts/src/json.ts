import { parse as parseSafely } from 'secure-json-parse';
import { invalid } from './problem.js';

const utf8 = new TextDecoder('utf-8', { fatal: true });

export function readText(bytes: Uint8Array | undefined): string {
  try {
    return utf8.decode(bytes);
  } catch {
    throw invalid({ field: '', message: 'is not UTF-8 text' });
  }
}

/** No text is an empty object. */
export function readJson(text: string): unknown {
  try {
    return text === '' ? {} : parseSafely(text, { constructorAction: 'ignore' });
  } catch (error) {
    throw invalid({ field: '', message: `is not valid JSON: ${(error as Error).message}` });
  }
}

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}
