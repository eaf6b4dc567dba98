import { z } from 'zod';
import { isObject } from './json.js';
import { DOLLAR, formatMoney, MAX_MONEY, parseMoney, roundMoney } from './money.js';
import { isName, NAME_RULE } from './text.js';

export const MAX_RESOURCES = 32;
export const MAX_COUNT = 1e15;

export const summedCount = z
  .union([z.number(), z.string().regex(/^-?\d+$/)])
  .describe('A whole number, written as a string of digits if it is beyond 2^53 - 1');

/** A sum as a `summedCount`. A JSON number would be rounded by most readers. */
export function countOf(sum: bigint): number | string {
  const count = Number(sum);
  return Number.isSafeInteger(count) ? count : sum.toString();
}

/** Amounts by resource: `cost` is a decimal string in USD, and every other resource a `summedCount`. */
export type Usage = { readonly cost?: string; readonly [resource: string]: number | string | undefined };

export const CACHE_RESOURCES = ['cache_read_tokens', 'cache_write_tokens', 'cache_write_1h_tokens'] as const;
export const TOKEN_RESOURCES: ReadonlySet<string> = new Set(['input_tokens', 'output_tokens', ...CACHE_RESOURCES]);
export const DERIVED_RESOURCES: ReadonlySet<string> = new Set(['tokens', 'requests', 'attempts']);

/** From providers' usage objects. As resources of their own they would have no price, and so leave the call free. */
const PROVIDER_COUNTS: ReadonlySet<string> = new Set([
  'prompt_tokens',
  'completion_tokens',
  'cache_read_input_tokens',
  'cache_creation_input_tokens',
  'promptTokenCount',
  'candidatesTokenCount',
  'inputTokens',
  'outputTokens',
]);

const PLAIN_DECIMAL = /^-?\d{1,20}(?:\.\d{1,12}0{0,30})?$/;

/** A string is taken exactly and a number is rounded to 12 places. Undefined if it is neither, or out of range. */
function readMoney(value: unknown, min: bigint, max = MAX_MONEY): string | undefined {
  if (typeof value !== 'number' && !(typeof value === 'string' && PLAIN_DECIMAL.test(value))) return undefined;
  const amount = roundMoney(String(value));
  if (amount === undefined || amount < min || amount > max || (min === 0n && Number(value) < 0)) return undefined;
  return formatMoney(amount);
}

const moneyRule = (min: bigint, max = MAX_MONEY): string =>
  `must be a decimal from ${formatMoney(min)} to ${formatMoney(max)} with at most 12 places and no exponent, such as "0.25"`;

const amount = z.union([z.number(), z.string()], 'must be a number or a decimal string');

function decimalFrom(min: bigint, max = MAX_MONEY): z.ZodType<string, string | number> {
  return amount.transform((value, { issues }) => {
    const read = readMoney(value, min, max);
    if (read === undefined) issues.push({ code: 'custom', input: value, message: moneyRule(min, max) });
    return read ?? z.NEVER;
  });
}

/** A decimal that is not negative, in its canonical spelling. */
export const decimal = decimalFrom(0n);
export const signedDecimal = decimalFrom(-MAX_MONEY);

/** An amount of a resource that is named elsewhere: check it with `quantityProblem`. */
export const quantity = decimalFrom(0n, BigInt(MAX_COUNT) * DOLLAR);

export function quantityProblem(resource: string, value: string): string | undefined {
  if (resource === 'cost') return parseMoney(value) > MAX_MONEY ? moneyRule(0n) : undefined;
  return value.includes('.') ? `must be a whole number of ${resource}` : undefined;
}

function countProblem(resource: string, value: unknown, signed: boolean): string | undefined {
  if (!TOKEN_RESOURCES.has(resource) && !isName(resource)) return NAME_RULE;
  if (DERIVED_RESOURCES.has(resource))
    return 'is derived by Earmark; give input_tokens and output_tokens, or another resource';
  if (PROVIDER_COUNTS.has(resource))
    return "is a provider's name for a count; give input_tokens and output_tokens, or send the provider's object as provider_usage";
  const min = signed && !TOKEN_RESOURCES.has(resource) ? -MAX_COUNT : 0;
  if (typeof value === 'number' && Number.isInteger(value) && value >= min && value <= MAX_COUNT) return undefined;
  return `must be a whole number from ${min} to ${MAX_COUNT}`;
}

const AMOUNTS_SCHEMA = { type: 'object', additionalProperties: { type: ['integer', 'number', 'string'] } };

function usageSchema(signed: boolean): z.ZodType<Usage, Record<string, number | string>> {
  // Each value is looked at below, so a record of unions would only do it twice.
  const map = z.custom<Record<string, number | string>>(isObject, 'must be an object of amounts by resource');
  return map.meta(AMOUNTS_SCHEMA).transform((sent, { issues }) => {
    const given = { ...sent };
    const complain = (message: string, ...path: string[]): void => {
      issues.push({ code: 'custom', input: given, path, message });
    };
    const resources = Object.keys(given);
    if (resources.length > MAX_RESOURCES) {
      complain(`must have at most ${MAX_RESOURCES} resources`);
      return z.NEVER;
    }
    for (const resource of resources) {
      const value = given[resource];
      if (resource === 'cost') {
        const cost = readMoney(value, 0n);
        if (cost === undefined) complain(moneyRule(0n), resource);
        else given[resource] = cost;
        continue;
      }
      // Balances write every amount as a string, so counts are taken back in that spelling too.
      const count = typeof value === 'string' && /^-?\d{1,16}$/.test(value) ? (given[resource] = Number(value)) : value;
      const problem = countProblem(resource, count, signed);
      if (problem) complain(problem, resource);
    }
    let cached = 0;
    for (const resource of CACHE_RESOURCES) cached += Number(given[resource] ?? 0);
    if (cached > Number(given.input_tokens ?? 0)) {
      complain(`must count all input, but its cache parts alone come to ${cached}`, 'input_tokens');
    }
    return given as Usage;
  });
}

/** What a call may use. Never negative. */
export const estimate = usageSchema(false);

/** What a call did use. A negative count gives back a `capacity` resource. */
export const usage = usageSchema(true);

/** Usage as Earmark writes it, in answers and events. */
export const recordedUsage = z.record(z.string(), amount) as unknown as z.ZodType<Usage>;
