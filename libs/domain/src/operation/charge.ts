import type { Attributes } from '#contracts/attributes';
import type { Outcome, SettleBody } from '#contracts/commands';
import type { Charge, EventData, Standing } from '#contracts/events';
import { Fault, invalid } from '#contracts/problem';
import { TOKEN_RESOURCES, type Usage } from '#contracts/usage';
import { amountOf, combine, isZero, max, zeroed } from '../amounts.js';
import { pinned } from '../policy/caller.js';
import { lacksTokenPrice } from '../spend/spend-lines.js';
import type { CommandOf } from './command.js';
import { fingerprintOf } from './fingerprint.js';
import type { Draft } from './draft.js';
import { type Admitted, type Attempt, estimateAsGiven } from './operation.js';
import type { Priced } from '../policy/prices.js';
import { overlay, withProvider } from './quote.js';

const MAX_CHARGED_ATTEMPTS = 1000;

export type Report = Omit<SettleBody, 'tenant_id'>;
type ProviderIds = Pick<EventData<'AttemptCharged'>, 'provider_request_id' | 'provider_response_id'>;

/** An empty `usage` says nothing, and unknown is not zero. */
export function givesUsage({ usage, provider_usage }: Report): boolean {
  return provider_usage !== undefined || (usage !== undefined && Object.keys(usage).length > 0);
}

export function standingOf({ attributes, held, admitted, charge }: Attempt, eventAttributes: Attributes): Standing {
  return {
    attributes: attributes === eventAttributes ? undefined : attributes,
    held,
    bound: held && admitted?.bound,
    charge: charge && {
      outcome: charge.outcome,
      usage: charge.usage,
      lines: charge.lines,
      estimated: charge.estimated,
      unpriced: charge.unpriced,
    },
  };
}

/** The provider's ids for the call. An earlier charge of the attempt may have had one that this report lacks. */
export function providerIds(report: Report, responseId: string | undefined, earlier?: ProviderIds): ProviderIds {
  const requestId = report.provider_request_id ?? earlier?.provider_request_id ?? responseId;
  const other = responseId ?? earlier?.provider_response_id;
  return { provider_request_id: requestId, provider_response_id: other === requestId ? undefined : other };
}

/** Prices the usage that a report gives. The response supplies a model or a provider only where the call named none. */
export function measure(
  draft: Draft,
  report: Report,
  named: Attributes,
  timeMs: number,
): { priced: Priced; attributes: Attributes } {
  const { prices } = draft.situation.control;
  const { usage = {}, provider_usage: body } = report;
  for (const resource in usage) {
    if (body && (resource === 'cost' || (TOKEN_RESOURCES.has(resource) && !report.estimated)))
      throw invalid({ field: 'provider_usage', message: `cannot be given together with usage.${resource}` });
    if (
      Number(usage[resource]) >= 0 ||
      draft.tenant.shapes.some((shape) => shape.isCapacity && shape.counts === resource)
    )
      continue;
    throw invalid({
      field: `usage.${resource}`,
      message: 'can be negative only to give back a resource that has a capacity rule',
    });
  }
  const given = withProvider(named, prices, timeMs);
  if (!body) return { priced: prices.charge(usage, given, timeMs), attributes: given };
  const priced = prices.chargeProviderUsage(body, given, timeMs, usage);
  const { model, provider } = priced.lines[0] ?? {};
  return { priced, attributes: overlay(given, { ...(model && { model }), ...(provider && { provider }) }) };
}

export function chargeOf({ usage, lines, unpriced }: Priced, outcome: Outcome, estimated: boolean): Charge {
  return { outcome, usage, lines, estimated: estimated || undefined, unpriced: unpriced || undefined };
}

/** The charge for an attempt that reported nothing: what it held, or else its estimate at the prices of its model. */
function assume(draft: Draft, admitted: Admitted, attributes: Attributes, timeMs: number): Priced {
  const { prices } = draft.situation.control;
  if (attributes.model === admitted.attributes.model) return prices.charge(admitted.estimate, attributes, timeMs);
  const priced = prices.charge(estimateAsGiven(admitted), attributes, timeMs);
  return priced.unpriced ? prices.charge(admitted.estimate, attributes, timeMs) : priced;
}

/** An attempt that says nothing more is charged what it had used so far, if that is more than its estimate. */
function atLeastSoFar(
  { situation }: Draft,
  assumed: Priced,
  soFar: Usage | undefined,
  attributes: Attributes,
  timeMs: number,
): Priced {
  if (!soFar) return assumed;
  const usage = { input_tokens: assumed.usage.input_tokens, ...soFar };
  const known = situation.control.prices.charge(usage.input_tokens === undefined ? soFar : usage, attributes, timeMs);
  const measure = Number(assumed.usage.cost ?? known.usage.cost ?? 0) > 0 ? 'cost' : 'tokens';
  return amountOf(known.usage, measure) > amountOf(assumed.usage, measure) ? known : assumed;
}

