import { type Cause, type TokenClass, UNATTRIBUTED } from '#contracts/finance';
import { max } from '#domain/amounts';
import type { Prices } from '#domain/policy/prices';
import type { Tokens } from '../bills/bill-entry.js';
import {
  type Account,
  type Booked,
  CLASSES,
  type Comparison,
  costOf,
  countOf,
  hasTokens,
  inAllClasses,
  type Part,
} from './comparison.js';
import { listValue } from './list-value.js';
import {
  classAgrees,
  expectedCost,
  priceByPattern,
  priceByTokens,
  type PricePart,
  totalOf,
  valueOfTokens,
} from './price-part.js';
import type { Ratios } from './price-runs.js';
import { abs, share, sum } from '../shares.js';

export interface Evidence {
  readonly prices: Prices;
  readonly ratios: Ratios | undefined;
  /** Treat any unexplained difference as a difference in price (`--as-price`). */
  readonly asPrice: boolean;
}

type Weight = (line: Booked) => bigint;

const byCost: Weight = ({ cost }) => cost;
const byEstimate: Weight = ({ estimatedCost }) => estimatedCost;
const byUnpriced: Weight = ({ unpriced }) => BigInt(unpriced.tokens);
const byTokens: Weight = ({ tokens }) => sum(CLASSES, (name) => BigInt(tokens[name] ?? 0));

/** Collects the corrections for one comparison, split by cause and account. */
class Booking {
  readonly parts: Part[] = [];
  private readonly nobody: Account;

  constructor(private readonly comparison: Comparison) {
    const { key, model, provider, booked } = comparison;
    const own = key === '' ? undefined : booked[0];
    this.nobody = { tenantId: UNATTRIBUTED, model: own?.model ?? model, provider: provider ?? own?.provider };
  }

  /** Splits the amount among the accounts by the first weight that is not zero for all. With none, it is unattributed. */
  add(cause: Cause, amount: bigint, weights: readonly Weight[], name?: TokenClass): void {
    if (amount === 0n) return;
    const { booked } = this.comparison;
    let shares: bigint[] | undefined;
    for (const weight of weights) shares ??= share(amount, booked.map(weight));
    for (const [index, part] of (shares ?? [amount]).entries()) {
      const { tenantId, model, provider } = (shares && booked[index]) ?? this.nobody;
      const amounts = name ? { cost: 0n, tokens: { [name]: Number(part) } } : { cost: part, tokens: {} };
      if (part !== 0n) this.parts.push({ cause, tenantId, model, provider, ...amounts });
    }
  }

  /** Tokens that the provider did not count are deducted from the accounts that recorded them. */
  addTokens(cause: Cause, gap: Tokens, weights: readonly Weight[]): void {
    for (const name of CLASSES) {
      const count = BigInt(gap[name] ?? 0);
      const held: Weight = ({ tokens }) => BigInt(tokens[name] ?? 0);
      this.add(cause, count, count < 0n && cause !== 'estimated' ? [held] : weights, name);
    }
  }

  addPrice(price: PricePart): void {
    const lacking = this.comparison.booked.filter(({ unpriced }) => unpriced.tokens > 0);
    for (const name of CLASSES)
      this.add('price_differs', price[name] ?? 0n, [({ listed }) => listed[name] ?? 0n, byCost]);
    const { all = 0n } = price;
    if (lacking.length === 0 || all <= 0n) return this.add('price_differs', all, [byCost, byTokens]);
    this.add('unpriced', all, [byUnpriced]);
    for (const { tenantId, model, provider, unpriced } of lacking)
      this.parts.push({ cause: 'unpriced', tenantId, model, provider, cost: 0n, tokens: {}, priced: unpriced });
  }
}

/** Whether the provider saw the ledger's calls and no others. Undefined if the file cannot say. */
function isSameCalls(comparison: Comparison, gap: Tokens | undefined): boolean | undefined {
  const { booked, requests } = comparison;
  if (requests !== undefined) return requests <= booked.reduce((count, { attempts }) => count + attempts, 0);
  const moreInput = gap && CLASSES.reduce((count, name) => count + (name === 'output' ? 0 : (gap[name] ?? 0)), 0) > 0;
  return moreInput === false || classAgrees(comparison, 'input') || undefined;
}

