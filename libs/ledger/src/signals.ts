import type { Reading } from '#domain/limits/reading';
import type { Command } from '#domain/operation/command';
import type { Plan } from '#domain/operation/decide';
import type { AppendResult } from '#postgres/append';
import type { Result } from './scheduling/request.js';

/** What the write path tells its observers. Listeners run inside it, so they must be quick and must not throw. */
export interface Signals {
  /** With the command's last plan and the readings of its checks, unless it failed before they were made. */
  answered: [command: Command, result: Result, elapsedMs: number, plan?: Plan, readings?: readonly Reading[]];
  /** The plans whose events one batch has committed, and the log's position after them. */
  committed: [plans: readonly Plan[], position: number];
  /** Redis's copies of totals gave a wrong verdict, and this many were written again. */
  copies_corrected: [count: number];
  append_refused: [status: Exclude<AppendResult['status'], 'done'>];
}
