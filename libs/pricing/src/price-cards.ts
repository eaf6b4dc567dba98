import { LRUCache } from 'lru-cache';
import type { SharedPolicy } from '#contracts/policy';
import { SEPARATOR } from '#contracts/text';
import { providerId } from '#domain/policy/provider-id';
import { findListing, listedTables, listedUnits } from './bundled-list.js';
import { PolicyPrices } from './policy-prices.js';
import { RateTable, type Tariff } from './rate-table.js';

const MAX_CARDS = 5000;
const NO_TABLES = [new RateTable(0, new Map())];

/** What the price lists say of one model, provider and service tier, from `fromMs` until just before `untilMs`. */
export interface PriceCard extends Tariff {
  readonly provider: string | undefined;
  /** Which list has the token prices, if any does. */
  readonly source: 'policy' | 'bundled' | undefined;
  /** The name or pattern of the entry that has them. */
  readonly entry: string | undefined;
  /** The bundled list's name for the model, whichever list prices it. */
  readonly listedId: string | undefined;
  /** Undefined for a model that neither list knows. */
  readonly description: { provider?: string; capabilities: readonly string[] } | undefined;
  readonly chargesForOutput: boolean;
  readonly fromMs: number;
  readonly untilMs: number;
}

/** Resolves a model into exact rates once. Models that nobody knows are remembered too. */
export class PriceCards {
  private readonly cards = new LRUCache<string, PriceCard>({ max: MAX_CARDS });
  private readonly own: PolicyPrices;
  private readonly discounts: ReadonlyMap<string, number>;

  constructor({ prices = [], discounts = {} }: Pick<SharedPolicy, 'prices' | 'discounts'>) {
    this.own = new PolicyPrices(prices);
    this.discounts = new Map(Object.entries(discounts).map(([provider, off]) => [providerId(provider), off]));
  }

  get(model: string | undefined, provider: string | undefined, tier: string | undefined, timeMs: number): PriceCard {
    const key =
      (provider ?? tier) === undefined
        ? (model ?? '')
        : `${model ?? ''}${SEPARATOR}${provider ?? ''}${SEPARATOR}${tier ?? ''}`;
    let card = this.cards.get(key);
    if (!card || timeMs < card.fromMs || timeMs >= card.untilMs) {
      card = this.resolve(model, provider, tier, timeMs);
      this.cards.set(key, card);
    }
    return card;
  }

  private resolve(
    model: string | undefined,
    given: string | undefined,
    tier: string | undefined,
    timeMs: number,
  ): PriceCard {
    const provider = given ?? (model && this.own.providerOf(model, findListing(model, given, tier, timeMs)?.provider));
    const listing = model === undefined ? undefined : findListing(model, provider, tier, timeMs);
    const discount = (listing && this.discounts.get(listing.provider)) ?? 0;
    const entries = this.own.entriesFor(model, provider, tier);
    const priced = entries.find(({ tables }) => tables);
    const tables = priced?.tables ?? (listing ? listedTables(listing, discount) : NO_TABLES);
    const units = [...entries.map((entry) => entry.units), ...(listing ? [listedUnits(listing, discount)] : [])];
    const capabilities = entries.find(({ spec }) => spec.capabilities)?.spec.capabilities ?? [];
    const known = listing !== undefined || entries.some(({ spec }) => spec.model);
    return {
      tables,
      units: units.filter((rates) => rates.size > 0),
      provider,
      source: priced ? 'policy' : listing && 'bundled',
      entry: priced?.spec.model ?? listing?.id,
      listedId: listing?.id,
      description: known ? { ...(provider && { provider }), capabilities } : undefined,
      chargesForOutput: tables.some(({ rates }) => (rates.get('output_tokens')?.each ?? 0n) > 0n),
      fromMs: listing?.fromMs ?? -Infinity,
      untilMs: listing?.untilMs ?? Infinity,
    };
  }
}
