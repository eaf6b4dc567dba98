import type { Usage } from '#contracts/usage';
import { add, amountOf, combine, formatAmount, isZero, max, NOTHING, subtract } from '../amounts.js';
import type { Draft } from './draft.js';
import { chargedTo, heldBy, isOperation, type Operation, type Stream } from './operation.js';
import type { Refusal } from '../limits/refusal.js';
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

function overdraft(envelope: Operation, change: Usage): Refusal | undefined {
  for (const resource of Object.keys(envelope.reserved.estimate)) {
    const limit = amountOf(envelope.reserved.estimate, resource);
    const drawn = amountOf(envelope.drawn, resource);
    const requested = amountOf(change, resource);
    if (requested <= 0n || drawn + requested <= limit) continue;
    const show = (amount: bigint): string => formatAmount(resource, amount);
    return {
      code: 'envelope_exhausted',
      detail: `The envelope "${envelope.operationId}" has too little ${resource} left.`,
      figures: {
        resource,
        limit: show(limit),
        used: show(drawn),
        held: '0',
        requested: show(requested),
        remaining: show(max(0n, limit - drawn)),
      },
    };
  }
  return undefined;
}

/**
 * Carries a change in what the operation draws up through its envelopes. Each writes it in its own stream and gives up
 * that much of its hold, so nothing is held twice, and the stream's version orders children against each other and against
 * the envelope's ending. Returns the first allowance that the change overdraws, which refuses an admission but no charge.
 */
export function drawOnAncestors(draft: Draft): Refusal | undefined {
  let refusal: Refusal | undefined;
  let [before, after] = [draft.lastDrawn, draft.stream as Stream];
  draft.lastDrawn = after;
  for (const [index, envelope] of draft.ancestors.entries()) {
    const change = followed(subtract(drawOf(after), drawOf(before)), draft.ancestors.slice(index));
    if (isZero(change)) break;
    refusal ??= overdraft(envelope, change);
    const drawn = add(envelope.drawn, change);
    after = draft.emitOnAncestor(index, {
      type: 'Drawn',
      data: {
        child: after.operationId,
        attributes: envelope.reserved.attributes,
        reserved_at_ms: envelope.reservedAtMs,
        drawn,
        held_change: subtract(heldBy({ ...envelope, drawn }), heldBy(envelope)),
      },
    });
    before = envelope;
  }
  return refusal;
}
