import { DOLLAR, parseMoney, roundMoney } from '#contracts/money';
import type { Serving } from '#contracts/price';
import type { Constraint, ListedModel, ListedRates } from '#contracts/price-list';
import type { Listing } from './catalog.js';
import { BILLED_QUANTITIES, FACTORS, FACTS, PROVIDER_FEES } from './provider-facts.js';
import { perMillion, perUnit, type Rate, RateTable, type Rates, TOKEN_CLASSES } from './rate-table.js';
import { type Setting, unusualSettings } from './serving.js';

const DAY_MS = 86_400_000;

/** The list's prices that are not per token: Earmark's resource, and how many of it the price buys. */
const UNIT_PRICES: Readonly<Record<string, [resource: string, per: bigint]>> = {
  web_searches_kcount: ['web_searches', 1000n],
  storage_searches_kcount: ['storage_searches', 1000n],
  input_text_messages_kcount: ['input_text_messages', 1000n],
  input_document_kpages: ['input_document_pages', 1000n],
  input_mchars: ['input_characters', 1_000_000n],
  audio_hours: ['audio_seconds', 3600n],
};

export const isApplied = (key: string): boolean =>
  key === 'requests_kcount' || Object.hasOwn(UNIT_PRICES, key) || key.replace(/_mtok$/, '_tokens') in TOKEN_CLASSES;

export interface ListedTariff {
  readonly tables: RateTable[];
  readonly units: Rates;
  /** The settings for which the token prices are only the standard ones. */
  readonly unpriced: Setting[];
  /** The prices hold from `fromMs` until just before `untilMs`. */
  readonly fromMs: number;
  readonly untilMs: number;
}

/** The times around `timeMs` at which a constraint begins or ceases to hold. */
function turns(constraint: Constraint, timeMs: number): number[] {
  if ('start_date' in constraint) return [Date.parse(constraint.start_date)];
  return [constraint.start_time, constraint.end_time].flatMap((time) => {
    const firstMs = Date.parse(`1970-01-01T${time}`);
    const lastMs = firstMs + Math.floor((timeMs - firstMs) / DAY_MS) * DAY_MS;
    return [lastMs, lastMs + DAY_MS];
  });
}

function holds(constraint: Constraint | null | undefined, timeMs: number): boolean {
  if (!constraint) return true;
  const [startMs, , endMs = -Infinity] = turns(constraint, timeMs) as [number, number?, number?];
  return startMs <= timeMs && startMs > endMs;
}

/** The standard prices of an entry at a time. Before its first date, its first prices apply. */
export function ratesAt({ prices }: ListedModel, timeMs: number): ListedRates {
  return Array.isArray(prices)
    ? (prices.findLast(({ constraint }) => holds(constraint, timeMs)) ?? prices[0]!).prices
    : prices;
}

/** The scaled price of one in `per`, rounded to 12 places so that the recorded rate is the one applied. */
function exactPrice(price: ListedRates[string], above: number, scale: bigint, per = 1n): bigint {
  const tiers = typeof price === 'number' ? [] : price.tiers.toSorted((a, b) => a.start - b.start);
  const dollars =
    typeof price === 'number' ? price : (tiers.findLast(({ start }) => start <= above)?.price ?? price.base);
  const divisor = DOLLAR * per;
  return (roundMoney(String(dollars))! * scale + divisor / 2n) / divisor;
}

function tablesOf(listed: ListedRates, { origin, model }: Listing, scale: bigint): RateTable[] {
  // The list writes a free model as one with no prices.
  const prices = Object.keys(listed).length === 0 ? { input_mtok: 0, output_mtok: 0 } : listed;
  const cliffs = Object.values(prices).flatMap((one) => (typeof one === 'object' ? one.tiers : []));
  return [...new Set([0, ...cliffs.map(({ start }) => start)])]
    .sort((a, b) => b - a)
    .map((above) => {
      const rates = new Map<string, Rate>();
      for (const name of Object.keys(TOKEN_CLASSES)) {
        const price = prices[name.replace(/_tokens$/, '_mtok')];
        if (price !== undefined) rates.set(name, perMillion(exactPrice(price, above, scale), origin));
      }
      // A write for an hour costs twice the input with Claude, and as much as any other write elsewhere.
      const [write, input] = [rates.get('cache_write_tokens'), rates.get('input_tokens')];
      if (write && !rates.has('cache_write_1h_tokens')) {
        const doubles = input && model.id.includes('claude');
        rates.set('cache_write_1h_tokens', doubles ? perMillion(2n * input.each, FACTS) : write);
      }
      const fee = prices.requests_kcount;
      if (fee !== undefined) rates.set('requests', perUnit(exactPrice(fee, above, scale, 1000n), origin));
      return new RateTable(above, rates);
    });
}

function unitsOf(prices: ListedRates, { provider, model, origin }: Listing, scale: bigint): Rates {
  const rates = new Map<string, Rate>();
  for (const [key, [resource, per]] of Object.entries(UNIT_PRICES)) {
    const price = prices[key] ?? PROVIDER_FEES.get(provider)?.[key];
    if (price === undefined) continue;
    const billed = BILLED_QUANTITIES.find(
      (each) => each.resource === resource && each.entries.test(`${provider}/${model.id}`),
    )?.billed;
    rates.set(resource, { ...perUnit(exactPrice(price, 0, scale, per), key in prices ? origin : FACTS), billed });
  }
  return rates;
}

export function listedTariff(listing: Listing, serving: Serving, discount: number, timeMs: number): ListedTariff {
  const { model, provider, resold } = listing;
  const settings = unusualSettings(serving);
  // The list files batch prices under `processing`; to Earmark, batch is one more service tier.
  const nameOf = (key: string): string => (key === 'processing' ? 'service_tier' : key);
  const isSet = ([key, value]: [string, string]): boolean =>
    settings.some((setting) => setting.name === nameOf(key) && setting.value === value);
  // A reseller's tiers are not those of the provider whose entry it shares.
  const offered = (resold ? undefined : model.price_variants) ?? [];
  const variants = offered.filter(
    ({ when, constraint }) => Object.entries(when).every(isSet) && holds(constraint, timeMs),
  );
  const prices = Object.assign(
    {},
    ratesAt(model, timeMs),
    ...variants.map((each) => each.prices).reverse(),
  ) as ListedRates;

  const discounted = DOLLAR - roundMoney(String(discount))!;
  let scale = discounted;
  let { origin } = listing;
  const unpriced: Setting[] = [];
  for (const setting of settings) {
    if (variants.some(({ when }) => Object.keys(when).map(nameOf).includes(setting.name))) continue;
    const known = FACTORS.find(
      (each) =>
        each.setting === setting.name && each.value === setting.value && each.entries.test(`${provider}/${model.id}`),
    );
    if (!known) {
      unpriced.push(setting);
      continue;
    }
    scale = (scale * parseMoney(known.factor)) / DOLLAR;
    origin = { ...origin, source: `${origin.source}, times ${known.factor} for ${setting.value}` };
  }
  if (discount > 0) origin = { ...origin, source: `${origin.source}, less a discount of ${discount}` };

  const changes = [...(Array.isArray(model.prices) ? model.prices : []), ...offered].flatMap(({ constraint }) =>
    constraint ? turns(constraint, timeMs) : [],
  );
  return {
    tables: tablesOf(prices, { ...listing, origin }, scale),
    units: unitsOf(prices, listing, discounted),
    unpriced,
    fromMs: Math.max(...changes.filter((change) => change <= timeMs)),
    untilMs: Math.min(...changes.filter((change) => change > timeMs)),
  };
}
