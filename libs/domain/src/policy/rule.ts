import { type Action, durationMs, resourceOf, type RuleSpec } from '#contracts/policy';
import { parseAmount } from '../amounts.js';
import { compileMatch, type Matcher } from './pattern.js';
import { compileShape, returnsShape, type Shape } from '../limits/shape.js';

/** A threshold or the limit itself, and the action taken past it. */
export interface Step {
  readonly isLimit: boolean;
  readonly at: number;
  readonly action: Action;
  readonly to: string | undefined;
  readonly maxWaitMs: number;
  readonly obligations: readonly string[];
  readonly matches: Matcher | undefined;
}

export interface Rule {
  readonly id: string;
  readonly spec: RuleSpec;
  readonly shape: Shape;
  readonly resource: string;
  readonly limit: bigint;
  /** What can be taken at once: a token bucket's burst, or else the limit. */
  readonly burst: bigint;
  readonly rate: { readonly algorithm: NonNullable<RuleSpec['algorithm']>; readonly windowMs: number } | undefined;
  /** Lowest first; the limit is last. */
  readonly steps: readonly Step[];
  readonly shadow: boolean;
  /** Whether the rule can refuse a request. */
  readonly enforcing: boolean;
  /** Whether crossing one of its steps writes an alert event. */
  readonly alerts: boolean;
  readonly onFailure: NonNullable<RuleSpec['on_failure']>;
  /** It has thresholds, warns or halts. Those steps go by the likely level, which counts each hold at its estimate. */
  readonly takesLikely: boolean;
  /** For such a rule, if its limit can refuse: that limit alone, which the bounds must fit. It halts nobody. */
  readonly forBounds?: Rule | undefined;
  /** For a capacity: the same rule with the shape that counts each tenant's returns. It checks no admission. */
  readonly returns?: Rule;
}

const DEFAULT_MAX_WAIT_MS = 5000;
const FRACTION_SCALE = 1e15;

type StepSpec = NonNullable<RuleSpec['thresholds']>[number];

function compileStep(spec: StepSpec, isLimit: boolean): Step {
  return {
    isLimit,
    at: spec.at,
    action: spec.action,
    to: spec.to,
    maxWaitMs: spec.action === 'throttle' ? (durationMs(spec.max_wait ?? '') ?? DEFAULT_MAX_WAIT_MS) : 0,
    obligations: spec.obligations ?? [],
    matches: spec.match && compileMatch(spec.match),
  };
}

export function compileRule(spec: RuleSpec, platform: boolean, ownerZone: string): Rule {
  const resource = resourceOf(spec);
  const thresholds = (spec.thresholds ?? []).toSorted((a, b) => a.at - b.at).map((step) => compileStep(step, false));
  const steps = [
    ...thresholds,
    compileStep({ ...spec, at: 1, action: spec.on_exceed ?? 'deny', match: undefined }, true),
  ];
  const shape = compileShape(spec, platform, ownerZone);
  const limitStep = steps.at(-1) as Step;
  const isSoft = limitStep.action === 'warn' || spec.mode === 'shadow';
  const plain: Rule = {
    id: spec.id,
    spec,
    shape,
    resource,
    limit: parseAmount(resource, spec.limit),
    burst: parseAmount(resource, spec.burst ?? spec.limit),
    rate:
      spec.kind === 'rate'
        ? { algorithm: spec.algorithm ?? 'token_bucket', windowMs: durationMs(spec.window ?? '') ?? 0 }
        : undefined,
    steps,
    shadow: spec.mode === 'shadow',
    enforcing: spec.mode !== 'shadow' && steps.some((step) => step.action !== 'warn'),
    alerts: spec.kind !== 'ceiling' && (thresholds.length > 0 || spec.on_exceed === 'warn'),
    onFailure: spec.on_failure ?? (spec.kind === 'rate' ? 'allow' : 'deny'),
    takesLikely: false,
  };
  const action = limitStep.action === 'halt' ? 'deny' : limitStep.action;
  const forBounds = isSoft ? undefined : { ...plain, steps: [{ ...limitStep, action }], alerts: false };
  const takesLikely = shape.kind === 'total' && (isSoft || steps.length > 1 || limitStep.action === 'halt');
  const rule = takesLikely ? { ...plain, takesLikely, forBounds } : plain;
  const canBeGivenBack = rule.shape.isCapacity && resource !== 'tokens';
  return canBeGivenBack ? { ...rule, returns: { ...rule, shape: returnsShape(rule.shape) } } : rule;
}

/** The highest level that has not passed the step. */
export function thresholdOf(step: Step, capacity: bigint): bigint {
  if (step.at === 1) return capacity;
  const scaled = Math.round(step.at * FRACTION_SCALE);
  // A fraction that no decimal gives, such as a third, is rounded up, so that a third of 3 is 1.
  return (capacity * BigInt(scaled / FRACTION_SCALE < step.at ? scaled + 1 : scaled)) / BigInt(FRACTION_SCALE);
}