/** The tokens of the estimate or those used so far, and its given cost, if the report tells of neither tokens nor cost. Unknown is not zero. */
function unreportedTokens(
  { usage, provider_usage }: Report,
  { estimate: given, priced }: Admitted,
  soFar?: Usage,
): Usage | undefined {
  if (!usage || provider_usage || usage.cost !== undefined) return undefined;
  for (const resource in usage) if (TOKEN_RESOURCES.has(resource)) return undefined;
  const estimate = soFar ? combine(given, soFar, max) : given;
  const tokens = Object.entries(estimate).filter(([resource, count]) => TOKEN_RESOURCES.has(resource) && count !== 0);
  if (tokens.length === 0) return undefined;
  return { ...Object.fromEntries(tokens), ...(!priced && given.cost !== undefined && { cost: estimate.cost }) };
}

function chargeFor(
  draft: Draft,
  report: Report,
  attempt: Attempt | undefined,
  named: Attributes,
  timeMs: number,
): [Charge, Attributes, responseId?: string] {
  const { prices } = draft.situation.control;
  const own = attempt?.admitted;
  const admitted = own ?? draft.operation.reserved;
  const outcome = report.outcome ?? 'complete';
  if (!givesUsage(report)) {
    const attributes = withProvider(named, prices, timeMs);
    if (outcome !== 'declined') {
      const assumed = assume(draft, admitted, attributes, timeMs);
      return [
        chargeOf(atLeastSoFar(draft, assumed, attempt?.usedSoFar, attributes, timeMs), outcome, true),
        attributes,
      ];
    }
    return [
      chargeOf(prices.charge({ ...zeroed(admitted.estimate), cost: '0' }, attributes, timeMs), outcome, false),
      attributes,
    ];
  }
  const assumed = own && outcome !== 'declined' ? unreportedTokens(report, own, attempt?.usedSoFar) : undefined;
  const whole = assumed ? { ...report, usage: { ...assumed, ...report.usage } } : report;
  const { priced, attributes } = measure(draft, whole, named, timeMs);
  const heldCost: Usage['cost'] = admitted.estimate.cost;
  const costUnknown =
    priced.usage.cost === undefined
      ? !isZero(priced.usage) && (priced.unpriced || (own !== undefined && !own.priced))
      : priced.lines.some(lacksTokenPrice) && amountOf(priced.usage, 'cost') < amountOf(admitted.estimate, 'cost');
  const estimated = assumed !== undefined || report.estimated === true;
  if (!costUnknown || heldCost === undefined)
    return [chargeOf(priced, outcome, estimated), attributes, priced.responseId];
  // Unknown is not zero: the counts are measured, and the cost stays at its estimate.
  const held = prices.charge({ ...priced.usage, cost: heldCost }, attributes, timeMs);
  held.lines[0]!.served_model = priced.lines[0]!.served_model;
  return [chargeOf(held, outcome, true), attributes, priced.responseId];
}

/** Turns one attempt's hold, or its earlier charge, into this charge. */
export function chargeAttempt(
  draft: Draft,
  attemptId: string,
  report: Report,
  marks?: { fingerprint?: string; lapsed?: true },
): void {
  const { reserved, attempts } = draft.operation;
  const attempt = attempts.find(({ id }) => id === attemptId);
  const timeMs = attempt?.admittedAtMs ?? draft.situation.nowMs;
  const given = report.dimensions && pinned(draft.command.caller, report.dimensions);
  const named = overlay(attempt?.attributes ?? reserved.attributes, given);
  const [charge, attributes, responseId] = chargeFor(draft, report, attempt, named, timeMs);
  const ids = providerIds(report, responseId, attempt?.charge);
  draft.emit({
    type: 'AttemptCharged',
    data: {
      attempt_id: attemptId,
      attributes,
      admitted_at_ms: timeMs,
      outcome: charge.outcome,
      usage: charge.usage,
      lines: charge.lines,
      estimated: charge.estimated,
      unpriced: charge.unpriced,
      provider_request_id: ids.provider_request_id,
      provider_response_id: ids.provider_response_id,
      lapsed: marks?.lapsed,
      was: attempt && standingOf(attempt, attributes),
      fingerprint: marks?.fingerprint,
    },
  });
}

export function charge(draft: Draft, command: CommandOf<'charge'>): 'repeat' | 'done' {
  const { body } = command;
  const { reserved, attempts, fingerprints } = draft.operation;
  const fingerprint = fingerprintOf(command);
  if (fingerprints.includes(fingerprint)) return 'repeat';
  if (reserved.envelope) throw new Fault('conflict', 'An envelope has no attempts: charge its children.');
  const attempt = attempts.find(({ id }) => id === body.attempt_id);
  const earlier = attempt?.charge;
  const measured = givesUsage(body) || body.outcome === 'declined';
  if (earlier && !earlier.lapsed && !(earlier.estimated && measured)) {
    throw new Fault('conflict', 'attempt_id: is already charged with other content; only an estimate can be replaced');
  }
  if (!attempt && attempts.length >= MAX_CHARGED_ATTEMPTS) {
    throw invalid({
      field: 'attempt_id',
      message: `an operation has at most ${MAX_CHARGED_ATTEMPTS} attempts; report this as usage`,
    });
  }
  chargeAttempt(
    draft,
    body.attempt_id,
    { ...body, outcome: body.outcome ?? (earlier?.lapsed ? undefined : earlier?.outcome) },
    { fingerprint },
  );
  return 'done';
}
