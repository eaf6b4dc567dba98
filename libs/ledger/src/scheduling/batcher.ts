import { setTimeout as sleep } from 'node:timers/promises';
import type { FairQueue } from './fair-queue.js';
import type { Headroom } from './headroom.js';
import type { Queued } from './request.js';

/** Batches in flight at once: the node works on one while Postgres works on the other. */
const MAIN_LANES = 2;

/** While a tenant floods the node or headroom is kept, the other tenants' small commands have this lane to themselves. */
export const EXPRESS_LANE = MAIN_LANES;
export const LANES = MAIN_LANES + 1;

/** A batch takes up to this many admissions, and as many reports. */
const BATCH_LIMIT = 250;

/** While headroom is kept, one main lane runs, and its batches are soon done with the event loop and the log's lock. */
const SMALL_BATCH_LIMIT = 48;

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
  private idleExpress: ((jobs: Job[]) => void) | undefined;
  private scheduled = false;
  private lastSize = 0;

  constructor(
    private readonly queue: FairQueue<Job>,
    private readonly headroom: Headroom,
  ) {}

  /** A lane calls this when it has finished its last batch. */
  next(lane: number): Promise<Job[]> {
    const restMs = lane === EXPRESS_LANE ? 0 : this.headroom.restMs();
    return restMs < 1 ? this.nextBatch(lane) : sleep(restMs).then(() => this.nextBatch(lane));
  }

  private nextBatch(lane: number): Promise<Job[]> {
    return new Promise((resolve) => {
      if (lane === EXPRESS_LANE) this.idleExpress = resolve;
      this.startExpress();
      if (lane === EXPRESS_LANE) return;
      if (this.hasBatchFor(this.idleLanes.length + 1)) resolve(this.take());
      else this.idleLanes.push(resolve);
    });
  }

  /** Call it after adding to the queue. All that this turn of the event loop adds goes into the same batch. */
  notify(): void {
    if (this.scheduled || !(this.hasBatchFor(this.idleLanes.length) || this.mayStartExpress)) return;
    this.scheduled = true;
    setImmediate(() => {
      this.scheduled = false;
      this.startExpress();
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

  private get mayStartExpress(): boolean {
    return this.idleExpress !== undefined && this.queue.size > 0 && (this.queue.flooded || this.headroom.kept);
  }

  private startExpress(): void {
    const jobs = this.mayStartExpress ? this.queue.takeExpress(BATCH_LIMIT) : [];
    if (jobs.length === 0) return;
    this.idleExpress?.(jobs);
    this.idleExpress = undefined;
  }

  private hasBatchFor(freeLanes: number): boolean {
    if (freeLanes < MAIN_LANES && this.headroom.kept) return false;
    const besideAnother = Math.min(SECOND_LANE_FROM, Math.max(EVEN_FROM, this.lastSize * NEARLY));
    return freeLanes > 0 && this.queue.size >= (freeLanes === MAIN_LANES ? 1 : besideAnother);
  }

  /**
   * Callers who wait for their answers fall into two groups that take turns, one at the node while the other is at the
   * stores. Each batch is sized halfway to the last one, or the node would idle through the larger group's every turn.
   */
  private take(): Job[] {
    const { size } = this.queue;
    const share = size < EVEN_FROM || size > BATCH_LIMIT / 2 ? 1 : Math.min(1, (size + this.lastSize) / 2 / size);
    const jobs = this.queue.take(this.headroom.kept ? SMALL_BATCH_LIMIT : BATCH_LIMIT, share);
    this.lastSize = jobs.length;
    this.notify();
    return jobs;
  }
}
