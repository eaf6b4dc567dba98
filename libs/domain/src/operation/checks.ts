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
function netChange({ rule: { shape }, series, timeMs }: Limit, changes: readonly CounterChange[]): Total {
  const { window } = shape;
  const { startMs, endMs } = window.periodAt(timeMs - (window.rollingMs ?? 0));
  const net = { used: 0n, held: 0n };
  for (const change of changes) {
    if (change.shape.id !== shape.id || change.series.name !== series.name) continue;
    if (endMs < Infinity && (change.timeMs < startMs || (change.timeMs >= endMs && !window.rollingMs))) continue;
    net.used += change.used;
    net.held += change.held;
  }
  return net;
}

export interface AdmissionTerms {
  readonly estimate: Usage;
  readonly changes: readonly CounterChange[];
  /** It is settled in the same write that admits it. */
  readonly settles: boolean;
  readonly canDegradeTo: (model: string) => boolean;
}

function demandOn(limit: Limit, { estimate, changes, settles }: AdmissionTerms, isFirstOfShape: boolean): Demand {
  const { kind, counts } = limit.rule.shape;
  if (kind === 'ceiling') {
    const amount = counts === 'requests' || counts === 'attempts' ? 1n : amountOf(estimate, counts);
    return { amount, uses: 0n, takes: false, givenBack: false };
  }
  const change = netChange(limit, changes);
  const amount = levelOf(change);
  const givenBack = settles && kind === 'concurrency';
  const uses = kind === 'rate' || (settles && kind === 'total') ? amount : change.used;
  return { amount, uses, takes: amount > 0n && isFirstOfShape && !givenBack, givenBack };
}

/** The checks that an admission must pass. */
export function admissionChecks({ situation }: Draft, limits: readonly Limit[], terms: AdmissionTerms): Check[] {
  return limits.map((limit) => {
    const isFirstOfShape = limit === limits.find(({ rule }) => rule.shape.id === limit.rule.shape.id);
    return checkOf(limit, situation.control.grants, demandOn(limit, terms, isFirstOfShape), terms.canDegradeTo);
  });
}

/** Checks that refuse nothing, and only have the totals of these limits read. */
export function readOnlyChecks({ situation }: Draft, limits: readonly Limit[]): Check[] {
  return limits.filter(({ rule }) => isDurable(rule.shape)).map((limit) => checkOf(limit, situation.control.grants));
}

/** The totals that a report raises and that have thresholds: an overrun or reported usage can cross one too. */
export function alertChecks(draft: Draft, changes: readonly CounterChange[]): Check[] {
  const { alertRules } = draft.tenant;
  if (alertRules.length === 0) return [];
  const charged = movementsOf(draft.events).findLast(
    ({ kind, sign }) => sign > 0 && (kind === 'spend' || kind === 'correction'),
  );
  if (!charged) return [];
  const limits = limitsOf(draft, alertRules, charged.attributes, charged.timeMs);
  const raised = limits.filter((limit) => levelOf(netChange(limit, changes)) > 0n);
  return readOnlyChecks(draft, raised);
}
