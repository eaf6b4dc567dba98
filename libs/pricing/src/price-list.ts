import { isStandard } from '#contracts/standard-serving';
import type { Attributes } from '#contracts/attributes';
import type { Line } from '#contracts/events';
import { isBilled, UNKNOWN_COUNT } from '#contracts/hosted-tools';
import { formatMoney, parseMoney } from '#contracts/money';
import type { SharedPolicy } from '#contracts/policy';
import { type Serving, SERVING_NAMES } from '#contracts/price';
import type { ModelPrices } from '#contracts/price-list';
import { TOKEN_RESOURCES, type Usage } from '#contracts/usage';
import type { Priced, Prices, PriceUpdate } from '#domain/policy/prices';
import { stem, vendorOf } from './model-name.js';
import { type PriceCard, PriceCards } from './price-cards.js';
import { AUDIO_MODELS } from './provider-facts.js';
import { type Reading, readProviderUsage } from './provider-usage.js';
import { type CostSum, type Rate, SUBUNITS, sumCost, TOKEN_CLASSES } from './rate-table.js';

const HALF = SUBUNITS / 2n;
const NO_UPDATES: readonly PriceUpdate[] = [];

/** What a response calls the model decides the price, unless the policy has one for the name that was asked for. */
function cardFor(cards: PriceCards, call: Attributes, served: string | undefined, timeMs: number): PriceCard {
  const { model, provider } = call;
  const asked = cards.get(call, timeMs);
  if (served === undefined || served === model || asked.source === 'policy') return asked;
  const other = cards.get({ ...call, model: served }, timeMs);
  if (model === undefined) return other;
  // Of two spellings of one model, the response's has the date, and the request's may have the region.
  if (asked.source && stem(model) === stem(served))
    return other.source && !other.loose && vendorOf(model) === vendorOf(served) ? other : asked;
  // A provider that was derived from the first model says nothing of another.
  if (other.source || provider !== cards.get({ model }, timeMs).provider) return other;
  const elsewhere = cards.get({ ...call, model: served, provider: undefined }, timeMs);
  return elsewhere.source ? elsewhere : other;
}

function bareLine(model: string | undefined, provider: string | undefined): Line {
  const line: Line = {};
  if (model !== undefined) line.model = model;
  if (provider !== undefined) line.provider = provider;
  return line;
}

/** The counts that a model's provider bills, and for which the card has no rate. */
function unpricedCounts(counts: Usage, model: string | undefined, { rates }: CostSum): string[] | undefined {
  let names: string[] | undefined;
  for (const name in counts) {
    if (isBilled(name, model) && Number(counts[name]) > 0 && rates?.[name] === undefined) (names ??= []).push(name);
  }
  return names;
}

/** Prices `counts` into the line, and records them as `usage`, which may leave out the finer classes. */
function chargeLine(line: Line, counts: Usage, usage: Usage, card: PriceCard): Priced {
  const cost = sumCost(card, counts, false);
  const { sum, rates } = cost;
  if (rates) {
    line.rates = rates;
    if (card.entry !== undefined && card.entry !== line.model) line.priced_as = card.entry;
    if (card.loose) line.loose_match = true;
  }
  let lacking = unpricedCounts(counts, line.model, cost);
  if (sum && card.unpricedSettings.length > 0) lacking = [...card.unpricedSettings, ...(lacking ?? [])];
  const unpriced = cost.unpriced || lacking !== undefined;
  if (unpriced) line.unpriced = true;
  if (lacking && !cost.unpriced) line.no_price_for = lacking;
  if (sum === undefined) return { usage, lines: [line], unpriced };
  return { usage: Object.assign({}, usage, { cost: formatMoney((sum + HALF) / SUBUNITS) }), lines: [line], unpriced };
}

/** Audio that the list has no rate for is not taken for text: it is kept as an unknown count too, which marks the charge. */
function withUnpricedAudio(counts: Reading['counts'], { source, entry = '', tables }: PriceCard): Reading['counts'] {
  if (source !== 'list' || !AUDIO_MODELS.test(entry)) return counts;
  const lacking = ['input_audio_tokens', 'output_audio_tokens'].filter(
    (name) => counts[name] && !tables[0]!.rates.has(name),
  );
  return { ...counts, ...Object.fromEntries(lacking.map((name) => [UNKNOWN_COUNT + name, counts[name]!])) };
}

function resourcesIn(counts: Reading['counts']): Usage {
  const usage: Record<string, number> = { input_tokens: 0, output_tokens: 0 };
  for (const [name, count] of Object.entries(counts)) {
    if (count !== 0 && (TOKEN_RESOURCES.has(name) || !(name in TOKEN_CLASSES))) usage[name] = count;
  }
  return usage;
}

