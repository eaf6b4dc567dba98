import type { Attributes } from '#contracts/attributes';
import type { Line } from '#contracts/events';
import { formatMoney, parseMoney } from '#contracts/money';
import type { SharedPolicy } from '#contracts/policy';
import { CACHE_RESOURCES, type Usage } from '#contracts/usage';
import type { Priced, Prices } from '#domain/policy/prices';
import { billedModel } from './billed-model.js';
import { UNIT_RESOURCES } from './bundled-list.js';
import { type PriceCard, PriceCards } from './price-cards.js';
import { readProviderUsage } from './provider-usage.js';
import { SUBUNITS, sumCost } from './rate-table.js';

const KEPT_UNLESS_ZERO = [...CACHE_RESOURCES, ...UNIT_RESOURCES];
const STANDARD_TIERS = new Set<string | undefined>(['default', 'standard', 'auto']);
const HALF = SUBUNITS / 2n;

function bareLine(model: string | undefined, { provider }: PriceCard): Line {
  const line: Line = {};
  if (model !== undefined) line.model = model;
  if (provider !== undefined) line.provider = provider;
  return line;
}

/** Prices `counts`, and records them as `usage`, which may leave out the finer classes. */
function chargeLine(counts: Usage, usage: Usage, model: string | undefined, card: PriceCard): Priced {
  const { sum, rates, unpriced } = sumCost(card, counts, false);
  const line = bareLine(model, card);
  if (rates) line.rates = rates;
  if (rates && card.entry !== undefined && card.entry !== model) line.priced_as = card.entry;
  if (unpriced) line.unpriced = true;
  if (sum === undefined) return { usage, lines: [line], unpriced };
  return { usage: Object.assign({}, usage, { cost: formatMoney((sum + HALF) / SUBUNITS) }), lines: [line], unpriced };
}

function resourcesIn(counts: Record<string, number>): Usage {
  const usage: Record<string, number> = {
    input_tokens: counts.input_tokens ?? 0,
    output_tokens: counts.output_tokens ?? 0,
  };
  for (const resource of KEPT_UNLESS_ZERO) if (counts[resource]) usage[resource] = counts[resource];
  return usage;
}

function combine(parts: readonly Priced[]): Priced {
  const counts: Record<string, number> = {};
  let cost: bigint | undefined;
  for (const { usage } of parts) {
    for (const [resource, amount] of Object.entries(usage)) {
      if (typeof amount === 'string') cost = (cost ?? 0n) + parseMoney(amount);
      else counts[resource] = (counts[resource] ?? 0) + (amount ?? 0);
    }
  }
  return {
    usage: cost === undefined ? counts : { ...counts, cost: formatMoney(cost) },
    lines: parts.map(({ usage, lines }) => ({ ...lines[0], usage })),
    unpriced: parts.some(({ unpriced }) => unpriced),
  };
}

/** The policy's own prices over the bundled list. Make one for each version of the policy: it caches what it resolves. */
export function createPrices(policy: Pick<SharedPolicy, 'prices' | 'discounts'>): Prices {
  const cards = new PriceCards(policy);
  const cardOf = ({ model, provider, service_tier }: Attributes, timeMs: number): PriceCard =>
    cards.get(model, provider, service_tier, timeMs);

  return {
    describe: (model, timeMs) => cards.get(model, undefined, undefined, timeMs).description,

    chargesForOutput: (attributes, timeMs) => cardOf(attributes, timeMs).chargesForOutput,

    estimate(usage, attributes, timeMs) {
      if (usage.cost !== undefined) return parseMoney(usage.cost);
      const { sum, unpriced } = sumCost(cardOf(attributes, timeMs), usage, true);
      return unpriced ? 'unpriced' : sum && (sum + SUBUNITS - 1n) / SUBUNITS;
    },

    charge(usage, attributes, timeMs) {
      const card = cardOf(attributes, timeMs);
      if (usage.cost !== undefined) return { usage, lines: [bareLine(attributes.model, card)], unpriced: false };
      return chargeLine(usage, usage, attributes.model, card);
    },

    chargeProviderUsage(body, { model, provider, service_tier }, timeMs) {
      const { serviceTier, readings } = readProviderUsage(body);
      // The response knows which tier served the call, except that a batch's responses do not mention the batch.
      const tier = service_tier === 'batch' ? service_tier : (serviceTier ?? service_tier);
      const call = billedModel(cards, { model, provider, tier }, readings[0].model, timeMs);
      const parts = readings.map(({ model: reported, counts }, index) => {
        const billed =
          index === 0 || reported === undefined
            ? call
            : billedModel(cards, { model: call.model, provider: call.card.provider, tier }, reported, timeMs);
        return chargeLine(counts, resourcesIn(counts), billed.model, billed.card);
      });
      if (tier !== service_tier && (service_tier !== undefined || !STANDARD_TIERS.has(tier)))
        for (const { lines } of parts) lines[0]!.service_tier = tier;
      return parts.length === 1 ? parts[0]! : combine(parts);
    },
  };
}
