import { setTimeout as sleep } from 'node:timers/promises';
import type { Consumer, ConsumerConfig, EachBatchPayload } from 'kafkajs';
import { FETCH_BYTES } from './kafka.js';
import { assignerWith } from './kafkajs.js';
import { type IncomingRecord, type Page, readPage, type StoredBatch } from './record-batches.js';

export type { Consumer };

/** One partition's turn: a page of its records, in order. */
export interface Turn {
  readonly records: readonly IncomingRecord[];
  /** Waits, while the other partitions go on. Throws once the consumer is stopping. */
  readonly wait: (ms: number) => Promise<void>;
}

const READ_LIMITS = { batchBytes: 16 << 20, recordBytes: 1 << 20 };
/** Each may have one batch decompressed. */
const PARTITIONS_AT_ONCE = 8;
/** The longest that the next fetch, and the next heartbeat, wait for one turn. */
const TURN_MS = 1000;
const RETRY_TURN_MS = 5000;

/** `beforeSkipping` is awaited before the group passes over records that the topic no longer has. */
export function groupSettings(groupId: string, beforeSkipping: (topic: string) => Promise<unknown>): ConsumerConfig {
  return {
    groupId,
    partitionAssigners: [assignerWith(beforeSkipping)],
    allowAutoTopicCreation: false,
    sessionTimeout: 10_000,
    rebalanceTimeout: 15_000,
    heartbeatInterval: 1000,
    maxWaitTimeInMs: 500,
    maxBytesPerPartition: FETCH_BYTES,
    maxBytes: PARTITIONS_AT_ONCE * FETCH_BYTES,
  };
}

/**
 * Gives each partition a turn in every fetch, and commits its offset once the turn is done. kafkajs fetches again only
 * when every partition has returned, so a turn that waits, is slow or fails goes on with its partition paused.
 */
export class Turns {
  /** By `TOPIC/PARTITION`: those whose last turn failed. */
  readonly failing = new Set<string>();
  /** By `TOPIC/PARTITION`: the turns that are done, and whose offset is still to be committed. */
  private readonly done = new Map<string, { from: number; next: number }>();

  constructor(
    private readonly handle: (turn: Turn) => Promise<unknown>,
    private readonly onFailure: (partition: string, error: unknown) => void,
    private readonly stopping: AbortSignal,
  ) {}

  async start(consumer: Consumer, topics: string[]): Promise<void> {
    consumer.on(consumer.events.GROUP_JOIN, () => {
      this.failing.clear();
      // The topic may have been deleted and made again, with other records at the same offsets.
      this.done.clear();
    });
    await consumer.subscribe({ topics, fromBeginning: true });
    await consumer.run({
      partitionsConsumedConcurrently: PARTITIONS_AT_ONCE,
      eachBatchAutoResolve: false,
      eachBatch: (payload) => this.eachBatch(consumer, payload),
    });
  }

  private async eachBatch(consumer: Consumer, { batch, resolveOffset }: EachBatchPayload): Promise<void> {
    const { topic, partition, messages, fetchedOffset } = batch as typeof batch & { fetchedOffset: string };
    const name = `${topic}/${partition}`;
    const from = Number(fetchedOffset);
    if (this.done.get(name)?.from !== from) {
      const page = await readPage(
        messages as unknown as StoredBatch[],
        { topic, partition, offset: from },
        READ_LIMITS,
      );
      await this.runPaused(consumer, { topic, partition, offset: from }, page);
    }
    const done = this.done.get(name);
    this.done.delete(name);
    if (done?.from === from) resolveOffset(String(done.next - 1));
  }

  /** Resolves when the turn is over, or should no longer be waited for. */
  private runPaused(
    consumer: Consumer,
    { topic, partition, offset: from }: Pick<IncomingRecord, 'topic' | 'partition' | 'offset'>,
    { records, next }: Page,
  ): Promise<void> {
    const name = `${topic}/${partition}`;
    const partitions = [{ topic, partitions: [partition] }];
    return new Promise((letOthersOn) => {
      const timer = setTimeout(letOthersOn, TURN_MS);
      const wait = (ms: number): Promise<void> => {
        letOthersOn();
        return sleep(ms, undefined, { signal: this.stopping });
      };
      const run = async (): Promise<void> => {
        try {
          await this.handle({ records, wait });
          this.done.set(name, { from, next });
          this.failing.delete(name);
        } catch (error) {
          this.stopping.throwIfAborted();
          if (!this.failing.has(name)) this.onFailure(name, error);
          this.failing.add(name);
          await wait(RETRY_TURN_MS);
        }
        consumer.resume(partitions);
      };
      consumer.pause(partitions);
      // It rejects only once the consumer is stopping.
      void run()
        .catch(() => undefined)
        .finally(() => (clearTimeout(timer), letOthersOn()));
    });
  }
}
