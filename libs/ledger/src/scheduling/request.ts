import type { Decision, Reservation } from '#contracts/answers';
import { Fault } from '#contracts/problem';
import type { Command } from '#domain/operation/command';

/** `replayed` marks the answer to a repeat. A refusal is a decision. */
export type Result =
  | { readonly kind: 'decision'; readonly body: Decision; readonly replayed: boolean }
  | { readonly kind: 'reservation'; readonly body: Reservation; readonly replayed: boolean }
  | { readonly kind: 'recorded'; readonly body: { position: number }; readonly replayed: boolean }
  | { readonly kind: 'fault'; readonly body: Fault; readonly replayed: false };

export const faultResult = (body: Fault): Result => ({ kind: 'fault', body, replayed: false });

/** The answer to a request that would have waited, when its caller asked for such requests back. It has taken nothing. */
export class WouldWait extends Fault {
  constructor(readonly waitMs: number) {
    super('overloaded', 'The request has to wait.');
  }
}

/** A command, and the caller who waits for its result. */
export interface Request {
  readonly command: Command;
  /** About the characters of the command's JSON. */
  readonly size: number;
  readonly arrivedMs: number;
  readonly resolve: (result: Result) => void;
  /** Whether the caller has stopped listening. */
  readonly gone: (() => boolean) | undefined;
  /** It shares an HTTP request with others, so it is handed back rather than left to wait. */
  readonly handBack: boolean;
  /** The operation whose lock it holds. Only `OperationLocks` changes it. */
  lock: string | undefined;
}

/** All that scheduling knows of the write path's jobs. */
export interface Queued {
  readonly request: Request;
  /** The request's size, and its operation's too once that has been found large. */
  readonly size: number;
}

export const streamKey = (tenantId: string, operationId: string): string => `${tenantId}\x1e${operationId}`;
