import { moveReader, type ReaderPosition, readerPositions } from '#postgres/readers';
import type { Ledger } from '../ledger.js';
import { following, type LogReader } from '../projections/log-reader.js';
import type { Verifier, Finding } from './verifier.js';

/** The position given to a projection's reader when its rows were deleted, so that it starts again. */
const INVALIDATED = -1;

export function readerFindings(check: string, { position, head }: ReaderPosition): Finding[] {
  if (position === INVALIDATED) return [{ check, message: 'Rows were deleted. Nothing is answered from the rest.' }];
  return position > head ? [{ check, message: `Its reader is at ${position}, past the log's end at ${head}.` }] : [];
}

/** Builds a drifted projection again with the worker's own steps, so a worker finishes the job if this is interrupted. */
export function rebuilding(ledger: Ledger, reader: LogReader): NonNullable<Verifier['rebuild']> {
  const job = following(ledger, reader);
  const { signal } = new AbortController();
  return async (drifted, progress) => {
    if (drifted) await moveReader(ledger.database, reader.name, INVALIDATED);
    for (let end; ;) {
      const [{ position, head }] = (await readerPositions(ledger.database, [reader.name])) as [ReaderPosition];
      if (position >= (end ??= head)) return;
      progress?.(Math.max(0, position), end);
      await job.run(signal);
    }
  };
}
