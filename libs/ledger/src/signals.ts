import type { Command } from '#domain/operation/command';
import type { Plan } from '#domain/operation/decide';
import type { Appended } from '#postgres/append';
import type { Result } from './scheduling/request.js';

/** What the write path tells its observers. Listeners run inside it, so they must be quick and must not throw. */
export interface Signals {
  /** With the plan that the command last came to, unless it was turned away before any. */
  answered: [command: Command, result: Result, elapsedMs: number, plan: Plan | undefined];
  /** The plans whose events one batch has committed, and the log's position after them. */
  committed: [plans: readonly Plan[], position: number];
  /** Redis's copies of totals gave a wrong verdict, and this many were written again. */
  copies_corrected: [count: number];
  append_refused: [status: Exclude<Appended['status'], 'done'>];
  /** Copies in Redis that differed from their totals, and that the worker has overwritten. */
  copies_healed: [count: number];
}
