import { isDeepStrictEqual } from 'node:util';
import type { EventData } from '#contracts/events';
import { Fault } from '#contracts/problem';
import { chargeAttempt, givesUsage, standingOf } from './charge.js';
import type { CommandOf } from './command.js';
import { fingerprintOf } from './fingerprint.js';
import type { Draft } from './draft.js';
import { type Attempt, estimateAsGiven, heldBy, type Operation } from './operation.js';
import { FIRST_ATTEMPT } from '../spend/spend-lines.js';

/** Nobody has said what it used: it is still held, or expiry charged or freed it. */
const isUncharged = ({ charge }: Attempt): boolean => !charge || charge.lapsed === true;

/** What any ending frees. An expired operation has given back its permit or allowance already. */
function endingOf(operation: Operation, fingerprint?: string, freed: readonly Attempt[] = []): EventData<'Expired'> {
  const { attributes, envelope } = operation.reserved;
  const open = operation.status === 'open';
  return {
    attributes,
    permit: (open && !envelope) || undefined,
    undrawn: open && envelope ? heldBy(operation) : undefined,
    reserved_at_ms: open && envelope ? operation.reservedAtMs : undefined,
    freed:
      freed.length === 0
        ? undefined
        : freed.map((attempt) => ({
            attempt_id: attempt.id,
            admitted_at_ms: attempt.admittedAtMs,
            ...standingOf(attempt, attributes),
          })),
    fingerprint,
  };
}

const ended = ({ status }: Operation): Fault =>
  new Fault('conflict', `The operation is already ${status}, and cannot end in another way.`);

/** Ends a reservation whose estimate is its known usage. */
export function settleAsEstimated(draft: Draft): void {
  const { reserved } = draft.operation;
  const usage = reserved.group === undefined ? estimateAsGiven(reserved) : reserved.estimate;
  chargeAttempt(draft, FIRST_ATTEMPT, { usage: Object.keys(usage).length > 0 ? usage : { cost: '0' } });
  draft.emit({ type: 'Settled', data: { outcome: 'complete', ...endingOf(draft.operation) } });
}

/** The usage that a settlement lacked can follow in a second one, as it can in a charge. */
function settleAgain(draft: Draft, { body }: CommandOf<'settle'>, fingerprint: string): void {
  const { status, outcome, attempts } = draft.operation;
  const newest = attempts.at(-1);
  const fillsIn = status === 'settled' && givesUsage(body) && (body.outcome ?? outcome) === outcome;
  if (!fillsIn || !newest?.charge?.estimated) throw ended(draft.operation);
  chargeAttempt(draft, newest.id, { ...body, outcome }, { fingerprint });
}

export function settle(draft: Draft, command: CommandOf<'settle'>): 'repeat' | 'done' {
  const { body } = command;
  const { status, attempts, fingerprints } = draft.operation;
  const fingerprint = fingerprintOf(command);
  if (fingerprints.includes(fingerprint)) return 'repeat';
  if (status === 'settled' || status === 'released') {
    settleAgain(draft, command, fingerprint);
    return 'done';
  }
  const uncharged = attempts.filter(isUncharged);
  const newest = uncharged.pop();
  if (!newest && givesUsage(body)) throw new Fault('conflict', 'usage: there is no uncharged attempt for it to go to');
  for (const { id } of uncharged) chargeAttempt(draft, id, { outcome: 'interrupted' });
  if (newest) chargeAttempt(draft, newest.id, body);
  draft.emit({
    type: 'Settled',
    data: Object.assign(endingOf(draft.operation, fingerprint), { outcome: body.outcome ?? 'complete' }),
  });
  return 'done';
}

export function release(draft: Draft, command: CommandOf<'release'>): 'repeat' | 'done' {
  const { operation } = draft;
  const fingerprint = fingerprintOf(command);
  if (operation.fingerprints.includes(fingerprint)) return 'repeat';
  if (operation.status === 'settled' || operation.status === 'released') throw ended(operation);
  // An attempt that has told of usage was sent, whatever a release says.
  for (const { id, held, usedSoFar } of operation.attempts)
    if (held && usedSoFar) chargeAttempt(draft, id, { outcome: 'interrupted' });
  const freed = draft.operation.attempts.filter(
    (attempt) => !attempt.usedSoFar && (attempt.held ?? attempt.charge?.lapsed),
  );
  const data = { reason: command.body.reason, ...endingOf(draft.operation, fingerprint, freed) };
  draft.emit({ type: 'Released', data });
  return 'done';
}

/** Silence does not prove that nothing was spent, so open attempts are charged. A tenant can spare those that told of no usage. */
export function expire(draft: Draft): 'done' {
  const { status, expiresAtMs, attempts } = draft.operation;
  if (status !== 'open' || expiresAtMs > draft.situation.nowMs) return 'done';
  for (const { id, held, usedSoFar } of attempts) {
    if (held && (usedSoFar ?? draft.tenant.onExpiry === 'charge'))
      chargeAttempt(draft, id, { outcome: 'interrupted' }, { lapsed: true });
  }
  const open = draft.operation.attempts.filter(({ held }) => held);
  draft.emit({ type: 'Expired', data: endingOf(draft.operation, undefined, open) });
  return 'done';
}

export function extend(draft: Draft, { body }: CommandOf<'extend'>): 'done' {
  const { status, expiresAtMs, reservedAtMs, attempts } = draft.operation;
  if (status !== 'open') throw new Fault('operation_ended', `The operation is ${status}, and cannot be extended.`);
  const wantedMs = Math.min(draft.situation.nowMs + body.ttl_ms, reservedAtMs + draft.tenant.maxAgeMs);
  // A renewal can arrive after its attempt's charge, which then says more than it does.
  const attempt = attempts.findLast(({ id, held }) => held && id === (body.attempt_id ?? id));
  const hasNews = attempt && body.usage && !isDeepStrictEqual(attempt.usedSoFar, body.usage);
  const news = hasNews ? { attempt_id: attempt.id, used_so_far: body.usage } : undefined;
  if (news ?? wantedMs > expiresAtMs)
    draft.emit({ type: 'Extended', data: { expires_at_ms: Math.max(wantedMs, expiresAtMs), ...news } });
  return 'done';
}
