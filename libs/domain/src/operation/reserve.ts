import type { Attributes } from '#contracts/attributes';
import { DEFAULT_TTL_MS } from '#contracts/commands';
import type { EventData } from '#contracts/events';
import { Fault, invalid } from '#contracts/problem';
import { admit, type PendingAdmission, readmit } from './admit.js';
import { NOTHING } from '../amounts.js';
import { askedBound } from './bound.js';
import { pinned, sees } from '../policy/caller.js';
import { withProviderId } from '../policy/provider-id.js';
import type { CommandOf } from './command.js';
import { fingerprintOf } from './fingerprint.js';
import type { Draft } from './draft.js';
import { settleAsEstimated } from './ending.js';
import { drawOnAncestors, MAX_ENVELOPE_DEPTH } from './envelope.js';
import { namedAttributes } from './operation.js';
import { heldBound, overlay, quote, without } from './quote.js';
import type { Refusal } from '../limits/refusal.js';

/** An envelope's stream grows with each child, and a node that has not seen it reads it whole. */
const MAX_ENVELOPE_EVENTS = 100_000;

/** A child has its envelope's attributes and may add more, so every counter that the envelope holds is the child's too. */
function inherit(draft: Draft, { body, caller }: CommandOf<'reserve'>, own: Attributes): Attributes {
  const [parent] = draft.ancestors;
  if (!parent || !sees(caller, parent.reserved.attributes))
    throw new Fault('not_found', `parent: there is no reservation "${body.parent}"`);
  if (!parent.reserved.envelope)
    throw invalid({ field: 'parent', message: 'must name a reservation made with envelope: true' });
  if (parent.status !== 'open')
    throw new Fault('operation_ended', `parent: the envelope is ${parent.status}, and admits no more children`);
  if (body.envelope && draft.ancestors.length >= MAX_ENVELOPE_DEPTH) {
    throw invalid({ field: 'parent', message: `envelopes nest at most ${MAX_ENVELOPE_DEPTH} deep` });
  }
  if (parent.version >= MAX_ENVELOPE_EVENTS) {
    throw invalid({ field: 'parent', message: `has reached ${MAX_ENVELOPE_EVENTS} events; open another envelope` });
  }
  const inherited = withProviderId(parent.reserved.attributes);
  for (const [name, value] of Object.entries(inherited)) {
    if ((own[name] ?? value) !== value)
      throw invalid({ field: name, message: "differs from the parent's, which a child inherits" });
  }
  return { ...inherited, ...own };
}

export function reserve(draft: Draft, command: CommandOf<'reserve'>): PendingAdmission | Refusal {
  const { body, caller, tenantId } = command;
  const { control, nowMs, degrading } = draft.situation;
  const { envelope = false, settle = false, degradable = false } = body;
  const fingerprint = fingerprintOf(command);
  const own = pinned(caller, Object.assign({}, body.subject, body.dimensions));

  if (draft.stream) {
    const { reserved, status, reservedAtMs } = draft.operation;
    if (reserved.fingerprint !== fingerprint || !sees(caller, namedAttributes(reserved))) {
      throw new Fault('conflict', 'operation_id: is already used by a reservation with other content');
    }
    if (status !== 'open' && !settle)
      throw new Fault('operation_ended', `The operation is ${status}: its hold is gone. Use a new operation_id.`);
    return readmit(draft, reserved, reservedAtMs);
  }
  if (envelope && settle) throw invalid({ field: 'settle', message: 'does not apply to an envelope' });
  const dispatches = !envelope && !settle;
  const bounded = askedBound(body);
  if (bounded && !dispatches) throw invalid({ field: 'bound', message: 'does not apply with envelope or settle' });

  const asked = body.parent === undefined ? own : inherit(draft, command, own);
  const named = degrading?.model === undefined ? asked : pinned(caller, overlay(asked, { model: degrading.model }));
  const metering = bounded && { asked: bounded, degradable, freed: NOTHING };
  let quoted = quote(draft, { named, estimate: body.estimate, requires: body.requires, dispatches, metering });
  if ('code' in quoted) return quoted;
  if (settle && quoted.priced && quoted.group === undefined && body.estimate.cache_read_tokens) {
    // An estimate takes cache reads for misses, but these have happened.
    quoted = { ...quoted, estimate: control.prices.charge(body.estimate, quoted.attributes, nowMs).usage };
  }
  if (envelope) {
    // Its model only prices the allowance: each child names its own.
    const attributes = without(quoted.attributes, 'model', 'provider');
    quoted = { ...quoted, attributes: pinned(caller, attributes), group: undefined };
  }

  const data: EventData<'Reserved'> = {
    attributes: quoted.attributes,
    estimate: quoted.estimate,
    bound: heldBound(quoted),
    asked: bounded,
    priced: quoted.priced,
    group: quoted.group,
    degraded_from: degrading?.model && (asked.model ?? ''),
    obligations: quoted.obligations,
    policy_version: control.policyVersionOf(tenantId),
    expires_at_ms: nowMs + Math.min(body.ttl_ms ?? DEFAULT_TTL_MS, draft.tenant.maxAgeMs),
    envelope: envelope || undefined,
    parent: body.parent,
    requires: body.requires,
    degradable: degradable || undefined,
    metadata: body.metadata,
    fingerprint,
  };
  draft.emit({ type: 'Reserved', data });
  const options = { timeMs: nowMs, degradable, envelope, settles: settle, modelMayFollow: !settle };
  const admission = admit(draft, data, quoted, options);
  if (settle && !('code' in admission)) {
    settleAsEstimated(draft);
    drawOnAncestors(draft);
  }
  return admission;
}
