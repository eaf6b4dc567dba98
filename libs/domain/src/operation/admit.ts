import { isDeepStrictEqual } from 'node:util';
import type { Attributes } from '#contracts/attributes';
import { amountOf, isZero } from '../amounts.js';
import type { Check } from '../limits/check.js';
import { type CounterChange, counterChanges } from '../limits/counter-changes.js';
import { admissionChecks, limitsOf, readOnlyChecks } from './checks.js';
import { boundOf } from './bound.js';
import type { Draft } from './draft.js';
import { drawOnAncestors, spentEnvelope } from './envelope.js';
import { movementsOf, sizeOf } from '../limits/movements.js';
import type { Admitted } from './operation.js';
import { attributeOf, compileMatch } from '../policy/pattern.js';
import type { Quote } from './quote.js';
import type { Refusal } from '../limits/refusal.js';
import type { Reading } from '../limits/reading.js';
import { type Room, roomIn } from './room.js';
import type { Rule } from '../policy/rule.js';

/** An admission that now depends only on its checks. */
export interface PendingAdmission {
  readonly admitted: Admitted;
  readonly checks: readonly Check[];
  /** What the events up to the admission do to counters. */
  readonly changes: readonly CounterChange[];
  /** The admission is an earlier one, and its checks are only read. */
  readonly repeat: boolean;
  readonly canDegradeTo: (model: string) => boolean;
  /** For a metered call: the room that its refused checks found, if that gives it another bound to ask for. */
  readonly roomToRetry?: ((readings: readonly Reading[]) => Room | undefined) | undefined;
}

const never = (): boolean => false;

/** The answer to a repeat shows the counters as they are now. */
export function readmit(draft: Draft, admitted: Admitted, timeMs: number): PendingAdmission {
  const checks = readOnlyChecks(draft, limitsOf(draft, draft.tenant.rules, admitted.attributes, timeMs));
  return { admitted, checks, changes: [], repeat: true, canDegradeTo: never };
}

function haltRefusal({ situation, command }: Draft, { attributes, group }: Quote): Refusal | undefined {
  const { halts } = situation.control;
  const halt =
    halts.find(command.tenantId, attributes) ??
    (group && halts.find(command.tenantId, { ...attributes, model: group }));
  if (!halt) return undefined;
  return {
    code: 'halted',
    detail: `This work is stopped by the halt "${halt.halt_id}" until an admin lifts it.`,
    haltId: halt.halt_id,
    ruleId: halt.rule_id,
  };
}

function priceUnknown({ attributes, group }: Quote, ruleId?: string): Refusal {
  const model = attributes.model ?? group;
  const at = attributes.provider === undefined ? '' : ` at the provider "${attributes.provider}"`;
  const cause = model === undefined ? 'no model is named' : `"${model}" has no price${at}`;
  return {
    code: 'price_unknown',
    detail: `The tokens cannot be priced: ${cause}. Add a price to the policy, or give a cost.`,
    ruleId,
  };
}

/** An unknown model may be any provider's, so a cost rule that matches on the provider may or may not apply. */
function mayMatchProvider({ situation, command }: Draft, rule: Rule, attributes: Attributes): boolean {
  const { provider, ...others } = rule.spec.match ?? {};
  if (provider === undefined || attributes.provider !== undefined || attributes.model === undefined) return false;
  return (
    !situation.control.prices.describe(attributes.model, situation.nowMs) &&
    compileMatch(others)(command.tenantId, attributes)
  );
}

/** The attribute without which it cannot be told whether the rule's `match` holds. */
function attributeToMatch(draft: Draft, rule: Rule, { attributes, group, options }: Quote): string | undefined {
  if (group === undefined) return mayMatchProvider(draft, rule, attributes) ? 'provider' : undefined;
  const matches = (each: Attributes): boolean => rule.shape.matches(draft.command.tenantId, each);
  const mayMatch = options.some((member) => matches(member) || mayMatchProvider(draft, rule, member));
  return mayMatch && !matches(attributes) ? 'model' : undefined;
}

