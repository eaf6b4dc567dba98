import { z } from 'zod';

/** Joins the parts of a key. No id or value can contain it, so two different lists never give the same key. */
export const SEPARATOR = '\x1f';

const TEXT = /^[^\p{Cc}\p{Cs}]{1,256}$/u;
const NAME = /^[\p{L}_][\p{L}\p{N}_.:-]{0,63}$/u;

export const text = z
  .string()
  .regex(TEXT, 'must be 1 to 256 characters, without control characters or lone surrogates');

/** An id can stand in a path, where `.` and `..` would be resolved away. */
export const id = z
  .string()
  .regex(
    /^(?!\.\.?$)[^\p{Cc}\p{Cs}]{1,256}$/u,
    'must be 1 to 256 characters, without control characters or lone surrogates, and not "." or ".."',
  );

export const NAME_RULE =
  'must be a name of up to 64 letters, digits and _ . : - that starts with a letter, and not a reserved one such as "constructor"';

/** Names become property names, so those that every object already has are not available. */
export function isName(value: string): boolean {
  return NAME.test(value) && !(value in Object.prototype);
}

/** The name of an attribute or a resource. */
export const name = z.string().refine(isName, NAME_RULE);

/** A sentence or two from a person: a reason, a note. */
export const note = z
  .string()
  .regex(/^(?:[^\p{Cc}\p{Cs}]|[\n\r\t]){1,2000}$/u, 'must be 1 to 2000 characters, without control characters');

const [FIRST_MS, LAST_MS] = [Date.parse('0000-01-01T00:00:00Z'), Date.parse('9999-12-31T23:59:59.999Z')];

/** Times are written back in UTC, where an offset must not take them to a year that RFC 3339 cannot spell. */
export const time = z.iso
  .datetime({ offset: true, error: 'must be an RFC 3339 time, such as 2027-01-31T00:00:00Z' })
  .refine((value) => {
    const timeMs = Date.parse(value);
    return Number.isNaN(timeMs) || (timeMs >= FIRST_MS && timeMs <= LAST_MS);
  }, 'must be in the years 0000 to 9999 in UTC');

const TRACEPARENT = /^[\da-f]{2}-[\da-f]{32}-[\da-f]{16}-[\da-f]{2}$/;

/** A malformed one is ignored, as W3C Trace Context asks. */
export function traceparentOf(value: unknown): string | undefined {
  return typeof value === 'string' && TRACEPARENT.test(value) ? value : undefined;
}