function combine(parts: readonly Priced[]): Priced {
  if (parts.length === 1) return parts[0]!;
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

/** The tier, speed and region that the response reports, where they are not what the attributes say. */
function servingChanges(asked: Serving, served: Serving): Serving {
  const changes: Serving = {};
  for (const name of SERVING_NAMES) {
    // A batch's responses do not mention the batch.
    const [was, now] = [asked[name], served[name]];
    if (now !== undefined && now !== was && was !== 'batch' && (was !== undefined || !isStandard(now)))
      changes[name] = now;
  }
  return changes;
}

function ratesOf({ tables, units }: PriceCard): ModelPrices['rates'] {
  const row = (resource: string, { label, origin }: Rate, above = 0): ModelPrices['rates'][number] => ({
    resource,
    rate: label,
    per: resource in TOKEN_CLASSES ? 'million' : 'unit',
    above_input_tokens: above || undefined,
    ...origin,
  });
  const unitRates = new Map(units.toReversed().flatMap((rates) => [...rates]));
  return [
    ...tables
      .toReversed()
      .flatMap(({ rates, aboveInputTokens }) =>
        [...rates].toSorted(([a], [b]) => a.length - b.length).map(([name, rate]) => row(name, rate, aboveInputTokens)),
      ),
    ...[...unitRates].map(([name, rate]) => row(name, rate)),
  ];
}

/** The policy's own prices over the list. Make one for each version of either: it caches what it resolves. */
export function createPrices(policy: Pick<SharedPolicy, 'prices' | 'discounts'>, updates = NO_UPDATES): Prices {
  const cards = new PriceCards(policy, updates);

  return {
    describe: (model, timeMs, provider) => cards.get({ model, provider }, timeMs).description,

    chargesForOutput: (attributes, timeMs) => cards.get(attributes, timeMs).chargesForOutput,

    estimate(usage, attributes, timeMs) {
      if (usage.cost !== undefined) return parseMoney(usage.cost);
      const cost = sumCost(cards.get(attributes, timeMs), usage, true);
      if (cost.unpriced || (!cost.rates && unpricedCounts(usage, attributes.model, cost))) return 'unpriced';
      return cost.sum && (cost.sum + SUBUNITS - 1n) / SUBUNITS;
    },

    charge(usage, attributes, timeMs, servedModel) {
      const card = cardFor(cards, attributes, servedModel, timeMs);
      const line = bareLine(attributes.model, card.provider);
      return usage.cost === undefined
        ? chargeLine(line, usage, usage, card)
        : { usage, lines: [line], unpriced: false };
    },

    chargeProviderUsage(body, attributes, timeMs, beside = {}) {
      const { serving, readings, cost, responseId } = readProviderUsage(body, beside);
      const changes = servingChanges(attributes, serving);
      const answered = readings[0].model;
      const call: Attributes = Object.assign({}, attributes, changes, { model: attributes.model ?? answered });
      const isOwn = (model: string | undefined): boolean =>
        model === undefined ||
        model === answered ||
        [answered, call.model].some((name) => name && stem(name) === stem(model));

      const parts = readings.map(({ model: named, counts: read }, index): Priced => {
        const served = named ?? answered;
        // Work on another model, such as an advisor, is a line under that model's name.
        const model = isOwn(named) ? call.model : named;
        const asked = model === call.model ? call : { ...call, model };
        const card = cardFor(cards, asked, served, timeMs);
        const line = Object.assign(bareLine(model, attributes.provider ?? card.provider), changes);
        const isOther = model && served && served !== model;
        if (isOther && (stem(served) !== stem(model) || card.entry !== cards.get(asked, timeMs).entry))
          line.served_model = served;
        const counts = withUnpricedAudio(read, card);
        const usage = resourcesIn(counts);
        if (cost === undefined) return chargeLine(line, counts, usage, card);
        line.stated_cost = true;
        return { usage: { ...usage, cost: formatMoney(index === 0 ? cost : 0n) }, lines: [line], unpriced: false };
      });
      return Object.assign(combine(parts), { responseId });
    },

    show(call, timeMs) {
      const card = cards.get(call, timeMs);
      return {
        model: call.model,
        provider: card.provider,
        priced_as: card.entry,
        loose_match: card.loose,
        context_window: card.description?.contextWindow,
        max_output_tokens: card.description?.maxOutputTokens,
        no_price_for: [...card.unpricedSettings],
        rates: ratesOf(card),
      };
    },
  };
}
