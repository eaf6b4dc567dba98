import type { StoredEvent } from '#contracts/events';
import type { LongJob } from '#postgres/long-job';
import type { Ledger } from '../ledger.js';

/** A way in which a store differs from the log. Other fields say the same as `message`, for programs. */
export interface Finding {
  readonly check: string;
  readonly message: string;
  readonly [detail: string]: unknown;
}

/** Compares one projection or invariant with the log. All verifiers share one scan of the log. */
export interface Verifier {
  /** Called with each page of events in order, and the page's last position. */
  read(events: readonly StoredEvent[], position: number): void | Promise<void>;
  /** Called after the scan. */
  findings(): Iterable<Finding> | AsyncIterable<Finding>;
  /** Repairs the projection during `replay`. Without it, the findings cannot be repaired. */
  rebuild?(drifted: boolean, progress: Progress | undefined): Promise<void>;
}

/** Runs before the scan's last position is chosen, so the scan reaches any position that it reads. */
export type OpenVerifier = (ledger: Ledger, job: LongJob, replaying: boolean) => Verifier | Promise<Verifier>;

export type Progress = (position: number, head: number) => void;
