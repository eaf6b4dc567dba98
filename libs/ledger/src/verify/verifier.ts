import type { StoredEvent } from '#contracts/events';
import type { WriteBehind } from '#postgres/write-behind';
import type { Ledger } from '../ledger.js';

/** A way in which a store differs from the log. Other fields say the same as `message`, for programs. */
export interface Finding {
  readonly check: string;
  readonly message: string;
  readonly [detail: string]: unknown;
}

/** One thing that `verify` compares with the log. All audits share one pass over it. */
export interface Verifier {
  /** Is given every event in order, a page at a time, with the position that the page reaches. */
  read(events: readonly StoredEvent[], position: number): void | Promise<void>;
  /** Asked once the pass is over. */
  findings(): Iterable<Finding> | AsyncIterable<Finding>;
  /** How `replay` makes it right. Without this its findings stay. */
  rebuild?(drifted: boolean, progress: Progress | undefined): Promise<void>;
}

/** Runs before the end of the pass is fixed, so any position that it reads is within the pass. */
export type OpenVerifier = (ledger: Ledger, session: WriteBehind, replaying: boolean) => Verifier | Promise<Verifier>;

export type Progress = (position: number, head: number) => void;
