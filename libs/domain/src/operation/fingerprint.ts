import type { Command } from './command.js';

// Every command is fingerprinted, and sorting, serialising and SHA-hashing one costs a tenth of the whole request.
// Nothing here needs to resist an attack: a forged collision only gets its own sender a replay in place of a 409.
// Fingerprints are stored, so what follows can never change.

/** Addressing and patience are no part of a command's content. */
const NOT_CONTENT = new Set(['command', 'tenant_id', 'operation_id', 'wait_ms', 'dry_run', 'usedAtMs', 'author']);

/** Two independent 32-bit halves. */
let low = 0;
let high = 0;

function mix(code: number): void {
  low = Math.imul(low ^ code, 0x9e3779b1);
  low ^= low >>> 15;
  high = Math.imul(high ^ code, 0x85ebca6b);
  high ^= high >>> 13;
}

function mixText(text: string): void {
  const last = text.length - 1;
  for (let index = 0; index < last; index += 2) mix(text.charCodeAt(index) | (text.charCodeAt(index + 1) << 16));
  if (last % 2 === 0) mix(text.charCodeAt(last));
  mix(~last);
}

/** Each field is hashed by itself and the results are summed, so their order does not matter. */
function mixFields(fields: Record<string, unknown>, isBody: boolean): void {
  const outerLow = low;
  const outerHigh = high;
  let sumLow = 0;
  let sumHigh = 0;
  for (const name in fields) {
    const value = fields[name];
    if (value === undefined) continue;
    if (isBody && (NOT_CONTENT.has(name) || value === false || (name === 'outcome' && value === 'complete'))) continue;
    low = high = 1;
    mixText(name);
    mixValue(value);
    sumLow = (sumLow + low) | 0;
    sumHigh = (sumHigh + high) | 0;
  }
  low = outerLow;
  high = outerHigh;
  mix(sumLow);
  mix(sumHigh);
}

function mixValue(value: unknown): void {
  mix((typeof value).charCodeAt(0));
  if (typeof value === 'object' && value !== null) mixFields(value as Record<string, unknown>, false);
  else if (typeof value === 'number' && (value | 0) === value) mix(value);
  else mixText(String(value));
}

const DIGITS = 'ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_';
const digit = (half: number, shift: number): number => DIGITS.charCodeAt((half >>> shift) & 63);

/** Tells a repeat from other content under the same id. A `false` or a `complete` is the same as leaving it out. */
export function fingerprintOf({ name, body }: Command): string {
  low = high = 1;
  mixText(name);
  mixFields(body as Record<string, unknown>, true);
  return String.fromCharCode(
    digit(low, 2),
    digit(low, 8),
    digit(low, 14),
    digit(low, 20),
    digit(low, 26),
    digit(high, 2),
    digit(high, 8),
    digit(high, 14),
    digit(high, 20),
    digit(high, 26),
  );
}
