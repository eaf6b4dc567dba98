import type { Attributes } from '#contracts/attributes';
import { amountOf } from '../amounts.js';
import { Check } from '../limits/check.js';
import { type CounterChange, counterChanges } from '../limits/counter-changes.js';
import type { Draft } from './draft.js';
import { drawOnAncestors } from './envelope.js';
import { movementsOf, sizeOf } from '../limits/movements.js';
import type { Admitted } from './operation.js';
import { attributeOf, compileMatch } from '../policy/pattern.js';
import type { Quote } from './quote.js';
import type { Refusal } from '../limits/refusal.js';
import type { Rule } from '../policy/rule.js';
import { countedIn } from '../limits/series.js';

/** An admission that now depends only on its checks. */
export interface Asking {
  readonly admitted: Admitted;
  readonly checks: Check[];
  /** Of the events so far. */
  readonly changes: CounterChange[];
  /** The admission is an earlier one, and its checks are only read. */
  readonly repeat: boolean;
  readonly canDegradeTo: (model: string) => boolean;
}

const never = (): boolean => false;

/** A check for each of the rules that the attributes fall under, measured by the changes but unable to refuse. */
export function checksOf(
  draft: Draft,
  rules: readonly Rule[],
  attributes: Attributes,
  timeMs: number,
  changes: readonly CounterChange[],
): Check[] {
  const { tenantId } = draft.command;
  const { control, nowMs } = draft.situation;
  const checks: Check[] = [];
  for (const rule of rules) {
    const { shape } = rule;
    const series = countedIn(shape, tenantId, attributes, timeMs);
    if (!series) continue;
    const check = new Check(
      rule,
      tenantId,
      attributes,
      series,
      shape.window.rollingMs ? nowMs : timeMs,
      control.grants,
    );
    check.measure(changes);
    check.takes = check.amount > 0n && !checks.some((other) => other.rule.shape.id === shape.id);
    checks.push(check);
  }
  return checks;
}

/** The answer to a repeat shows the counters as they are now. */
export function readmit(draft: Draft, admitted: Admitted, timeMs: number): Asking {
  const checks = checksOf(draft, draft.tenant.rules, admitted.attributes, timeMs, []).filter((check) => check.durable);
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
function providerInDoubt({ situation, command }: Draft, rule: Rule, attributes: Attributes): boolean {
  const { provider, ...others } = rule.spec.match ?? {};
  if (provider === undefined || attributes.provider !== undefined || attributes.model === undefined) return false;
  return (
    !situation.control.prices.describe(attributes.model, situation.nowMs) &&
    compileMatch(others)(command.tenantId, attributes)
  );
}

/** The attribute without which it cannot be told whether the rule's `match` holds. */
function attributeInDoubt(draft: Draft, rule: Rule, { attributes, group, options }: Quote): string | undefined {
  if (group === undefined) return providerInDoubt(draft, rule, attributes) ? 'provider' : undefined;
  const matches = (each: Attributes): boolean => rule.shape.matches(draft.command.tenantId, each);
  const mayMatch = options.some((member) => matches(member) || providerInDoubt(draft, rule, member));
  return mayMatch && !matches(attributes) ? 'model' : undefined;
}

/** Refuses a request that would slip past an enforcing rule for want of a price or an attribute. */
function evasion(
  draft: Draft,
  quote: Quote,
  checks: readonly Check[],
  uses: (rule: Rule) => boolean,
  modelMayFollow: boolean,
): Refusal | undefined {
  const { tenantId } = draft.command;
  const { attributes, unpriced } = quote;
  if (!unpriced && checks.length === draft.tenant.rules.length) return undefined;
  for (const rule of draft.tenant.rules) {
    if (!rule.enforcing || draft.situation.nowMs < rule.shape.sinceMs) continue;
    if (modelMayFollow && rule.shape.perAttempt && attributes.model === undefined) continue;
    const doubted = rule.resource === 'cost' ? attributeInDoubt(draft, rule, quote) : undefined;
    if (!doubted && !rule.shape.matches(tenantId, attributes)) continue;
    const absent = doubted ?? rule.shape.per.find((name) => attributeOf(name, tenantId, attributes) === undefined);
    if (absent !== undefined && !doubted && rule.spec.when_absent === 'skip') continue;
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

export interface AdmitOptions {
  readonly timeMs: number;
  readonly degradable: boolean;
  /** A later attempt can still name the model, so attempt rules wait for it. */
  readonly modelMayFollow: boolean;
  /** An allowance is held only against quotas and budgets; its children pass the other rules. */
  readonly envelope: boolean;
}

/** Holds the admission that the draft has just emitted against halts, envelopes and rules. */
export function admit(draft: Draft, admitted: Admitted, quote: Quote, options: AdmitOptions): Asking | Refusal {
  const { tenant, command, situation } = draft;
  const { attributes, estimate } = quote;
  if (!tenant.known)
    return { code: 'unknown_tenant', detail: 'The policy does not list this tenant, and has no default_plan.' };
  const refusal = haltRefusal(draft, quote) ?? drawOnAncestors(draft);
  if (refusal) return refusal;
  if (quote.unpriced && draft.ancestors.some(({ reserved }) => reserved.estimate.cost !== undefined))
    return priceUnknown(quote);

  const movements = movementsOf(draft.events);
  const changes = counterChanges(tenant.shapes, command.tenantId, movements);
  const rules = options.envelope ? tenant.rules.filter((rule) => rule.shape.kind === 'total') : tenant.rules;
  const checks = checksOf(draft, rules, attributes, options.timeMs, changes);
  const uses = ({ shape }: Rule): boolean =>
    movements.some((movement) => movement.sign > 0 && sizeOf(movement, shape) > 0n);
  const evaded = options.envelope ? undefined : evasion(draft, quote, checks, uses, options.modelMayFollow);
  if (evaded) return evaded;

  const spent = situation.degrading?.spent ?? [];
  const model = attributes.model ?? quote.group;
  const degradable =
    options.degradable && !options.envelope && command.caller?.pin?.model === undefined && spent !== 'all';
  const canDegradeTo = degradable ? (to: string): boolean => to !== model && !spent.includes(to) : never;
  for (const check of checks) {
    const { kind, counts } = check.rule.shape;
    if (kind === 'ceiling')
      check.amount = counts === 'requests' || counts === 'attempts' ? 1n : amountOf(estimate, counts);
    check.arm(canDegradeTo);
  }
  return { admitted, checks, changes, repeat: false, canDegradeTo };
}