/** Refuses a request that would slip past an enforcing rule for want of a price or an attribute. */
function refuseIfUncheckable(
  draft: Draft,
  quote: Quote,
  limitCount: number,
  uses: (rule: Rule) => boolean,
  modelMayFollow: boolean,
): Refusal | undefined {
  const { tenantId } = draft.command;
  const { attributes, unpriced } = quote;
  if (!unpriced && limitCount === draft.tenant.rules.length) return undefined;
  for (const rule of draft.tenant.rules) {
    if (!rule.enforcing || draft.situation.nowMs < rule.shape.sinceMs) continue;
    if (modelMayFollow && rule.shape.perAttempt && attributes.model === undefined) continue;
    const needed = rule.resource === 'cost' ? attributeToMatch(draft, rule, quote) : undefined;
    if (!needed && !rule.shape.matches(tenantId, attributes)) continue;
    const absent = needed ?? rule.shape.per.find((name) => attributeOf(name, tenantId, attributes) === undefined);
    if (absent !== undefined && !needed && rule.spec.when_absent === 'skip') continue;
    if (unpriced && rule.resource === 'cost') return priceUnknown(quote, rule.id);
    if (absent !== undefined && uses(rule)) {
      return {
        code: 'attribute_missing',
        detail: `The rule "${rule.id}" needs the attribute ${absent}.`,
        ruleId: rule.id,
      };
    }
  }
  return undefined;
}

const TOKEN_TOTALS = new Set(['tokens', 'input_tokens', 'output_tokens']);

/** Whether a call will use some of this resource, and its estimate does not say how much. Unknown is not zero. */
function isUnknown({ estimate, attributes, group }: Quote, resource: string): boolean {
  if (estimate.cost !== undefined) return false;
  if (resource === 'cost') return (attributes.model ?? group) !== undefined || isZero(estimate);
  return TOKEN_TOTALS.has(resource) && isZero(estimate);
}

function roomToRetry(
  draft: Draft,
  { bound, call }: NonNullable<Quote['metered']>,
  readings: readonly Reading[],
): Room | undefined {
  const room = roomIn(readings, bound.usage);
  return isDeepStrictEqual(boundOf(draft, call, room), bound) ? undefined : room;
}

export interface AdmitOptions {
  readonly timeMs: number;
  readonly degradable: boolean;
  /** It is settled in the same write. */
  readonly settles: boolean;
  /** A later attempt can still name the model, so attempt rules wait for it. */
  readonly modelMayFollow: boolean;
  /** An allowance is held only against quotas and budgets; its children pass the other rules. */
  readonly envelope: boolean;
}

/** Refuses the admission that the draft has just emitted, for a halt or an envelope, or gives the checks that it must pass. */
export function admit(
  draft: Draft,
  admitted: Admitted,
  quote: Quote,
  options: AdmitOptions,
): PendingAdmission | Refusal {
  const { tenant, command, situation } = draft;
  const { attributes, metered } = quote;
  if (!tenant.known)
    return { code: 'unknown_tenant', detail: 'The policy does not list this tenant, and has no default_plan.' };
  const calls = !options.envelope && !options.settles;
  const refusal =
    haltRefusal(draft, quote) ??
    drawOnAncestors(draft, 'was' in admitted ? admitted.was?.bound : undefined) ??
    (calls ? spentEnvelope(draft, (resource) => isUnknown(quote, resource)) : undefined);
  if (refusal) return refusal;
  if (quote.unpriced && draft.ancestors.some(({ reserved }) => reserved.estimate.cost !== undefined))
    return priceUnknown(quote);

  const movements = movementsOf(draft.events);
  const changes = counterChanges(tenant.shapes, command.tenantId, movements);
  const rules = options.envelope ? tenant.rules.filter((rule) => rule.shape.kind === 'total') : tenant.rules;
  const limits = limitsOf(draft, rules, attributes, options.timeMs);
  const uses = ({ shape }: Rule): boolean =>
    movements.some((movement) => movement.sign > 0 && sizeOf(movement, shape) > 0n);
  const uncheckable =
    !options.envelope && refuseIfUncheckable(draft, quote, limits.length, uses, options.modelMayFollow);
  if (uncheckable) return uncheckable;

  const tried = situation.degrading?.tried ?? [];
  const model = attributes.model ?? quote.group;
  const degradable =
    options.degradable && !options.envelope && command.caller?.pin?.model === undefined && tried !== 'all';
  const canDegradeTo = degradable ? (to: string): boolean => to !== model && !tried.includes(to) : never;
  const checks = admissionChecks(draft, limits, {
    most: admitted.bound ?? admitted.estimate,
    factor: metered?.bound.factor ?? 1n,
    // An envelope's allowance is room for its children, though it leaves none in the budgets that hold it.
    isUnknown: ({ resource }) =>
      calls &&
      isUnknown(quote, resource) &&
      !draft.ancestors.some(({ reserved }) => amountOf(reserved.estimate, resource) > 0n),
    changes,
    settles: options.settles,
    canDegradeTo,
  });
  return {
    admitted,
    checks,
    changes,
    repeat: false,
    canDegradeTo,
    roomToRetry: metered && ((readings) => roomToRetry(draft, metered, readings)),
  };
}
