import type { Decision } from '#contracts/answers';
import { isSubjectName, type Attributes } from '#contracts/attributes';
import { REASON_STATUS } from '#contracts/problem';
import { formatAmount, max } from '../amounts.js';
import { balanceOf } from '../limits/balance.js';
import type { Check } from '../limits/check.js';
import { fullnessOf, type Reading, stepsPassed } from '../limits/reading.js';
import type { Admission } from './command.js';
import type { Plan } from './decide.js';
import { type Admitted, namedAttributes, type Operation } from './operation.js';
import { codeOf, type Refusal } from '../limits/refusal.js';
import { isShared } from '../limits/shape.js';
import { timestamp } from '../timestamp.js';

export function pickAttributes(attributes: Attributes, part: 'subject' | 'dimensions'): Record<string, string> {
  const picked: Record<string, string> = {};
  for (const name in attributes) {
    const value = attributes[name];
    if (value !== undefined && isSubjectName(name) === (part === 'subject')) picked[name] = value;
  }
  return picked;
}

/** A platform rule's figures are the sum over all tenants, which no one tenant may learn. */
const isVisible = ({ rule }: Check, { caller }: Admission): boolean =>
  !rule.shape.platform || caller?.tenantId === undefined;

function begin(decision: Decision['decision'], command: Admission, policyVersion: number): Decision {
  const answer: Decision = {
    decision,
    operation_id: command.operationId,
    policy_version: policyVersion,
    obligations: [],
  };
  if (command.name === 'attempt') answer.attempt_id = command.body.attempt_id;
  else if (command.body.dry_run) answer.dry_run = true;
  return answer;
}

function addFigures(answer: Decision, reading: Reading, taken: boolean, nowMs: number): void {
  const { check } = reading;
  Object.assign(answer, balanceOf(reading, taken && !check.givenBack, nowMs));
  answer.requested = formatAmount(check.rule.resource, max(check.amount, 0n));
}

export function refused(command: Admission, refusal: Refusal, policyVersion: number, nowMs: number): Decision {
  const { code, reading } = refusal;
  const answer = begin(REASON_STATUS[code] === 429 ? 'DEFER' : 'DENY', command, policyVersion);
  answer.reason_code = code;
  answer.detail = refusal.detail;
  answer.rule_id = refusal.ruleId;
  answer.halt_id = refusal.haltId;
  answer.retry_after_ms = refusal.retryAfterMs;
  if (reading && isVisible(reading.check, command)) addFigures(answer, reading, false, nowMs);
  return Object.assign(answer, refusal.figures);
}

/** The limit with the smallest share of its room left, among those that the request draws on if there are any. */
function tightest(readings: readonly Reading[], command: Admission): Reading | undefined {
  let found: Reading | undefined;
  let highest = -Infinity;
  for (const reading of readings) {
    const { check } = reading;
    const { shadow, enforcing, shape } = check.rule;
    // What all tenants share is no measure of one's room, unless it can refuse.
    if (reading.unchecked || shadow || (!enforcing && isShared(shape)) || !isVisible(check, command)) continue;
    const share = fullnessOf(reading);
    const rank = check.rule.shape.kind === 'ceiling' ? -2 : check.amount > 0n ? share : Math.min(share, 1) - 1.5;
    if (rank > highest) [found, highest] = [reading, rank];
  }
  return found;
}

function addNotices(answer: Decision, reading: Reading, repeat: boolean): void {
  const { check } = reading;
  const { rule } = check;
  if (reading.unchecked && !answer.unchecked?.includes(rule.id)) (answer.unchecked ??= []).push(rule.id);
  if ((rule.enforcing && !rule.alerts && rule.steps.length === 1) || (check.amount <= 0n && !repeat)) return;
  const passed = stepsPassed(reading);
  if (rule.shadow) {
    const refuses = passed.some((step) => step.action !== 'warn' && (step.isLimit || step.action !== 'degrade'));
    if (refuses) (answer.shadow ??= []).push({ rule_id: rule.id, reason_code: codeOf(check) });
    return;
  }
  const warnings = passed.filter((step) => step.action === 'warn');
  if (warnings.length > 0) (answer.warnings ??= []).push(rule.id);
  for (const obligation of passed.flatMap((step) => step.obligations)) {
    if (!answer.obligations.includes(obligation)) answer.obligations.push(obligation);
  }
}

export function allowed(plan: Plan, admitted: Admitted, readings: readonly Reading[], position: number): Decision {
  const command = plan.command as Admission;
  const { expiresAtMs } = plan.stream as Operation;
  const answer = begin(admitted.degraded_from === undefined ? 'ALLOW' : 'DEGRADE', command, admitted.policy_version);
  if (admitted.obligations) answer.obligations.push(...admitted.obligations);
  const shown = tightest(readings, command);
  if (shown) addFigures(answer, shown, !answer.dry_run, plan.situation.nowMs);
  answer.reserved = admitted.estimate;
  if (admitted.bound) answer.bound = admitted.bound;
  answer.dimensions = pickAttributes(namedAttributes(admitted), 'dimensions');
  if (!answer.dry_run) {
    answer.expires_at = timestamp(expiresAtMs);
    answer.position = position;
  }
  for (const reading of readings) addNotices(answer, reading, plan.repeat);
  return answer;
}
