import type { FairQueue } from './fair-queue.js';
import type { Queued } from './request.js';

/** Batches in flight at once: the node works on one while Postgres works on the other. */
export const LANES = 2;

/** A batch takes up to this many admissions, and as many reports. */
const BATCH_LIMIT = 250;

/** A second batch starts beside the first once it is this large, or nearly as large as the first. */
const SECOND_LANE_FROM = 64;
const NEARLY = 0.9;

/** A smaller batch is not worth splitting, or running beside another. */
const EVEN_FROM = 16;

/** A store that hangs must not hold the second batch up for as long as the first. */
const MAX_TURN_WAIT_MS = 5;

/** Cuts the queue into batches. A batch is whatever has arrived: there is no timer, so a lone request waits for nothing. */
export class Batcher<Job extends Queued> {
  private readonly idleLanes: ((jobs: Job[]) => void)[] = [];
  private scheduled = false;
  private lastSize = 0;

  constructor(private readonly queue: FairQueue<Job>) {}

  /** A lane calls this when it has finished its last batch. */
  next(): Promise<Job[]> {
    if (this.hasBatchFor(this.idleLanes.length + 1)) return Promise.resolve(this.take());
    return new Promise((resolve) => this.idleLanes.push(resolve));
  }

  /** Call it after adding to the queue. All that this turn of the event loop adds goes into the same batch. */
  notify(): void {
    if (this.scheduled || !this.hasBatchFor(this.idleLanes.length)) return;
    this.scheduled = true;
    setImmediate(() => {
      this.scheduled = false;
      if (this.hasBatchFor(this.idleLanes.length)) this.idleLanes.pop()?.(this.take());
    });
  }

  /**
   * Settles once the batch in the other lane, if there is one, has been answered. An append that was sent any sooner would
   * only wait for the log's lock, or compete for a core with the callers who are making their next requests.
   */
  waitForPreviousBatch(previous: Promise<unknown>): Promise<void> | undefined {
    if (this.idleLanes.length > 0) return undefined;
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, MAX_TURN_WAIT_MS);
      void previous.then(() => {
        clearTimeout(timer);
        setImmediate(resolve);
      });
    });
  }

  private hasBatchFor(freeLanes: number): boolean {
    const besideAnother = Math.min(SECOND_LANE_FROM, Math.max(EVEN_FROM, this.lastSize * NEARLY));
    return freeLanes > 0 && this.queue.size >= (freeLanes === LANES ? 1 : besideAnother);
  }

  /**
   * Callers who wait for their answers fall into two groups that take turns, one at the node while the other is at the
   * stores. Each batch is sized halfway to the last one, or the node would idle through the larger group's every turn.
   */
  private take(): Job[] {
    const { size } = this.queue;
    const share = size < EVEN_FROM || size > BATCH_LIMIT / 2 ? 1 : Math.min(1, (size + this.lastSize) / 2 / size);
    const jobs = this.queue.take(BATCH_LIMIT, share);
    this.lastSize = jobs.length;
    this.notify();
    return jobs;
  }
}
