import { Fault } from '#contracts/problem';
import { highestMark } from '#kafka/event-records';
import type { Kafka } from '#kafka/kafka';
import type { Ledger } from '../ledger.js';
import type { HighWaterMark } from '#redis/counters';

export interface HighWaterMarks {
  readonly seen: HighWaterMark[];
  /** The stores that did not answer. Nodes ask them again, and distrust the ledger if they have seen more. */
  readonly unheard: string[];
}

/** How far Redis and Kafka have seen a ledger reach. It need not be the one that the database has now. */
export async function readHighWaterMarks(
  { counters }: Ledger,
  ledgerId: string,
  kafka?: Kafka,
): Promise<HighWaterMarks> {
  const answers = await Promise.all([
    counters.highWaterMark(ledgerId),
    kafka ? highestMark(kafka, ledgerId).catch(() => undefined) : null,
  ]);
  return {
    seen: answers.flatMap((answer) => answer ?? []),
    unheard: ['Redis', 'Kafka'].filter((_, index) => answers[index] === undefined),
  };
}

/** What was seen before the last attestation has been given up. */
export function highestPosition(seen: readonly HighWaterMark[], attestedEpoch: number): number {
  return Math.max(0, ...seen.filter(({ epoch }) => epoch >= attestedEpoch).map(({ position }) => position));
}

/**
 * A log never gets shorter, so a later epoch at a lower position has used positions again, and this log lacks all that
 * was written there. Position 0 says nothing of the log.
 */
export function requireSameHistory(seen: readonly HighWaterMark[], log: HighWaterMark): void {
  const parted = seen.find(({ epoch, position }) => epoch > log.epoch && position > 0 && position < log.position);
  if (!parted) return;
  const detail = `These events reach position ${log.position}, and a later epoch of the ledger was seen at position ${parted.position}, so they are of another history that was given up. Nothing was changed.`;
  throw new Fault('conflict', detail);
}

const EPOCH_ZERO_MS = Date.UTC(2026, 0);

/**
 * An epoch that nobody has seen. The database has forgotten the latest ones and a witness may be away, so it is also no
 * lower than a count of seconds.
 */
export function unseenEpoch(seen: readonly Pick<HighWaterMark, 'epoch'>[], nowMs: number): number {
  return Math.max(Math.floor((nowMs - EPOCH_ZERO_MS) / 1000), ...seen.map(({ epoch }) => epoch + 1));
}
