import { checkOf } from '#domain/limits/check';
import { Series } from '#domain/limits/series';
import { Grants } from '#domain/policy/grants';
import { compileRule } from '#domain/policy/rule';

const LIMB = 10n ** 15n;
const DOUBLE = 2n ** 53n;

/**
 * Whether requests fit one limit, each after those before it that did. TypeScript, Lua and SQL must all agree.
 * `at` is a threshold that refuses before the limit.
 */
export const FIT_VECTORS = [
  { limit: 10n, level: 0n, amounts: [10n], fit: [true] },
  { limit: 10n, level: 0n, amounts: [11n], fit: [false] },
  { limit: 10n, level: 9n, amounts: [1n], fit: [true] },
  { limit: 10n, level: 9n, amounts: [2n], fit: [false] },
  { limit: 10n, level: 10n, amounts: [1n], fit: [false] },
  { limit: 10n, level: 25n, amounts: [1n], fit: [false] },
  { limit: 0n, level: 0n, amounts: [1n], fit: [false] },
  { limit: 10n, level: 2n, amounts: [4n, 4n], fit: [true, true] },
  { limit: 10n, level: 2n, amounts: [4n, 5n, 4n, 1n], fit: [true, false, true, false] },
  { limit: 3n, at: 1 / 3, level: 0n, amounts: [1n, 1n], fit: [true, false] },
  { limit: 100n, at: 0.8, level: 79n, amounts: [1n, 1n], fit: [true, false] },
  // Around the edge of Lua's limbs.
  { limit: LIMB, level: LIMB - 1n, amounts: [1n, 1n], fit: [true, false] },
  { limit: LIMB + 1n, level: LIMB - 1n, amounts: [1n, 1n, 1n], fit: [true, true, false] },
  { limit: 2n * LIMB, level: LIMB - 1n, amounts: [LIMB + 2n, LIMB + 1n], fit: [false, true] },
  // Past what a double holds exactly, which only totals promise.
  { limit: DOUBLE + 2n, level: DOUBLE + 1n, amounts: [2n, 1n, 1n], fit: [false, true, false] },
  { limit: 10n ** 27n, level: 10n ** 27n - 1n, amounts: [1n, 1n], fit: [true, false] },
  { limit: 10n ** 27n, level: 1n, amounts: [10n ** 27n, 10n ** 27n - 1n], fit: [false, true] },
];

export const isExactAsDouble = ({ limit }) => limit <= DOUBLE;

/** The vector's requests as checks of a quota or a rate, on the counter of this tenant. */
export function checksFor({ limit, at, amounts }: any, kind = 'quota', tenantId = 'acme', timeMs = 0) {
  const window = kind === 'rate' ? { window: '1h', algorithm: 'fixed_window' } : { window: 'lifetime' };
  const thresholds = at && [{ at, action: 'deny' }];
  const spec: any = { id: 'cap', kind, resource: 'units', limit: String(limit), thresholds, ...window };
  const rule = compileRule(spec, false, 'UTC');
  const target = { rule, tenantId, attributes: {}, series: new Series(rule.shape, tenantId, {}), timeMs };
  const demand = (amount) => ({ amount, needs: amount, uses: 0n, takes: true, givenBack: false });
  return amounts.map((amount) => checkOf(target, new Grants(), demand(amount), () => false));
}
