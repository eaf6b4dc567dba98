import type { Attributes } from '#contracts/attributes';
import { formatMoney } from '#contracts/money';
import type { Usage } from '#contracts/usage';
import { max, min } from '../amounts.js';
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

/** The default, or the lowest ceiling on output if that is less. */
function outputCap({ tenant, command }: Draft, attributes: Attributes): number {
  let cap = BigInt(tenant.defaultOutputTokens);
  for (const { shape, limit, enforcing } of tenant.rules) {
    const caps = enforcing && shape.kind === 'ceiling' && shape.counts === 'output_tokens';
    if (caps && shape.matches(command.tenantId, attributes)) cap = min(cap, limit);
  }
  return Number(cap);
}

/**
 * Resolves the model, bounds the output if `dispatches` (a call is still to be made), and prices the estimate.
 * A `defaulted` output is the bound of another model, and is worked out again.
 */
export function quote(
  draft: Draft,
  named: Attributes,
  given: Usage,
  dispatches: boolean,
  requires: readonly string[] = [],
  defaulted = false,
): Quote | Refusal {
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
  if (given.cost !== undefined)
    return { attributes, estimate: given, priced: undefined, group, options, obligations: undefined, unpriced: false };

  const capped =
    defaulted ||
    (dispatches &&
      given.output_tokens === undefined &&
      options.some((option) => prices.chargesForOutput(option, nowMs)));
  const counts = capped ? { ...given, output_tokens: outputCap(draft, attributes) } : given;
  let dearest: bigint | undefined;
  let unpriced = false;
  for (const option of options) {
    const cost = prices.estimate(counts, option, nowMs);
    if (cost === 'unpriced') unpriced = true;
    else if (cost !== undefined) dearest = max(cost, dearest ?? 0n);
  }
  return {
    attributes,
    estimate: dearest === undefined ? counts : Object.assign({}, counts, { cost: formatMoney(dearest) }),
    priced: dearest === undefined ? undefined : true,
    group,
    options,
    obligations: capped ? [`MAX_OUTPUT_${counts.output_tokens}`] : undefined,
    unpriced,
  };
}