/** Books what prices do not explain. A credit goes to the tenants, but a charge only if the calls are shown to be theirs. */
function bookRest(
  booking: Booking,
  comparison: Comparison,
  rest: bigint,
  gap: Tokens | undefined,
  asPrice: boolean,
): void {
  const { booked, rounding } = comparison;
  const estimated = sum(booked, byEstimate);
  const sameCalls = isSameCalls(comparison, gap);
  if (estimated > 0n) {
    const mayBeEstimates = sameCalls === undefined && (rest <= estimated || estimated === costOf(booked));
    if (rest >= -estimated - rounding && (rest <= 0n || sameCalls || mayBeEstimates)) {
      const weights = rest <= 0n || sameCalls ? [byEstimate] : [];
      booking.add('estimated', rest, weights);
      booking.addTokens('estimated', gap ?? {}, weights);
      return;
    }
  }
  const weights = rest < 0n ? [byCost] : [];
  if (hasTokens(gap)) {
    booking.add('tokens_differ', rest, weights);
    booking.addTokens('tokens_differ', gap ?? {}, weights);
  } else if (asPrice) booking.addPrice({ all: rest });
  else booking.add('unexplained', rest, weights);
}

/**
 * The corrections that make the books, as they were before any reconciliation, equal to the provider's file.
 * Their costs sum to the difference exactly.
 */
export function explain(comparison: Comparison, { prices, ratios, asPrice }: Evidence): Part[] {
  const { day, booked, posted, rounding } = comparison;
  const booking = new Booking(comparison);
  // Token counts from an earlier reconciliation still separate a price difference from a count difference.
  const counted = comparison.tokens ?? posted.findLast(({ trace }) => trace.provider_tokens)?.trace.provider_tokens;
  const tokens = counted && inAllClasses(counted, booked);
  const gap = tokens && Object.fromEntries(CLASSES.map((name) => [name, tokens[name] - countOf(booked, name)]));
  const attributes = {
    model: booked[0]?.model ?? comparison.model,
    provider: booked[0]?.provider ?? comparison.provider,
  };
  const value = tokens ? valueOfTokens(comparison, tokens, listValue(prices, tokens, attributes, day)) : {};

  if (booked.length === 0) {
    booking.add('only_at_provider', comparison.cost ?? totalOf(value), []);
    booking.addTokens('only_at_provider', gap ?? {}, []);
    return booking.parts;
  }
  if (!comparison.cost && !hasTokens(tokens)) {
    return booked.flatMap(({ tenantId, model, provider, cost, estimatedCost, tokens: own }): Part[] => {
      const account = { tenantId, model, provider };
      const back = Object.fromEntries(CLASSES.map((name) => [name, -(own[name] ?? 0)]));
      const estimated = max(0n, estimatedCost);
      return [
        { ...account, cause: 'estimated', cost: -estimated, tokens: estimated === cost && cost > 0n ? back : {} },
        {
          ...account,
          cause: 'only_in_ledger',
          cost: estimated - cost,
          tokens: estimated === cost && cost > 0n ? {} : back,
        },
      ];
    });
  }

  const billed = comparison.cost ?? expectedCost(comparison, value);
  let price: PricePart = {};
  if (comparison.cost !== undefined)
    price = tokens ? priceByTokens(comparison, billed, tokens, value) : priceByPattern(comparison, billed, ratios);
  let rest = billed - costOf(booked) - totalOf(price);
  if (abs(rest) <= rounding && !hasTokens(gap)) {
    // A remainder within rounding is added to the price difference.
    price = { ...price, all: (price.all ?? 0n) + rest };
    rest = 0n;
  }
  booking.addPrice(price);
  bookRest(booking, comparison, rest, gap, asPrice);
  return booking.parts;
}
