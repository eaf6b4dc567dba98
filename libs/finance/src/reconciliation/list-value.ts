import type { Attributes } from '#contracts/attributes';
import { amountOf } from '#domain/amounts';
import type { Prices } from '#domain/policy/prices';
import type { Tokens } from '../bills/bill-entry.js';
import { CLASSES, type ClassAmounts, usageOf } from './comparison.js';

/** Small enough to stay under every long-context tier. */
const SAMPLE = 1000;

/** What a day's tokens cost, class by class, at the rates of an ordinary call at noon. */
export function listValue(prices: Prices, tokens: Tokens, attributes: Attributes, day: string): ClassAmounts {
  const noonMs = Date.parse(`${day}T12:00:00Z`);
  const value: ClassAmounts = {};
  for (const name of CLASSES) {
    const count = tokens[name];
    if (!count) continue;
    const { usage } = prices.charge(usageOf({ [name]: SAMPLE }), attributes, noonMs);
    value[name] = (amountOf(usage, 'cost') * BigInt(count)) / BigInt(SAMPLE);
  }
  return value;
}
