import type { Check } from '#domain/limits/check';
import type { Reading } from '#domain/limits/reading';
import type { Refusal } from '#domain/limits/refusal';
import type { Plan } from '#domain/operation/decide';
import type { Degrading } from '#domain/operation/draft';
import type { Room } from '#domain/operation/room';
import type { StreamVersion } from '#postgres/append';
import type { RateCorrection } from '#redis/counters';
import type { Queued, Request } from '../scheduling/request.js';

/** Every reason for which a command goes through the pipeline again. `Writer.retry` says when. */
export type RetryReason =
  /** Its operation's events did not fit the one page that a batch reads. They are being read in its tenant's turns. */
  | 'loading'
  /** Its operation has proved too large to join this batch. */
  | 'batch_full'
  /** Postgres refused the batch, for another command's sake or because this one did not fit. */
  | 'batch_refused'
  /** Its operation has an event that this node did not know of: a repeat, or a race. */
  | 'stale'
  /** The policy, a key, a grant, a halt or the ledger's epoch has changed since it was decided, or too long has passed. */
  | 'outdated'
  /** A grant that bears on it has run out, and must first be closed in the log. */
  | 'grant_due'
  /** Redis or the guard refused it, but the totals now have room. */
  | 'fits_now'
  /** A rate has no room, but would have if requests that are still in flight do not commit. */
  | 'rate_pending'
  /** It gives back more capacity than its tenant holds, and now knows how much that is. */
  | 'not_held'
  /** Its bound was refused, and it now knows the room from which to work out another. */
  | 'resized'
  /** It was refused, and has a cheaper model to try. */
  | 'degraded'
  /** The connection to Postgres was lost, perhaps after the commit. Loading the operation again tells. */
  | 'commit_unknown'
  /** The batch threw an error that may be one command's fault. */
  | 'batch_failed';

/** A request, and what its earlier passes through the pipeline have found. */
export interface Job extends Queued {
  /** Why it has gone round again so far, oldest first. */
  readonly retries: readonly RetryReason[];
  readonly degrading: Degrading | undefined;
  /** After `not_held`. */
  readonly holdings: ReadonlyMap<string, bigint> | undefined;
  /** After `resized`. */
  readonly room: Room | undefined;
  /** After `commit_unknown`: what the rates are owed if the commit did happen. */
  readonly owed: readonly RateCorrection[] | undefined;
  /** After `batch_refused`: its plan and its rates still stand, so it only has to be appended again. */
  readonly prechecked: Prechecked | undefined;
}

export const newJob = (request: Request): Job => ({
  request,
  size: request.size,
  retries: [],
  degrading: undefined,
  holdings: undefined,
  room: undefined,
  owed: undefined,
  prechecked: undefined,
});

export const retryCount = ({ retries }: Job, reason: RetryReason): number =>
  retries.filter((each) => each === reason).length;

/** A job with its plan. */
export interface Decided {
  readonly job: Job;
  readonly plan: Plan;
  /** The versions of the streams, and the position of the control state, that the plan relies on. */
  readonly versions: readonly StreamVersion[];
  readonly controlSeen: number;
}

/** A job that Redis has been asked about. */
export interface Prechecked extends Decided {
  /** Its events are to be appended. Otherwise the append only confirms what its answer relies on. */
  readonly writes: boolean;
  /** A refusal that no counter's level gave: the plan's own, or one for want of a store. */
  readonly refusal: Refusal | undefined;
  /** The readings of its rates, and of the totals that `on_failure` leaves unchecked. */
  readonly readings: readonly Reading[];
  /** The checks whose amounts Redis has taken from rates. They are given back unless the job commits. */
  readonly taken: readonly Check[];
}
