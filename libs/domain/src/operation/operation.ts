import type { Attributes } from '#contracts/attributes';
import type { Outcome } from '#contracts/commands';
import type { EventData, NewEvent, StoredEvent } from '#contracts/events';
import type { Usage } from '#contracts/usage';
import { combine, max, NOTHING, total } from '../amounts.js';
import { jsonSize } from '../json-size.js';
import { FIRST_ATTEMPT } from '../spend/spend-lines.js';

export type Admitted = EventData<'Reserved'> | EventData<'AttemptAdmitted'>;

export interface Attempt {
  readonly id: string;
  readonly attributes: Attributes;
  readonly admittedAtMs: number;
  /** When it was last admitted: later than `admittedAtMs` for a first attempt that named its model afterwards. */
  readonly askedAtMs: number;
  /** Undefined if it was charged without being admitted. */
  readonly admitted: Admitted | undefined;
  /** Its estimate, while it is open. */
  readonly held: Usage | undefined;
  /** What its caller last said that it had used. */
  readonly usedSoFar?: Usage | undefined;
  readonly charge: EventData<'AttemptCharged'> | undefined;
}

/** The state of one stream. Usage, adjustments and alerts have streams of one event, and no `reserved`. */
export interface Stream {
  readonly tenantId: string;
  readonly operationId: string;
  readonly version: number;
  /** About how many characters of JSON its events' data has. */
  readonly size: number;
  /** The position of its last event, or 0 until that is committed. */
  readonly position: number;
  /** The fingerprints of the commands that it has taken, by which a repeat is known. */
  readonly fingerprints: readonly string[];
  readonly reserved: EventData<'Reserved'> | undefined;
  readonly reservedAtMs: number;
  readonly expiresAtMs: number;
  readonly status: 'open' | 'settled' | 'released' | 'expired';
  readonly outcome: Outcome | undefined;
  readonly attempts: readonly Attempt[];
  /** What an envelope's children hold and have used. */
  readonly drawn: Usage;
  /** The part of that which is the bounds of open attempts. */
  readonly bounds: Usage;
}

export interface Operation extends Stream {
  readonly reserved: EventData<'Reserved'>;
}

export const isOperation = (stream: Stream | undefined): stream is Operation => stream?.reserved !== undefined;

function withAttempt(attempts: readonly Attempt[], attempt: Attempt): readonly Attempt[] {
  const index = attempts.findIndex(({ id }) => id === attempt.id);
  return index < 0 ? [...attempts, attempt] : attempts.with(index, attempt);
}

function attemptsAfter(attempts: readonly Attempt[], { type, data, timeMs }: NewEvent): readonly Attempt[] {
  switch (type) {
    case 'Reserved':
    case 'AttemptAdmitted': {
      if (type === 'Reserved' && data.envelope) return attempts;
      const [id, admittedAtMs] = type === 'Reserved' ? [FIRST_ATTEMPT, timeMs] : [data.attempt_id, data.admitted_at_ms];
      return withAttempt(attempts, {
        id,
        attributes: data.attributes,
        admittedAtMs,
        askedAtMs: timeMs,
        admitted: data,
        held: data.estimate,
        charge: undefined,
      });
    }
    case 'AttemptCharged': {
      const { attempt_id: id, attributes, admitted_at_ms: admittedAtMs } = data;
      const { admitted, usedSoFar, askedAtMs = timeMs } = attempts.find((attempt) => attempt.id === id) ?? {};
      return withAttempt(attempts, {
        id,
        attributes,
        admittedAtMs,
        askedAtMs,
        admitted,
        held: undefined,
        usedSoFar,
        charge: data,
      });
    }
    case 'Extended':
      return attempts.map((each) => (each.id === data.attempt_id ? { ...each, usedSoFar: data.used_so_far } : each));
    case 'Released':
    case 'Expired':
      return attempts.map((attempt) =>
        data.freed?.some((was) => was.attempt_id === attempt.id)
          ? { ...attempt, held: undefined, charge: undefined }
          : attempt,
      );
    default:
      return attempts;
  }
}

const STATUS_AFTER: Partial<Record<NewEvent['type'], Stream['status']>> = {
  Settled: 'settled',
  Released: 'released',
  Expired: 'expired',
};

/** The state of a stream after one more event. */
export function evolve(stream: Stream | undefined, event: NewEvent | StoredEvent): Stream {
  const { type, data } = event;
  const fingerprints = stream?.fingerprints ?? [];
  return {
    tenantId: event.tenantId,
    operationId: event.operationId,
    version: event.version,
    size: (stream?.size ?? 0) + jsonSize(data),
    position: 'position' in event ? event.position : 0,
    fingerprints: 'fingerprint' in data && data.fingerprint ? [...fingerprints, data.fingerprint] : fingerprints,
    reserved: type === 'Reserved' ? data : stream?.reserved,
    reservedAtMs: stream?.reservedAtMs ?? event.timeMs,
    expiresAtMs: type === 'Reserved' || type === 'Extended' ? data.expires_at_ms : (stream?.expiresAtMs ?? 0),
    status: STATUS_AFTER[type] ?? stream?.status ?? 'open',
    outcome: type === 'Settled' ? data.outcome : stream?.outcome,
    attempts: attemptsAfter(stream?.attempts ?? [], event),
    drawn: type === 'Drawn' ? data.drawn : (stream?.drawn ?? NOTHING),
    bounds: (type === 'Drawn' ? data.bounds : stream?.bounds) ?? NOTHING,
  };
}

export const holdOf = ({ held, admitted }: Attempt): Usage | undefined => held && (admitted?.bound ?? held);

/** What an operation still holds: its open attempts' bounds or estimates, or the part of an open envelope that is not drawn. */
export function heldBy({ reserved, status, attempts, drawn }: Operation): Usage {
  if (!reserved.envelope) return total(attempts.map(holdOf));
  return status === 'open'
    ? combine(reserved.estimate, drawn, (allowance, taken) => max(0n, allowance - taken))
    : NOTHING;
}

export function chargedTo({ attempts }: Operation): Usage {
  return total(attempts.map(({ charge }) => charge?.usage));
}

/** The attributes as the caller gave them: a group stands where its member's model will. */
export function namedAttributes({ attributes, group }: Admitted): Attributes {
  return group === undefined ? attributes : { ...attributes, model: group };
}

/** The estimate as it was given, so that it can be priced for another model. */
export function estimateAsGiven({ estimate, priced }: Admitted): Usage {
  if (!priced) return estimate;
  const { cost: _, ...counts } = estimate;
  return counts;
}
