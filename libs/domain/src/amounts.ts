import { formatMoney, parseMoney } from '#contracts/money';
import { countOf, type Usage } from '#contracts/usage';

/** The exact amount of one resource, `tokens` included: money in 10⁻¹² USD, anything else in its own unit. */
export function amountOf(usage: Usage, resource: string): bigint {
  if (resource === 'tokens') return BigInt(usage.input_tokens ?? 0) + BigInt(usage.output_tokens ?? 0);
  const value = usage[resource];
  if (value === undefined) return 0n;
  return typeof value === 'string' ? parseAmount(resource, value) : BigInt(value);
}

export function parseAmount(resource: string, text: string): bigint {
  return resource === 'cost' ? parseMoney(text) : BigInt(text);
}

export function formatAmount(resource: string, amount: bigint): string {
  return resource === 'cost' ? formatMoney(amount) : amount.toString();
}

export const max = (a: bigint, b: bigint): bigint => (a > b ? a : b);
export const min = (a: bigint, b: bigint): bigint => (a < b ? a : b);

/** An amount as a `Usage` has it. */
const written = (resource: string, amount: bigint): string | number =>
  resource === 'cost' ? formatMoney(amount) : countOf(amount);

/** Applies `merge` to each resource that either side has. */
export function combine(a: Usage, b: Usage, merge: (a: bigint, b: bigint) => bigint): Usage {
  const result: Record<string, string | number> = {};
  for (const resource of Object.keys({ ...a, ...b })) {
    result[resource] = written(resource, merge(amountOf(a, resource), amountOf(b, resource)));
  }
  return result;
}

export const NOTHING: Usage = Object.freeze({});

/** The sum, in time that grows only with what is added. */
export function total(usages: readonly (Usage | undefined)[]): Usage {
  const parts = usages.filter((usage) => usage !== undefined);
  if (parts.length <= 1) return parts[0] ?? NOTHING;
  const sums = new Map<string, bigint>();
  for (const usage of parts)
    for (const resource in usage) sums.set(resource, (sums.get(resource) ?? 0n) + amountOf(usage, resource));
  return Object.fromEntries([...sums].map(([resource, amount]) => [resource, written(resource, amount)]));
}

export const add = (a: Usage, b: Usage): Usage => (a === NOTHING ? b : combine(a, b, (x, y) => x + y));
export const subtract = (a: Usage, b: Usage): Usage => combine(a, b, (x, y) => x - y);
export const isZero = (usage: Usage): boolean => Object.values(usage).every((value) => Number(value) === 0);
export const zeroed = (usage: Usage): Usage => {
  const result: Record<string, string | number> = {};
  for (const resource in usage) result[resource] = resource === 'cost' ? '0' : 0;
  return result;
};
