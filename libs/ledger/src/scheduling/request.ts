import type { Decision, Reservation } from '#contracts/answers';
import { Fault } from '#contracts/problem';
import type { Command } from '#domain/operation/command';
import type { Plan } from '#domain/operation/decide';
import type { Degrading } from '#domain/operation/draft';
import type { RateCorrection } from '#redis/counters';

/** `replayed` marks the answer to a repeat. A refusal is a decision. */
export type Result =
  | { readonly kind: 'decision'; readonly body: Decision; readonly replayed: boolean }
  | { readonly kind: 'reservation'; readonly body: Reservation; readonly replayed: boolean }
  | { readonly kind: 'recorded'; readonly body: { position: number }; readonly replayed: boolean }
  | { readonly kind: 'fault'; readonly body: Fault; readonly replayed: false };

/** The answer to a job that would have waited, when its caller asked for such jobs back. It has taken nothing. */
export class WouldWait extends Fault {
  constructor(readonly waitMs: number) {
    super('overloaded', 'The request has to wait.');
  }
}

/** A command on its way through the write path, which may take it several batches. */
export class Job {
  readonly arrivedMs = performance.now();
  /** Names the command's stream in maps. */
  readonly key: string;
  /** What the node assumed about its streams has proved wrong. */
  reload = false;
  degrading: Degrading | undefined = undefined;
  /** Times that Redis refused it and Postgres showed that it fits. */
  wrongRefusals = 0;
  /** It has had its one retry for the refunds of settlements, which may have been answered before it arrived. */
  retriedForRefunds = false;
  /** Its batch lost its connection, or failed for a cause that may be its own. */
  failures = 0;
  /** What the rates are owed if the append whose reply was lost turns out to have committed. */
  owed: RateCorrection[] | undefined = undefined;
  /** Batches that it has been through since it last waited. */
  rounds = 0;
  /** The operation, or root envelope, that it has to itself on this node. */
  claim: string | undefined = undefined;
  /** What it last came to, for observers. */
  plan: Plan | undefined = undefined;
  waited = false;
  /** It has used up its wait. */
  impatient = false;

  constructor(
    readonly command: Command,
    readonly resolve: (result: Result) => void,
    /** Whether the caller has stopped listening. */
    readonly gone: (() => boolean) | undefined,
    /** It shares a request with others, so it is handed back rather than left to wait. */
    readonly handBack = false,
  ) {
    this.key = streamKey(command.tenantId, command.operationId);
  }
}

export const streamKey = (tenantId: string, operationId: string): string => `${tenantId}\x1e${operationId}`;
