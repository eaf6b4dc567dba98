import { Fault, REFUSAL_STATUS, type RefusalCode } from '#contracts/problem';
import { type Command, isAdmission } from '#domain/operation/command';
import { refused } from '#domain/operation/decision';
import { Batch } from './pipeline.js';
import { Claims } from '../scheduling/operation-locks.js';
import { FollowUps } from './follow-ups.js';
import { giveWayTo } from './give-way.js';
import { Job, type Result, WouldWait } from '../scheduling/request.js';
import { Outbox } from '../redis-sync/redis-sync.js';
import { Queue } from '../scheduling/fair-queue.js';
import { Streams } from './load.js';
import { WaitingRoom } from '../scheduling/waiting-room.js';
import type { WritePath, WriterParts } from './write-path.js';

/** Of admissions, and again of reports. */
const BATCH_LIMIT = 250;

/** A second batch starts beside the first, so that the node works while Postgres does, once it is this large or nearly as large. */
const SECOND_LANE_FROM = 64;
const NEARLY = 0.9;
export const LANES = 2;

/** A smaller batch is not worth splitting, or running beside another. */
const EVEN_FROM = 16;

/** A job that keeps losing races for this many batches is turned away. */
const MAX_ROUNDS = 200;

/** Runs commands in batches. A batch is whatever has arrived: there is no timer, so a lone request waits for nothing. */
export class Writer implements WritePath {
  readonly queue: Queue;
  readonly streams: Streams;
  readonly claims = new Claims((job) => this.requeue([job]));
  readonly waiting = new WaitingRoom(
    (job) => this.requeue([job]),
    (job, body) => this.answer(job, { kind: 'fault', body, replayed: false }),
  );
  readonly followUps: FollowUps;
  readonly outbox: Outbox;
  private readonly freeLanes = Array.from({ length: LANES }, (_, lane) => String(lane));
  private readonly answers: [Job, Result][] = [];
  private latest: Promise<void> | undefined;
  private scheduled = false;
  private lastSize = 0;
  private epoch = '';
  private drained: (() => void) | undefined;

  constructor(readonly parts: WriterParts) {
    this.queue = new Queue(parts.limits);
    this.streams = new Streams(parts.database);
    this.outbox = new Outbox(parts.log, parts.counters);
    this.followUps = new FollowUps(parts.log, (command) => this.submit(command));
  }

  /** Never rejects: whatever goes wrong is a result. */
  submit(command: Command, gone?: () => boolean, handBack?: boolean): Promise<Result> {
    return new Promise((resolve) => {
      const job = new Job(command, resolve, gone, handBack);
      const accepted = this.queue.hasRoomFor(job);
      this.queue.count(job, 1);
      if (!accepted)
        return this.fail(
          job,
          new Fault('overloaded', 'This node has more work queued than it can do soon. Send the request again.'),
        );
      this.queue.push(job);
      this.schedule();
    });
  }

  answer(job: Job, result: Result): void {
    this.queue.count(job, -1);
    this.claims.release(job);
    if (job.waited) this.waiting.leave(job);
    if (this.answers.push([job, result]) === 1) process.nextTick(this.deliver);
    // A job that is handed back comes again, and is counted then.
    if (!(result.body instanceof WouldWait))
      this.parts.signals.emit('answered', job.command, result, performance.now() - job.arrivedMs, job.plan);
    // A job that has queued is in the old generation, from where even its remains would keep the plan alive.
    job.plan = undefined;
    if (this.queue.open > 0) return;
    // After the answer, which need not wait for it.
    setImmediate(this.outbox.flush);
    this.drained?.();
  }

  /** An admission that fails for want of a store is refused like any other. */
  fail(job: Job, error: unknown): void {
    const { command } = job;
    const { log, logger } = this.parts;
    if (!(error instanceof Fault))
      logger.error({ err: error, command: command.name, traceparent: command.traceparent }, 'a command failed');
    const fault =
      error instanceof Fault
        ? error
        : new Fault('internal_error', "The command failed. The cause is in Earmark's log.");
    if (!isAdmission(command) || !(fault.code in REFUSAL_STATUS))
      return this.answer(job, { kind: 'fault', body: fault, replayed: false });
    const refusal = { code: fault.code as RefusalCode, detail: fault.message, retryAfterMs: 1000 };
    const body = refused(command, refusal, log.control.policyVersionOf(command.tenantId), log.clock());
    this.answer(job, { kind: 'decision', body, replayed: false });
  }

