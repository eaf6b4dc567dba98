import type { EventData } from '#contracts/events';
import { Fault, invalid } from '#contracts/problem';
import type { Usage } from '#contracts/usage';
import { admit, type PendingAdmission, readmit } from './admit.js';
import { NOTHING } from '../amounts.js';
import { askedBound } from './bound.js';
import { pinned } from '../policy/caller.js';
import { standingOf } from './charge.js';
import type { CommandOf } from './command.js';
import { fingerprintOf } from './fingerprint.js';
import type { Draft } from './draft.js';
import { estimateAsGiven, holdOf, namedAttributes } from './operation.js';
import { heldBound, overlay, quote } from './quote.js';
import type { Refusal } from '../limits/refusal.js';

const MAX_ATTEMPTS = 100;

/** A reservation's output may be only the likely amount, which is no limit. */
const inputOf = ({ output_tokens: _, ...rest }: Usage): Usage => rest;

export function attempt(draft: Draft, command: CommandOf<'attempt'>): PendingAdmission | Refusal {
  const { body, caller, tenantId } = command;
  const { control, nowMs, degrading } = draft.situation;
  const { reserved, status, attempts } = draft.operation;
  if (status !== 'open') throw new Fault('operation_ended', `The operation is ${status}, and takes no more attempts.`);
  if (reserved.envelope) throw new Fault('conflict', 'An envelope has no attempts: reserve a child with it as parent.');

  const fingerprint = fingerprintOf(command);
  const existing = attempts.find(({ id }) => id === body.attempt_id);
  if (existing?.admitted?.fingerprint === fingerprint) return readmit(draft, existing.admitted, existing.admittedAtMs);
  // Only the attempt that the reservation opened can be admitted again, to name its model.
  if (existing && (existing.admitted !== reserved || !existing.held)) {
    throw new Fault('conflict', 'attempt_id: is already charged, or admitted with other content');
  }
  if (!existing && attempts.length >= MAX_ATTEMPTS) {
    throw invalid({ field: 'attempt_id', message: `an operation is admitted at most ${MAX_ATTEMPTS} attempts` });
  }

  const asked = overlay(namedAttributes(reserved), body.dimensions);
  const named = pinned(caller, degrading?.model === undefined ? asked : overlay(asked, { model: degrading.model }));
  const defaulted = !body.estimate && reserved.obligations !== undefined;
  const estimate = body.estimate ?? estimateAsGiven(reserved);
  const degradable = body.degradable ?? reserved.degradable ?? false;
  const bounded =
    askedBound({ ...body, estimate: body.estimate ?? inputOf(estimate) }) ??
    (body.estimate ? undefined : reserved.asked);
  const metering = bounded && { asked: bounded, degradable, freed: (existing && holdOf(existing)) ?? NOTHING };
  const quoted = quote(draft, { named, estimate, requires: reserved.requires, dispatches: true, defaulted, metering });
  if ('code' in quoted) return quoted;

  const timeMs = existing?.admittedAtMs ?? nowMs;
  const data: EventData<'AttemptAdmitted'> = {
    attempt_id: body.attempt_id,
    attributes: quoted.attributes,
    admitted_at_ms: timeMs,
    estimate: quoted.estimate,
    bound: heldBound(quoted),
    priced: quoted.priced,
    group: quoted.group,
    degraded_from: degrading?.model && (asked.model ?? ''),
    obligations: quoted.obligations,
    policy_version: control.policyVersionOf(tenantId),
    was: existing && standingOf(existing, quoted.attributes),
    fingerprint,
  };
  draft.emit({ type: 'AttemptAdmitted', data });
  return admit(draft, data, quoted, { timeMs, degradable, envelope: false, settles: false, modelMayFollow: false });
}
