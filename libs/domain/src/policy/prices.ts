import type { Attributes } from '#contracts/attributes';
import type { Line } from '#contracts/events';
import type { Usage } from '#contracts/usage';

export interface Priced {
  /** The sum of the lines. It has no `cost` when nothing in it has a price. */
  readonly usage: Usage;
  /** At least one. The first line's model and provider are the call's own. */
  readonly lines: Line[];
  /** Some tokens have no price, so any `cost` is only a part of the whole. */
  readonly unpriced: boolean;
}

/** The prices under one version of the policy. Of the attributes, `model`, `provider` and `service_tier` count. */
export interface Prices {
  /** Undefined for a model that no price list knows. */
  describe(model: string, timeMs: number): { provider?: string; capabilities: readonly string[] } | undefined;
  /** Whether output costs anything, so that a call with no output estimate needs a default. */
  chargesForOutput(attributes: Attributes, timeMs: number): boolean;
  /** The most that the usage can cost, in 10⁻¹² USD: `unpriced` if its tokens have no price, undefined if it has nothing to price. */
  estimate(usage: Usage, attributes: Attributes, timeMs: number): bigint | 'unpriced' | undefined;
  /** A given `cost` is taken as it is. */
  charge(usage: Usage, attributes: Attributes, timeMs: number): Priced;
  /** Reads a provider's response or usage object. Throws a Fault that names `provider_usage` if it holds no usage. */
  chargeProviderUsage(body: Record<string, unknown>, attributes: Attributes, timeMs: number): Priced;
}
