import type { Attributes } from '#contracts/attributes';
import { max, min } from '../amounts.js';
import type { Grants } from '../policy/grants.js';
import { type Rule, type Step, thresholdOf } from '../policy/rule.js';
import type { Series } from './series.js';
import { isDurable, slackOf } from './shape.js';
import { periodsOf } from './window.js';

/** One rule, for one scope, at one time. */
export interface Limit {
  readonly rule: Rule;
  readonly tenantId: string;
  readonly attributes: Attributes;
  readonly series: Series;
  readonly timeMs: number;
  /** It reads the likely level: each total with its slack. */
  readonly likely?: boolean;
}

/** What a request asks of a limit. */
export interface Demand {
  /** What the request adds to the counter's level. */
  readonly amount: bigint;
  /** The room that it must find, which is usually that amount. */
  readonly needs: bigint;
  /** The part of the amount that is used at once, not held. */
  readonly uses: bigint;
  /** False for all but the first of a request's rules that share a counter, so that the amount is added once. */
  readonly takes: boolean;
  /** The request needs room for its amount, but gives it back in the same write. */
  readonly givenBack: boolean;
}

/** One limit held against one request. */
export interface Check extends Limit, Omit<Demand, 'needs'> {
  /** Names the level that the request adds to. */
  readonly counter: string;
  /** The rows of `totals` whose sum is the level: the counter, or a rolling window's buckets. A rate has none. */
  readonly totals: readonly string[];
  /** The rule's limit and burst, with grants. */
  readonly limit: bigint;
  readonly capacity: bigint;
  /** The lowest step that can stop this request, if any can. */
  readonly stop: Step | undefined;
  /** The highest level of the counter at which the request fits. It is negative if the request never can. */
  readonly maxLevel: bigint | undefined;
}

/**
 * Whether a request fits a limit whose counter is at this level. Redis's script and the SQL guard are handed `maxLevel`
 * and repeat only this comparison. Nothing fits that is larger than the whole limit, even if more was given back than used.
 */
export const fits = ({ maxLevel }: Check, level: bigint): boolean =>
  maxLevel === undefined || (level <= maxLevel && maxLevel >= 0n);

/** The request is larger than the whole limit, so no wait can help it. */
export const isTooLarge = (check: Check): boolean => !fits(check, 0n);

export const appliesTo = ({ matches }: Step, { tenantId, attributes }: Limit): boolean =>
  matches?.(tenantId, attributes) ?? true;

function stopOf(limit: Limit, canDegradeTo: (model: string) => boolean): Step | undefined {
  for (const step of limit.rule.steps) {
    if (step.action === 'warn' || !appliesTo(step, limit)) continue;
    if (step.to === undefined || step.isLimit || canDegradeTo(step.to)) return step;
  }
  return undefined;
}

function totalsOf({ rule: { shape }, series, timeMs }: Limit, counter: string): string[] {
  if (!isDurable(shape)) return [];
  return shape.window.rollingMs ? periodsOf(shape.window, timeMs).map((period) => series.counterIn(period)) : [counter];
}

const NO_DEMAND: Demand = { amount: 0n, needs: 0n, uses: 0n, takes: false, givenBack: false };

/**
 * Only an admission passes `canDegradeTo`, and only its checks can refuse. A shadow rule never does, and neither does a
 * rule in which the request needs no room.
 */
export function checkOf(
  limit: Limit,
  grants: Grants,
  { amount, needs, uses, takes, givenBack }: Demand = NO_DEMAND,
  canDegradeTo?: (model: string) => boolean,
): Check {
  const { rule, tenantId, attributes, series, timeMs, likely = false } = limit;
  const total = series.counterIn(rule.shape.window.periodAt(timeMs));
  const totals = totalsOf(limit, total);
  const raise = grants.raise(rule, tenantId, series.scope, timeMs);
  const raised = rule.limit + raise;
  // A leaky bucket has room for one request, whatever its size.
  const isLeaky = canDegradeTo && rule.rate?.algorithm === 'leaky_bucket';
  const capacity = isLeaky ? min(max(amount, 1n), raised) : rule.burst + raise;
  const stop = canDegradeTo && needs > 0n && !rule.shadow ? stopOf(limit, canDegradeTo) : undefined;
  return {
    rule,
    tenantId,
    attributes,
    series,
    timeMs,
    likely,
    amount,
    uses,
    takes,
    givenBack,
    counter: likely ? slackOf(total) : total,
    totals: likely ? [...totals, ...totals.map(slackOf)] : totals,
    limit: raised,
    capacity,
    stop,
    maxLevel: stop && thresholdOf(stop, capacity) - needs,
  };
}
