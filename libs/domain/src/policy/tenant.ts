import { durationMs, type RuleSpec, type SharedPolicy, type TenantPolicy } from '#contracts/policy';
import { defaultCeilings, EDITION } from './default-policy.js';
import { compilePatterns } from './pattern.js';
import { compileRule, type Rule } from './rule.js';
import type { Shape } from '../limits/shape.js';

/** The compiled policy for one tenant. */
export interface Tenant {
  /** Whether the policy lists the tenant or has a default plan. */
  readonly known: boolean;
  /** Its own rules, its plan's, then the platform's. */
  readonly rules: readonly Rule[];
  readonly alertRules: readonly Rule[];
  /** The shapes that count what it has given back of each capacity. */
  readonly returnShapes: readonly Shape[];
  /** All the rules whose counters are complete: `rules`, and their `returns`. */
  readonly counted: readonly Rule[];
  /** The counter shapes that its events update: those that are counted, and those being backfilled for a pending policy. */
  readonly shapes: readonly Shape[];
  readonly allowsModel: (model: string) => boolean;
  readonly onExpiry: 'charge' | 'release';
  readonly maxAgeMs: number;
  readonly defaultOutputTokens: number;
  /** The default, if the policy states it. It then caps every call that has no limit of its own. */
  readonly outputCap: number | undefined;
}

const DEFAULT_MAX_AGE_MS = 7 * 86_400_000;
const DEFAULT_OUTPUT_TOKENS = 4096;

/** Thousands of tenants share a plan's rules and the platform's, so each is compiled once for each time zone. */
const compiled = new WeakMap<RuleSpec, Map<string, Rule>>();

function ruleOf(spec: RuleSpec, platform: boolean, zone = 'UTC'): Rule {
  const byZone = compiled.get(spec) ?? new Map<string, Rule>();
  const rule = byZone.get(zone) ?? compileRule(spec, platform, zone);
  compiled.set(spec, byZone.set(zone, rule));
  return rule;
}

export function platformRules({ platform }: SharedPolicy, edition = EDITION): Rule[] {
  return (platform ? (platform.rules ?? []) : defaultCeilings(edition)).map((spec) =>
    ruleOf(spec, true, platform?.timezone),
  );
}

/** A rule of a pending policy: counted, but not yet enforced. Its `timezone` is always explicit. */
export interface ComingRule {
  readonly spec: RuleSpec;
  readonly platform: boolean;
}

const returnRulesOf = (rules: readonly Rule[]): Rule[] => rules.flatMap(({ returns }) => returns ?? []);

/** Each shape that has counters, once. */
function shapesOf(rules: readonly Rule[]): Shape[] {
  return [...new Map(rules.map(({ shape }) => [shape.id, shape])).values()].filter(({ kind }) => kind !== 'ceiling');
}

export function compileTenant(
  shared: SharedPolicy,
  own: TenantPolicy | undefined,
  coming: readonly ComingRule[] = [],
  edition = EDITION,
): Tenant {
  const planId = own ? own.plan : shared.default_plan;
  const plan = planId !== undefined && Object.hasOwn(shared.plans ?? {}, planId) ? shared.plans?.[planId] : undefined;
  const settings = { ...plan, ...own };
  const inherited = (plan?.rules ?? []).filter((spec) => !own?.rules?.some(({ id }) => id === spec.id));
  const rules = [...(own?.rules ?? []), ...inherited].map((spec) => ruleOf(spec, false, settings.timezone));
  rules.push(...platformRules(shared, edition));
  const returnRules = edition < EDITION ? [] : returnRulesOf(rules);
  const counted = [...rules, ...returnRules];
  const pending = coming.map(({ spec, platform }) => compileRule(spec, platform, 'UTC'));
  return {
    known: own !== undefined || plan !== undefined,
    rules,
    alertRules: rules.filter((rule) => rule.alerts),
    returnShapes: shapesOf(returnRules),
    counted,
    shapes: shapesOf([...counted, ...pending, ...returnRulesOf(pending)]),
    allowsModel: compilePatterns(settings.models ?? ['*']),
    onExpiry: settings.on_expiry ?? 'charge',
    maxAgeMs: durationMs(settings.max_age ?? '') ?? DEFAULT_MAX_AGE_MS,
    defaultOutputTokens: settings.default_output_tokens ?? DEFAULT_OUTPUT_TOKENS,
    outputCap: settings.default_output_tokens,
  };
}
