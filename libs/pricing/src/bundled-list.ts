import { calcPrice, findProvider, type ModelInfo, type ModelPrice } from '@pydantic/genai-prices';
import { DOLLAR, roundMoney } from '#contracts/money';
import { providerId } from '#domain/policy/provider-id';
import { perMillion, perUnit, type Rate, RateTable, type Rates, TOKEN_CLASSES } from './rate-table.js';

/** Names that belong to one provider, but from which the list does not derive it. */
const MODEL_OWNERS: readonly [RegExp, string][] = [
  [/^(?:text-embedding-(?:3|ada)|chatgpt-|codex-|computer-use-|ft:gpt-)/, 'openai'],
  [/^(?:[a-z-]{2,6}\.)?(?:amazon|anthropic|deepseek|meta|mistral|openai|qwen)\.[a-z]/, 'aws'],
];

/** The list's prices that are not per token: Earmark's resource, and how many of it the price buys. */
const UNIT_PRICES: Readonly<Record<string, [resource: string, per: bigint]>> = {
  web_searches_kcount: ['web_searches', 1000n],
  storage_searches_kcount: ['storage_searches', 1000n],
  input_text_messages_kcount: ['input_text_messages', 1000n],
  input_document_kpages: ['input_document_pages', 1000n],
  input_mchars: ['input_characters', 1_000_000n],
  audio_hours: ['audio_seconds', 3600n],
};
export const UNIT_RESOURCES: readonly string[] = Object.values(UNIT_PRICES).map(([resource]) => resource);

/** Every time-of-day price in the list starts and ends on a half hour. */
export const PRICE_SLOT_MS = 1_800_000;

export interface Listing {
  readonly provider: string;
  readonly id: string;
  readonly price: ModelPrice;
  /** The price holds from `fromMs` until just before `untilMs`. */
  readonly fromMs: number;
  readonly untilMs: number;
}

function validity({ prices, price_variants = [] }: ModelInfo, timeMs: number): { fromMs: number; untilMs: number } {
  const slotMs = Math.floor(timeMs / PRICE_SLOT_MS) * PRICE_SLOT_MS;
  const changes = [...(Array.isArray(prices) ? prices : []), ...price_variants].flatMap(({ constraint }) => {
    if (!constraint) return [];
    return constraint.type === 'start_date' ? [Date.parse(constraint.start_date)] : [slotMs, slotMs + PRICE_SLOT_MS];
  });
  return {
    fromMs: Math.max(...changes.filter((change) => change <= timeMs)),
    untilMs: Math.min(...changes.filter((change) => change > timeMs)),
  };
}

export function findListing(
  model: string,
  provider: string | undefined,
  serviceTier: string | undefined,
  timeMs: number,
): Listing | undefined {
  const name = model.replace(/^models\//, '');
  const owner = provider ? providerId(provider) : MODEL_OWNERS.find(([names]) => names.test(name))?.[1];
  if (owner && findProvider({ providerId: owner })?.id !== owner) return undefined;
  const found = calcPrice({}, name, {
    providerId: owner,
    timestamp: new Date(timeMs),
    // The list files batch prices under `processing`; to Earmark, batch is one more service tier.
    priceContext: serviceTier ? { service_tier: serviceTier, processing: serviceTier } : undefined,
  });
  if (!found) return undefined;
  return {
    provider: found.provider.id,
    id: found.model.id,
    price: found.model_price,
    ...validity(found.model, timeMs),
  };
}

/** The discounted price of one in `per`, rounded to 12 places so that the recorded rate is the one applied. */
function exactPrice(price: NonNullable<ModelPrice[string]>, above: number, discount: number, per = 1n): bigint {
  const dollars =
    typeof price === 'number' ? price : (price.tiers.findLast(({ start }) => start <= above)?.price ?? price.base);
  const divisor = DOLLAR * per;
  return (roundMoney(String(dollars))! * (DOLLAR - roundMoney(String(discount))!) + divisor / 2n) / divisor;
}

export function listedTables({ price }: Listing, discount: number): RateTable[] {
  // The list writes a free model as one with no prices, and its write price covers writes of any lifetime.
  const prices: ModelPrice =
    Object.keys(price).length === 0
      ? { input_mtok: 0, output_mtok: 0 }
      : { cache_write_1h_mtok: price.cache_write_mtok, ...price };
  const cliffs = Object.values(prices).flatMap((one) => (typeof one === 'object' ? one.tiers : []));
  return [...new Set([0, ...cliffs.map(({ start }) => start)])]
    .sort((a, b) => b - a)
    .map((above) => {
      const rates = new Map<string, Rate>();
      for (const name of Object.keys(TOKEN_CLASSES)) {
        const listed = prices[name.replace(/_tokens$/, '_mtok')];
        if (listed !== undefined) rates.set(name, perMillion(exactPrice(listed, above, discount)));
      }
      const fee = prices.requests_kcount;
      if (fee !== undefined) rates.set('requests', perUnit(exactPrice(fee, above, discount, 1000n)));
      return new RateTable(above, rates);
    });
}

export function listedUnits({ price }: Listing, discount: number): Rates {
  const rates = new Map<string, Rate>();
  for (const [key, [resource, per]] of Object.entries(UNIT_PRICES)) {
    const listed = price[key];
    if (listed !== undefined) rates.set(resource, perUnit(exactPrice(listed, 0, discount, per)));
  }
  return rates;
}
