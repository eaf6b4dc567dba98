import { advanceReader, type ReaderPosition, readerPositions } from '#postgres/readers';
import type { BackgroundJob } from './background-jobs.js';
import type { Ledger } from '../ledger.js';

/** The positions above `after`, up to and including `to`. */
export interface Range {
  readonly after: number;
  readonly to: number;
}

export interface LogReader {
  /** Names its row in `earmark.readers`. */
  readonly name: string;
  /** The most positions in one step. */
  readonly maxStep: number;
  /** Once it has caught up, work gathers for this long from the start of one step to the start of the next. */
  readonly gatherMs: number;
  /** Its step calls `earmark.advance_reader` in the statement that writes, and so takes effect exactly once. */
  readonly advancesItself?: boolean;
  /**
   * Handles a range; if it throws, the range is tried again. Unless it `advancesItself`, a range may be handled twice,
   * also by two workers at once. It may return the position that it reached, if that is short of `to`.
   */
  step(range: Range, stopping: AbortSignal): Promise<number | void>;
}

/** The background job that keeps a reader up with the log. */
export function following({ database }: Ledger, reader: LogReader): BackgroundJob {
  const { name, maxStep, gatherMs } = reader;
  return {
    name,
    followsLog: true,
    async run(stopping) {
      const startedMs = performance.now();
      const [{ position: after, head }] = (await readerPositions(database, [name])) as [ReaderPosition];
      if (after >= head) return gatherMs;
      const to = Math.min(head, after + maxStep);
      const reached = (await reader.step({ after, to }, stopping)) ?? to;
      if (!reader.advancesItself && reached > after) await advanceReader(database, name, after, reached);
      return reached > after && reached < head ? 0 : Math.max(1, startedMs + gatherMs - performance.now());
    },
  };
}