  /** Puts jobs back at the front, in their order. */
  requeue(jobs: readonly Job[]): void {
    for (const job of jobs.toReversed()) {
      if (++job.rounds < MAX_ROUNDS) this.queue.push(job, true);
      else
        this.fail(
          job,
          new Fault(
            'overloaded',
            'Too many other requests are changing the same operation or counter. Send this one again.',
          ),
        );
    }
    if (jobs.length > 0) this.schedule();
  }

  /** Finishes the work that was accepted. */
  async drain(): Promise<void> {
    this.waiting.close();
    if (this.queue.open > 0) await new Promise<void>((resolve) => (this.drained = resolve));
    this.outbox.flush();
  }

  /** Answers go out once the next batch is on its way to Redis, so that the stores work while they are written. */
  private readonly deliver = (): void => {
    for (const [job, result] of this.answers.splice(0)) job.resolve(result);
  };

  private schedule(): void {
    if (this.scheduled || !this.hasWorkForLane()) return;
    this.scheduled = true;
    // Everything that this turn of the event loop reads goes into the same batch.
    setImmediate(() => {
      this.scheduled = false;
      const lane = this.hasWorkForLane() ? this.freeLanes.pop() : undefined;
      if (lane !== undefined) void this.run(lane);
    });
  }

  private hasWorkForLane(): boolean {
    return this.freeLanes.length > 0 && this.queue.size >= this.leastBatch(LANES - this.freeLanes.length);
  }

  private leastBatch(inFlight: number): number {
    return inFlight === 0 ? 1 : Math.min(SECOND_LANE_FROM, Math.max(EVEN_FROM, this.lastSize * NEARLY));
  }

  /**
   * Callers who wait for their answers fall into two groups that take turns, one at the node while the other is at the
   * stores. Left alone, the groups stay as uneven as they began, and the node idles through every large batch.
   */
  private evenShare(): number {
    const { size } = this.queue;
    return size < EVEN_FROM || size > BATCH_LIMIT / 2 ? 1 : Math.min(1, (size + this.lastSize) / 2 / size);
  }

  private async run(lane: string): Promise<void> {
    const { log } = this.parts;
    do {
      if (this.epoch !== `${log.id} ${log.epoch}`) this.streams.clear();
      this.epoch = `${log.id} ${log.epoch}`;
      const jobs = this.queue.take(BATCH_LIMIT, this.evenShare());
      this.lastSize = jobs.length;
      this.schedule();
      await this.runBatch(lane, jobs);
    } while (this.queue.size >= this.leastBatch(LANES - 1 - this.freeLanes.length));
    this.freeLanes.push(lane);
  }

  private async runBatch(lane: string, jobs: readonly Job[]): Promise<void> {
    const batch = new Batch(this, lane, jobs);
    const startedMs = performance.now();
    try {
      const earlier = this.freeLanes.length === 0 ? this.latest : undefined;
      await (this.latest = batch.run(earlier && giveWayTo(earlier)));
    } catch (error) {
      const left = batch.unfinished();
      if (!(error instanceof Fault)) {
        // One bad record must not fail its neighbours: halve the batch until it stands alone.
        if (left.length <= 1) return left.forEach((job) => this.fail(job, error));
        await this.runBatch(lane, left.slice(0, left.length >> 1));
        return this.runBatch(lane, left.slice(left.length >> 1));
      }
      // A commit whose reply was lost may have happened: looking the operations up again tells, if there is time for it.
      const quick = error.code === 'ledger_unavailable' && performance.now() - startedMs < 1000;
      for (const job of left) job.reload = true;
      const again = left.filter((job) => quick && job.failures++ === 0);
      const failed =
        again.length > 0
          ? left.filter((job) => !again.includes(job))
          : [...left, ...this.claims.evict(), ...this.queue.take(Infinity)];
      for (const job of failed) this.fail(job, error);
      this.requeue(again);
    }
  }
}
