import { LRUCache } from 'lru-cache';
import type { Attributes } from '#contracts/attributes';
import type { SharedPolicy } from '#contracts/policy';
import type { PriceSpec } from '#contracts/price';
import { SEPARATOR } from '#contracts/text';
import type { ModelDescription, PriceUpdate } from '#domain/policy/prices';
import { providerId } from '#domain/policy/provider-id';
import { catalogOf } from './catalog.js';
import { listedTariff } from './listed-prices.js';
import { stem } from './model-name.js';
import { PolicyPrices } from './policy-prices.js';
import { IMAGE_MODELS, OUTPUT_LIMITS } from './provider-facts.js';
import { RateTable, type Tariff } from './rate-table.js';
import { unusualSettings } from './serving.js';

const MAX_CARDS = 5000;
const NO_TABLES = [new RateTable(0, new Map())];

/** What the price lists say of one model, provider, tier, speed and region, from `fromMs` until just before `untilMs`. */
export interface PriceCard extends Tariff {
  readonly provider: string | undefined;
  /** Who chose the token prices, if anyone has. */
  readonly source: 'policy' | 'list' | undefined;
  /** The name or pattern of the entry that has them. */
  readonly entry: string | undefined;
  /** That entry is the list's, and matches only a part of the name. */
  readonly loose: boolean;
  /** Settings such as `speed=fast`, for which the token prices are only the standard ones. */
  readonly unpricedSettings: readonly string[];
  /** Undefined for a model that neither list knows. */
  readonly description: ModelDescription | undefined;
  readonly chargesForOutput: boolean;
  readonly fromMs: number;
  readonly untilMs: number;
}

/** Resolves a model into exact rates once. Models that nobody knows are remembered too. */
export class PriceCards {
  private readonly cards = new LRUCache<string, PriceCard>({ max: MAX_CARDS });
  private readonly own: PolicyPrices;
  private readonly discounts: ReadonlyMap<string, number>;

  constructor(
    { prices = [], discounts = {} }: Pick<SharedPolicy, 'prices' | 'discounts'>,
    private readonly updates: readonly PriceUpdate[],
  ) {
    this.own = new PolicyPrices(prices);
    this.discounts = new Map(Object.entries(discounts).map(([provider, off]) => [providerId(provider), off]));
  }

  get(call: Attributes, timeMs: number): PriceCard {
    const { model = '', provider, service_tier: tier, speed, inference_geo: geo } = call;
    let key = provider === undefined ? model : model + SEPARATOR + provider;
    if ((tier ?? speed ?? geo) !== undefined) key = [model, provider, tier, speed, geo].join(SEPARATOR);
    let card = this.cards.get(key);
    if (!card || timeMs < card.fromMs || timeMs >= card.untilMs) {
      card = this.resolve(call, timeMs);
      this.cards.set(key, card);
    }
    return card;
  }

  private resolve(call: Attributes, timeMs: number): PriceCard {
    const { own } = this;
    const catalog = catalogOf(this.updates);
    const alias = call.model === undefined ? undefined : own.aliasOf(call.model, call.provider);
    const model = alias?.spec.same_as ?? call.model;
    const provider =
      call.provider ??
      alias?.spec.provider ??
      (model && own.providerOf(model, catalog.find(model, undefined)?.provider));
    // A deployment at a provider that the list does not know costs what its model does at home.
    const listing = model ? (catalog.find(model, provider) ?? (alias && catalog.find(model, undefined))) : undefined;
    const listed = listing && listedTariff(listing, call, this.discounts.get(listing.provider) ?? 0, timeMs);

    const named = own.entriesFor(call.model, provider, call);
    const entries = alias
      ? [...named.slice(0, named.indexOf(alias) + 1), ...own.entriesFor(model, provider, call)]
      : named;
    const priced = entries.find(({ tables }) => tables);
    const tables = priced?.tables ?? listed?.tables ?? NO_TABLES;
    const units = [...entries.map((entry) => entry.units), ...(listed ? [listed.units] : [])];
    const unpriced = priced ? unusualSettings(call).filter(({ name }) => !priced.spec[name]) : (listed?.unpriced ?? []);

    const stated = <Field extends 'capabilities' | 'context_window' | 'max_output_tokens'>(
      field: Field,
    ): PriceSpec[Field] => entries.find(({ spec }) => spec[field])?.spec[field];
    // A loose match may be a newer model, with other limits.
    const same = listing?.loose ? undefined : listing?.model;
    const description = {
      provider,
      capabilities: stated('capabilities') ?? [],
      contextWindow: stated('context_window') ?? same?.context_window ?? undefined,
      maxOutputTokens:
        stated('max_output_tokens') ?? (same && OUTPUT_LIMITS.find(([ids]) => ids.test(stem(same.id)))?.[1]),
      sameAs: alias?.spec.same_as,
    };
    return {
      tables,
      units: units.filter((rates) => rates.size > 0),
      makesImages: IMAGE_MODELS.test(listing?.model.id ?? ''),
      provider,
      source: priced || (alias && listing) ? 'policy' : listing && 'list',
      entry: priced?.spec.model ?? listing?.model.id,
      loose: !priced && listing?.loose === true,
      unpricedSettings: unpriced.map(({ name, value }) => `${name}=${value}`),
      description: listing || entries.some(({ spec }) => spec.model) ? description : undefined,
      chargesForOutput: tables.some(({ rates }) => (rates.get('output_tokens')?.each ?? 0n) > 0n),
      fromMs: listed?.fromMs ?? -Infinity,
      untilMs: listed?.untilMs ?? Infinity,
    };
  }
}
