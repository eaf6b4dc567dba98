import type { Usage } from '#contracts/usage';
import { add, amountOf, combine, formatAmount, isZero, max, NOTHING, subtract, total } from '../amounts.js';
import type { Draft } from './draft.js';
import { chargedTo, heldBy, isOperation, type Operation, type Stream } from './operation.js';
import { HELD_RETRY_MS, type Refusal } from '../limits/refusal.js';
import { MAX_OPERATION_RESOURCES } from './size-limits.js';

export const MAX_ENVELOPE_DEPTH = 8;

/** What an operation takes out of its parent's allowance. Capacity given back adds nothing to it. */
function drawOf(stream: Stream | undefined): Usage {
  if (!isOperation(stream)) return NOTHING;
  const spent = stream.reserved.envelope ? stream.drawn : chargedTo(stream);
  return combine(heldBy(stream), spent, (held, used) => held + max(0n, used));
}

/**
 * The part of a change that the first of the envelopes keeps count of. Each of its events repeats that count, so past a
 * limit it takes up no more resources, except those that it or an envelope above it has an allowance of.
 */
function followed(change: Usage, envelopes: readonly Operation[]): Usage {
  const { drawn } = envelopes[0] as Operation;
  if (Object.keys(drawn).length < MAX_OPERATION_RESOURCES) return change;
  const counts = (resource: string): boolean =>
    resource in drawn || envelopes.some(({ reserved }) => resource in reserved.estimate);
  return Object.fromEntries(Object.entries(change).filter(([resource]) => counts(resource)));
}

/** The part of that which is bounds, and so is likely to come back. */
function boundsOf(stream: Stream | undefined): Usage {
  return total(stream?.attempts.map(({ held, admitted }) => held && admitted?.bound) ?? []);
}

function exhausted({ operationId, reserved, drawn }: Operation, resource: string, requested: bigint): Refusal {
  const [limit, used] = [amountOf(reserved.estimate, resource), amountOf(drawn, resource)];
  const show = (amount: bigint): string => formatAmount(resource, amount);
  return {
    code: 'envelope_exhausted',
    detail: `The envelope "${operationId}" has too little ${resource} left.`,
    figures: {
      resource,
      limit: show(limit),
      used: show(used),
      held: '0',
      requested: show(requested),
      remaining: show(max(0n, limit - used)),
    },
  };
}

const leftIn = ({ reserved, drawn }: Operation, resource: string): bigint =>
  amountOf(reserved.estimate, resource) - amountOf(drawn, resource);

/** A change of bounds that would fit but for other children's bounds can wait for them. */
function overdraft(envelope: Operation, change: Usage, othersBounds: Usage | undefined): Refusal | undefined {
  const shortOf = (returned: Usage): string | undefined =>
    Object.keys(envelope.reserved.estimate).find(
      (resource) => amountOf(change, resource) > max(0n, leftIn(envelope, resource) + amountOf(returned, resource)),
    );
  const resource = shortOf(NOTHING);
  if (resource === undefined) return undefined;
  const refusal = exhausted(envelope, resource, amountOf(change, resource));
  if (!othersBounds || shortOf(othersBounds) !== undefined) return refusal;
  const { operationId: envelopeId } = envelope;
  const detail = `Other calls hold the room that this one needs in the envelope "${envelopeId}".`;
  return { ...refusal, code: 'room_held', detail, envelopeId, retryAfterMs: HELD_RETRY_MS };
}

/** Refuses a call that will use an unknown amount of something of which an envelope has none left. */
export function spentEnvelope({ ancestors }: Draft, isUnknown: (resource: string) => boolean): Refusal | undefined {
  for (const envelope of ancestors) {
    const spent = Object.keys(envelope.reserved.estimate).find(
      (each) => isUnknown(each) && leftIn(envelope, each) <= 0n,
    );
    if (spent !== undefined) return exhausted(envelope, spent, 0n);
  }
  return undefined;
}

/**
 * Carries a change in what the operation draws up through its envelopes. Each writes it in its own stream and gives up
 * that much of its hold, so nothing is held twice, and the stream's version orders children against each other and against
 * the envelope's ending. Returns the first allowance that the change overdraws, which refuses an admission but no charge.
 * `replaced` is the bound that an admission gives up.
 */
export function drawOnAncestors(draft: Draft, replaced = NOTHING): Refusal | undefined {
  let refusal: Refusal | undefined;
  let [before, after] = [draft.lastDrawn, draft.stream as Stream];
  draft.lastDrawn = after;
  for (const [index, envelope] of draft.ancestors.entries()) {
    const change = followed(subtract(drawOf(after), drawOf(before)), draft.ancestors.slice(index));
    const boundsChange = followed(subtract(boundsOf(after), boundsOf(before)), draft.ancestors.slice(index));
    if (isZero(change) && isZero(boundsChange)) break;
    refusal ??= overdraft(envelope, change, isZero(boundsChange) ? undefined : subtract(envelope.bounds, replaced));
    const bounds = add(envelope.bounds, boundsChange);
    const drawn = add(envelope.drawn, change);
    after = draft.emitOnAncestor(index, {
      type: 'Drawn',
      data: {
        child: after.operationId,
        attributes: envelope.reserved.attributes,
        reserved_at_ms: envelope.reservedAtMs,
        drawn,
        bounds: isZero(bounds) ? undefined : bounds,
        held_change: subtract(heldBy({ ...envelope, drawn }), heldBy(envelope)),
      },
    });
    before = envelope;
  }
  return refusal;
}
