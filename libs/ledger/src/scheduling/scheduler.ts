import { Fault } from '#contracts/problem';
import type { Check } from '#domain/limits/check';
import type { Refusal } from '#domain/limits/refusal';
import { Batcher } from './batcher.js';
import { FairQueue, type QueueLimits } from './fair-queue.js';
import type { Headroom } from './headroom.js';
import { OperationLocks } from './operation-locks.js';
import { faultResult, type Queued, type Request, type Result } from './request.js';
import { WaitingRoom } from './waiting-room.js';

/** A quiet tenant's command that takes longer than this beside a flood makes the node keep headroom. */
const SLOW_MS = 30;

/** Keeps every accepted request that is not in a batch, and says whose turn it is. A job that it takes comes back in a batch. */
export class Scheduler<Job extends Queued> {
  readonly batches: Batcher<Job>;
  private readonly queue: FairQueue<Job>;
  private readonly locks = new OperationLocks<Job>((job) => this.requeue([job]));
  private readonly waiting = new WaitingRoom<Job>(
    (job) => this.resume(job),
    (request, wouldWait) => this.answer(request, faultResult(wouldWait)),
  );
  private readonly answers: [Request, Result][] = [];
  private drained: (() => void) | undefined;

  constructor(
    limits: QueueLimits,
    private readonly headroom: Headroom,
  ) {
    this.queue = new FairQueue(limits);
    this.batches = new Batcher(this.queue, headroom);
  }

  /** How many requests are accepted and not yet answered, and how many of those wait for room under a limit. */
  get load(): { open: number; waiting: number } {
    return { open: this.queue.open, waiting: this.waiting.size };
  }

  /** False if the queue has no room for the job. Either way its request must be answered. */
  accept(job: Job): boolean {
    const hasRoom = this.queue.hasRoomFor(job.request);
    this.queue.count(job.request, 1);
    if (!hasRoom) return false;
    this.queue.push(job);
    this.batches.notify();
    return true;
  }

  /** Puts jobs back at the front, in their order. */
  requeue(jobs: readonly Job[]): void {
    for (const job of jobs.toReversed()) this.queue.push(job, true);
    this.batches.notify();
  }

  /** False if it has taken the job, because another request has the operation's lock or is ahead in a line for one of the checks. */
  takeTurn(job: Job, operationId: string, checks: readonly Check[]): boolean {
    if (!this.locks.acquire(operationId, job)) return false;
    if (!this.waiting.queueBehindOthers(job, checks)) return true;
    this.locks.release(job.request);
    return false;
  }

  /** True if it has taken the refused job, because the caller is willing to wait and waiting can help. */
  waitForRoom(job: Job, refusal: Refusal): boolean {
    if (!this.waiting.hold(job, refusal)) return false;
    this.locks.release(job.request);
    return true;
  }

  /** Whether the request waited for room, and its caller has left since. */
  isAbandoned(request: Request): boolean {
    return this.waiting.has(request) && request.gone?.() === true;
  }

  answer(request: Request, result: Result): void {
    if (this.queue.flooded && this.wasDelayed(request)) this.headroom.keep();
    this.queue.count(request, -1);
    this.locks.release(request);
    this.waiting.leave(request);
    if (this.answers.push([request, result]) === 1) process.nextTick(this.deliver);
    if (this.queue.open === 0) this.drained?.();
  }

  /** Takes out every job that is queued or waits for a lock. */
  evict(): Job[] {
    return [...this.locks.evict(), ...this.queue.takeAll()];
  }

  /** Those who wait for room get a last try, and nobody waits from now on. */
  stopWaiting(): void {
    this.waiting.close();
  }

  /** Settles once every accepted request has been answered. */
  async drain(): Promise<void> {
    this.stopWaiting();
    if (this.queue.open > 0) await new Promise<void>((resolve) => (this.drained = resolve));
  }

  private wasDelayed(request: Request): boolean {
    const isQuiet = !this.queue.isBusy(request.command.tenantId) && !this.waiting.has(request);
    return isQuiet && performance.now() - request.arrivedMs > SLOW_MS;
  }

  private resume(job: Job): void {
    if (!this.isAbandoned(job.request)) return this.requeue([job]);
    this.answer(job.request, faultResult(new Fault('overloaded', 'The caller left while its request was waiting.')));
  }

  /** Answers go out once the next batch is on its way to Redis, so that the stores work while they are written. */
  private readonly deliver = (): void => {
    for (const [request, result] of this.answers.splice(0)) request.resolve(result);
  };
}
