import type { Attributes } from '#contracts/attributes';
import type { Usage } from '#contracts/usage';
import { amountOf } from '../amounts.js';
import { type Check, checkOf, type Demand, type Limit } from '../limits/check.js';
import type { CounterChange, Total } from '../limits/counter-changes.js';
import { movementsOf } from '../limits/movements.js';
import { levelOf } from '../limits/reading.js';
import { countedIn } from '../limits/series.js';
import { isDurable } from '../limits/shape.js';
import type { Rule } from '../policy/rule.js';
import type { Draft } from './draft.js';

/** The limits that something with these attributes, dated at this time, falls under. */
export function limitsOf(draft: Draft, rules: readonly Rule[], attributes: Attributes, datedMs: number): Limit[] {
  const { tenantId } = draft.command;
  const limits: Limit[] = [];
  for (const rule of rules) {
    const series = countedIn(rule.shape, tenantId, attributes, datedMs);
    const timeMs = rule.shape.window.rollingMs ? draft.situation.nowMs : datedMs;
    if (series) limits.push({ rule, tenantId, attributes, series, timeMs });
  }
  return limits;
}

/** The net change to what a limit reads: its current counter, or all the buckets of a rolling window. */
function netChange({ rule: { shape }, series, timeMs, likely }: Limit, changes: readonly CounterChange[]): Total {
  const { window } = shape;
  const { startMs, endMs } = window.periodAt(timeMs - (window.rollingMs ?? 0));
  const net = { used: 0n, held: 0n };
  for (const change of changes) {
    if (change.shape.id !== shape.id || change.series.name !== series.name || (change.isSlack && !likely)) continue;
    if (endMs < Infinity && (change.timeMs < startMs || (change.timeMs >= endMs && !window.rollingMs))) continue;
    net.used += change.used;
    net.held += change.held;
  }
  return net;
}

/** A rule whose steps go by the likely level is checked twice: there, and for its limit at the level with the bounds. */
function atEachLevel(limits: readonly Limit[]): readonly Limit[] {
  if (!limits.some(({ rule }) => rule.takesLikely)) return limits;
  const all: Limit[] = [];
  for (const { rule, tenantId, attributes, series, timeMs } of limits) {
    all.push({ rule, tenantId, attributes, series, timeMs, likely: rule.takesLikely });
    if (rule.forBounds) all.push({ rule: rule.forBounds, tenantId, attributes, series, timeMs, likely: false });
  }
  return all;
}

export interface AdmissionTerms {
  /** The bound, or else the estimate. */
  readonly most: Usage;
  /** A budget or quota must have room for this many times what the request adds to it. */
  readonly factor: bigint;
  /** Whether the request will take an amount under this rule that nobody can tell. Any room at all will do for that. */
  readonly isUnknown: (rule: Rule) => boolean;
  readonly changes: readonly CounterChange[];
  /** It is settled in the same write that admits it. */
  readonly settles: boolean;
  readonly canDegradeTo: (model: string) => boolean;
}

function demandOn(limit: Limit, terms: AdmissionTerms, isFirstOfCounter: boolean): Demand {
  const { kind, counts } = limit.rule.shape;
  const countsCalls = counts === 'requests' || counts === 'attempts';
  if (kind === 'ceiling') {
    const amount = countsCalls ? 1n : amountOf(terms.most, counts);
    return { amount, needs: amount, uses: 0n, takes: false, givenBack: false };
  }
  const change = netChange(limit, terms.changes);
  const amount = levelOf(change);
  let needs = amount;
  if (kind === 'total' && amount === 0n && terms.isUnknown(limit.rule)) needs = 1n;
  else if (kind === 'total' && terms.factor > 1n && !limit.likely && !countsCalls) needs *= terms.factor;
  const givenBack = terms.settles && kind === 'concurrency';
  const uses = kind === 'rate' || (terms.settles && kind === 'total') ? amount : change.used;
  return { amount, needs, uses, takes: amount > 0n && isFirstOfCounter && !givenBack, givenBack };
}

/** The checks that an admission must pass. */
export function admissionChecks({ situation }: Draft, given: readonly Limit[], terms: AdmissionTerms): Check[] {
  const limits = atEachLevel(given);
  return limits.map((limit) => {
    const first = limits.find(({ rule, likely }) => rule.shape.id === limit.rule.shape.id && likely === limit.likely);
    return checkOf(limit, situation.control.grants, demandOn(limit, terms, limit === first), terms.canDegradeTo);
  });
}

/** Checks that refuse nothing, and only have the totals of these limits read. */
export function readOnlyChecks({ situation }: Draft, limits: readonly Limit[]): Check[] {
  const durable = limits.filter(({ rule }) => isDurable(rule.shape));
  return atEachLevel(durable).map((limit) => checkOf(limit, situation.control.grants));
}

/** The totals that a report raises and that have thresholds: an overrun or reported usage can cross one too. */
export function alertChecks(draft: Draft, changes: readonly CounterChange[]): Check[] {
  const { alertRules } = draft.tenant;
  if (alertRules.length === 0 || !changes.some((change) => levelOf(change) > 0n)) return [];
  const charged = movementsOf(draft.events).findLast(
    ({ kind, sign }) => sign > 0 && (kind === 'spend' || kind === 'correction'),
  );
  if (!charged) return [];
  const limits = limitsOf(draft, alertRules, charged.attributes, charged.timeMs);
  const raised = limits.filter((limit) => levelOf(netChange({ ...limit, likely: true }, changes)) > 0n);
  return readOnlyChecks(draft, raised).filter(({ rule }) => rule.alerts);
}
