import type { TokenClass } from '#contracts/finance';
import { max, min } from '#domain/amounts';
import type { Tokens } from '../bills/bill-entry.js';
import {
  CLASSES,
  type ClassAmounts,
  type Comparison,
  costOf,
  countOf,
  hasClassCosts,
  listedCost,
} from './comparison.js';
import { isSameRatio, type Ratio, ratioOf, type Ratios } from './price-runs.js';
import { abs, sum } from '../shares.js';

/** How much of a difference is due to prices, for each class of token or for all together. */
export type PricePart = Partial<Record<TokenClass | 'all', bigint>>;

export const totalOf = (amounts: PricePart): bigint => sum(Object.values(amounts), (amount) => amount);

const eachClass = (amountOf: (name: TokenClass) => bigint): ClassAmounts =>
  Object.fromEntries(CLASSES.map((name) => [name, amountOf(name)]));

/** The provider's tokens at the ledger's average rates, or at `listed` for a class that the ledger has none of. */
export function valueOfTokens(comparison: Comparison, tokens: Required<Tokens>, listed: ClassAmounts): ClassAmounts {
  return eachClass((name) => {
    const booked = countOf(comparison.booked, name);
    return booked > 0 ? (listedCost(comparison, name) * BigInt(tokens[name])) / BigInt(booked) : (listed[name] ?? 0n);
  });
}

/** What the provider should have charged for its tokens if its prices are the ledger's. */
export function expectedCost(comparison: Comparison, value: ClassAmounts): bigint {
  const { booked } = comparison;
  const unlisted = costOf(booked) - sum(CLASSES, (name) => listedCost(comparison, name));
  const estimated = sum(booked, ({ estimatedCost }) => estimatedCost);
  // An estimate given as a bare cost stands for tokens that the provider has counted.
  if (unlisted >= 0n && unlisted <= estimated && totalOf(value) > 0n) return totalOf(value);
  const countsTokens = CLASSES.some((name) => countOf(booked, name) > 0);
  return countsTokens ? max(0n, totalOf(value) + unlisted) : costOf(booked);
}

/** For a bill with cost and tokens: the cost that token counts do not explain, prorated to the tokens in the ledger. */
export function priceByTokens(
  comparison: Comparison,
  billed: bigint,
  tokens: Required<Tokens>,
  value: ClassAmounts,
): PricePart {
  const { booked, classCosts, rounding } = comparison;
  const known = (amount: bigint, ours: bigint, theirs: bigint): bigint =>
    theirs > 0n ? (amount * min(ours, theirs)) / theirs : 0n;
  const [ours, theirs] =
    totalOf(value) > 0n
      ? [sum(CLASSES, (name) => listedCost(comparison, name)), totalOf(value)]
      : [sum(CLASSES, (name) => BigInt(countOf(booked, name))), sum(CLASSES, (name) => BigInt(tokens[name]))];
  if (booked.some(({ unpriced }) => unpriced.tokens > 0)) return { all: known(billed, ours, theirs) - costOf(booked) };
  const excess = billed - expectedCost(comparison, value);
  if (abs(excess) <= rounding) return {};
  if (!hasClassCosts(comparison)) return { all: known(excess, ours, theirs) };
  return eachClass((name) =>
    known((classCosts?.[name] ?? 0n) - (value[name] ?? 0n), BigInt(countOf(booked, name)), BigInt(tokens[name])),
  );
}

/** Whether a token class costs the same in the bill and the ledger, and is large enough that extra calls would show. */
export function classAgrees(comparison: Comparison, name: TokenClass): boolean {
  const { booked, classCosts, cost = 0n, rounding } = comparison;
  const own = listedCost(comparison, name);
  return (
    hasClassCosts(comparison) &&
    abs((classCosts?.[name] ?? 0n) - own) <= rounding &&
    own * abs(cost - costOf(booked)) > 2n * rounding * costOf(booked)
  );
}

/** Whether every class differs by the same ratio, and a whole number of extra calls would not explain that ratio. */
function isUniform(comparison: Comparison): boolean {
  const all = ratioOf(comparison, 'all');
  const ratios = CLASSES.flatMap((name) => ratioOf(comparison, name) ?? []);
  if (!all || ratios.length < 2 || !ratios.every((ratio) => isSameRatio(ratio, all))) return false;
  const calls = sum(comparison.booked, ({ attempts }) => BigInt(attempts));
  if (calls === 0n || all.billed < all.booked) return true;
  const nearest = (all.billed * calls + all.booked / 2n) / all.booked;
  return !isSameRatio(all, { billed: nearest, booked: calls, rounding: 0n });
}

/** For a bill with costs only: the price difference inferred from neighbouring days, or from the day's token classes. */
export function priceByPattern(comparison: Comparison, billed: bigint, ratios: Ratios = {}): PricePart {
  const { booked, classCosts } = comparison;
  const difference = billed - costOf(booked);
  if (difference > 0n && booked.some(({ unpriced }) => unpriced.tokens > 0)) return { all: difference };
  const at = (amount: bigint, ratio: Ratio | undefined): bigint =>
    ratio ? (amount * ratio.billed) / ratio.booked - amount : 0n;
  const byClass = hasClassCosts(comparison) ? eachClass((name) => at(listedCost(comparison, name), ratios[name])) : {};
  const overall = { all: at(costOf(booked), ratios.all) };
  const left = (part: PricePart): bigint => abs(difference - totalOf(part));
  if (totalOf(byClass) !== 0n && (!ratios.all || left(byClass) <= left(overall) + comparison.rounding)) return byClass;
  if (ratios.all) return overall;
  if (booked.some(({ estimatedCost }) => estimatedCost > 0n)) return {};
  const isSameCalls = classAgrees(comparison, 'input') || classAgrees(comparison, 'output');
  if (!isSameCalls && !isUniform(comparison)) return {};
  return eachClass((name) => {
    const own = listedCost(comparison, name);
    return own > 0n ? (classCosts?.[name] ?? 0n) - own : 0n;
  });
}
