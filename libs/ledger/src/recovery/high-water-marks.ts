import { Fault } from '#contracts/problem';
import { readHighWaterMark } from '#kafka/event-records';
import type { Kafka } from '#kafka/kafka';
import type { Ledger } from '../ledger.js';
import type { HighWaterMark } from '#redis/counters';

export interface HighWaterMarks {
  readonly seen: HighWaterMark[];
  /** The stores that did not answer. Nodes ask them again, and distrust the ledger if their marks are higher. */
  readonly unreachable: string[];
}

/** The high-water marks that Redis and Kafka hold for a ledger, which need not be the one in the database. */
export async function readHighWaterMarks(
  { counters }: Ledger,
  ledgerId: string,
  kafka?: Kafka,
): Promise<HighWaterMarks> {
  const answers = await Promise.all([
    counters.highWaterMark(ledgerId),
    kafka ? readHighWaterMark(kafka, ledgerId).catch(() => undefined) : null,
  ]);
  return {
    seen: answers.flatMap((answer) => answer ?? []),
    unreachable: ['Redis', 'Kafka'].filter((_, index) => answers[index] === undefined),
  };
}

/** Marks from before the last attestation do not count: it gave their events up. */
export function highestPosition(seen: readonly HighWaterMark[], attestedEpoch: number): number {
  return Math.max(0, ...seen.filter(({ epoch }) => epoch >= attestedEpoch).map(({ position }) => position));
}

/**
 * A log never gets shorter. So a mark with a later epoch and a lower position shows that positions were used again, and
 * that this log is of an abandoned history. A mark at position 0 says nothing of the log.
 */
export function requireSameHistory(seen: readonly HighWaterMark[], log: HighWaterMark): void {
  const parted = seen.find(({ epoch, position }) => epoch > log.epoch && position > 0 && position < log.position);
  if (!parted) return;
  const detail = `These events reach position ${log.position}, and a later epoch of the ledger was seen at position ${parted.position}, so they are of another history that was given up. Nothing was changed.`;
  throw new Fault('conflict', detail);
}

const EPOCH_ZERO_MS = Date.UTC(2026, 0);

/**
 * An epoch that was never used. A restored database has forgotten the latest ones, and Redis or Kafka may be
 * unreachable, so the epoch is also at least the number of seconds since `EPOCH_ZERO_MS`.
 */
export function unseenEpoch(seen: readonly Pick<HighWaterMark, 'epoch'>[], nowMs: number): number {
  return Math.max(Math.floor((nowMs - EPOCH_ZERO_MS) / 1000), ...seen.map(({ epoch }) => epoch + 1));
}
