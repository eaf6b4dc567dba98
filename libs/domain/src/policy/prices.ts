import type { Attributes } from '#contracts/attributes';
import type { Line } from '#contracts/events';
import type { ListedProvider, ModelPrices } from '#contracts/price-list';
import type { Usage } from '#contracts/usage';

/** Where a price came from, and the day as of which it is known. The policy's own prices have no date here. */
export interface Origin {
  readonly source: string;
  readonly date?: string;
}

/** Entries of a newer price list. */
export interface PriceUpdate extends Required<Origin> {
  readonly providers: readonly ListedProvider[];
}

export interface ModelDescription {
  readonly provider?: string | undefined;
  readonly capabilities: readonly string[];
  readonly contextWindow?: number | undefined;
  /** The most output of one answer. */
  readonly maxOutputTokens?: number | undefined;
  /** The model for which the policy says that this name stands. */
  readonly sameAs?: string | undefined;
}

export interface Priced {
  /** The sum of the lines. It has no `cost` when nothing in it has a price. */
  readonly usage: Usage;
  /** At least one. The first line's model and provider are the call's own. */
  readonly lines: Line[];
  /** Something in it has no price, so any `cost` may not be the whole. */
  readonly unpriced: boolean;
  /** The id in the provider's response. */
  readonly responseId?: string | undefined;
}

/**
 * The prices under one version of the policy and the price list. Of the attributes, `model`, `provider`, `service_tier`,
 * `speed` and `inference_geo` count.
 */
export interface Prices {
  /** Undefined for a model that no price list knows. */
  describe(model: string, timeMs: number, provider?: string): ModelDescription | undefined;
  /** Whether output costs anything, so that a call with no output estimate needs a default. */
  chargesForOutput(attributes: Attributes, timeMs: number): boolean;
  /**
   * The most that the usage can be charged, in 10⁻¹² USD: `unpriced` if its tokens have no price, or if it has only what a
   * provider bills by the unit and none of that has one; undefined if it has nothing to price.
   */
  estimate(usage: Usage, attributes: Attributes, timeMs: number): bigint | 'unpriced' | undefined;
  /** A given `cost` is taken as it is. `servedModel` is the model that the provider's response named. */
  charge(usage: Usage, attributes: Attributes, timeMs: number, servedModel?: string): Priced;
  /**
   * Reads a provider's response or usage object. Each count `beside` it is a floor on the response's own. Throws a Fault
   * that names `provider_usage` if it holds no usage.
   */
  chargeProviderUsage(body: Record<string, unknown>, attributes: Attributes, timeMs: number, beside?: Usage): Priced;
  /** Each rate of a model, and where it came from. */
  show(attributes: Attributes & { model: string }, timeMs: number): ModelPrices;
}
