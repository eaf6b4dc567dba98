import type { Attributes } from '#contracts/attributes';
import { formatMoney } from '#contracts/money';
import type { Usage } from '#contracts/usage';
import { combine, max } from '../amounts.js';
import { type Bound, boundOf, ceilingsOf, likelyCounts, type MeteredCall } from './bound.js';
import type { Draft } from './draft.js';
import type { Refusal } from '../limits/refusal.js';
import type { Prices } from '../policy/prices.js';

/** What an attempt is to be admitted as. */
export interface Quote {
  readonly attributes: Attributes;
  readonly estimate: Usage;
  readonly priced: true | undefined;
  readonly group: string | undefined;
  /** The attributes with each member of the group that may serve it; without a group, the attributes alone. */
  readonly options: readonly Attributes[];
  readonly obligations: string[] | undefined;
  /** It has tokens whose cost cannot be told. */
  readonly unpriced: boolean;
  /** For a metered call: its bound, and what that was worked out from. */
  readonly metered: { readonly bound: Bound; readonly call: MeteredCall } | undefined;
}

/** Adds the provider of a known model. */
export function withProvider(attributes: Attributes, prices: Prices, timeMs: number): Attributes {
  if (attributes.model === undefined || attributes.provider !== undefined) return attributes;
  const provider = prices.describe(attributes.model, timeMs)?.provider;
  return provider === undefined ? attributes : Object.assign({}, attributes, { provider });
}

export function without(attributes: Attributes, ...names: string[]): Attributes {
  return Object.fromEntries(Object.entries(attributes).filter(([name]) => !names.includes(name)));
}

/** Another model brings its own provider, unless one is given with it. */
export function overlay(base: Attributes, given: Attributes | undefined): Attributes {
  if (!given || Object.entries(given).every(([name, value]) => base[name] === value)) return base;

  const modelChanges = given.model !== undefined && base.model !== undefined && given.model !== base.model;
  return { ...(modelChanges ? without(base, 'provider') : base), ...given };
}

/** The models that may serve the request: the one named, or the members of the group named. */
function candidates(
  draft: Draft,
  models: readonly string[],
  named: string,
  requires: readonly string[],
): string[] | Refusal {
  const { control, nowMs } = draft.situation;
  const allowed = models.filter(draft.tenant.allowsModel);
  if (allowed.length === 0)
    return { code: 'model_not_allowed', detail: `The model "${named}" is not on this tenant's allow list.` };
  if (requires.length === 0) return allowed;
  const capable = allowed.filter((model) =>
    requires.every((need) => control.prices.describe(model, nowMs)?.capabilities.includes(need)),
  );
  if (capable.length > 0) return capable;
  return {
    code: 'capability_missing',
    detail: `The policy's prices do not give "${named}" all of: ${requires.join(', ')}.`,
  };
}

export interface QuoteRequest {
  readonly named: Attributes;
  readonly estimate: Usage;
  readonly requires: readonly string[] | undefined;
  /** A call is still to be made. */
  readonly dispatches: boolean;
  /** The estimate's output is the cap of another model, and is worked out again. */
  readonly defaulted?: boolean;
  readonly metering: Pick<MeteredCall, 'asked' | 'degradable' | 'freed'> | undefined;
}

/** The usage with its cost at the dearest of the models, unless it has one. `unpriced` if any of them cannot tell it. */
function priceAt(draft: Draft, options: readonly Attributes[], usage: Usage): { usage: Usage; unpriced: boolean } {
  const { control, nowMs } = draft.situation;
  let dearest: bigint | undefined;
  let unpriced = false;
  for (const option of usage.cost === undefined ? options : []) {
    const cost = control.prices.estimate(usage, option, nowMs);
    if (cost === 'unpriced') unpriced = true;
    else if (cost !== undefined) dearest = max(cost, dearest ?? 0n);
  }
  return { usage: dearest === undefined ? usage : Object.assign({}, usage, { cost: formatMoney(dearest) }), unpriced };
}

/** The cap on a call that has neither a bound nor an estimate of its output: the default, or a lower ceiling. */
function defaultCap(
  draft: Draft,
  request: QuoteRequest,
  attributes: Attributes,
  options: readonly Attributes[],
): number | undefined {
  const { estimate, dispatches, defaulted } = request;
  const { control, nowMs } = draft.situation;
  if (estimate.cost !== undefined) return undefined;
  const isOpen = dispatches && estimate.output_tokens === undefined;
  if (!defaulted && !(isOpen && options.some((option) => control.prices.chargesForOutput(option, nowMs))))
    return undefined;
  return Math.min(
    draft.tenant.defaultOutputTokens,
    Number(ceilingsOf(draft, attributes).get('output_tokens') ?? Infinity),
  );
}

/** Resolves the model, bounds the output, and prices the estimate. */
export function quote(draft: Draft, request: QuoteRequest): Quote | Refusal {
  const { named, estimate: given, requires = [], metering } = request;
  const { control, nowMs } = draft.situation;
  const { prices, shared } = control;
  const { model } = named;
  const members =
    model !== undefined && shared.groups && Object.hasOwn(shared.groups, model) ? shared.groups[model] : undefined;
  const models = model === undefined ? [] : candidates(draft, members ?? [model], model, requires);
  if (!Array.isArray(models)) return models;

  const attributes = members ? without(named, 'model') : withProvider(named, prices, nowMs);
  const options = members
    ? models.map((member) => withProvider({ ...named, model: member }, prices, nowMs))
    : [attributes];
  const group = members && model;

  const call = metering && {
    ...metering,
    attributes,
    options,
    price: (usage: Usage) => priceAt(draft, options, usage).usage,
  };
  const bound = call && boundOf(draft, call, draft.situation.room);
  const cap = bound ? bound.cap : defaultCap(draft, request, attributes, options);
  const capped = cap === undefined ? given : { ...given, output_tokens: cap };
  const counts = bound ? likelyCounts(draft, given, call, bound) : capped;
  const { usage: estimate, unpriced } = priceAt(draft, options, counts);
  return {
    attributes,
    estimate,
    priced: estimate === counts ? undefined : true,
    group,
    options,
    obligations: cap === undefined ? undefined : [`MAX_OUTPUT_${cap}`],
    unpriced:
      unpriced || (bound !== undefined && estimate.cost === undefined && priceAt(draft, options, bound.usage).unpriced),
    metered: bound && { bound, call },
  };
}

/** What the quote's attempt holds in budgets, quotas and envelopes, if that is not its estimate. */
export function heldBound({ estimate, metered }: Quote): Usage | undefined {
  return metered && combine(metered.bound.usage, estimate, max);
}
