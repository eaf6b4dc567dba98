import type { Logger } from 'pino';
import { Fault, REFUSAL_STATUS, type RefusalCode } from '#contracts/problem';
import { jsonSize } from '#domain/json-size';
import type { Refusal } from '#domain/limits/refusal';
import { type Admission, type Command, isAdmission, isDryRun } from '#domain/operation/command';
import { refused } from '#domain/operation/decision';
import { expireGrants } from '../control/grants.js';
import { EXPRESS_LANE, LANES } from '../scheduling/batcher.js';
import { faultResult, type Request, type Result } from '../scheduling/request.js';
import type { Scheduler } from '../scheduling/scheduler.js';
import type { Appended } from './append.js';
import { FollowUps } from './follow-ups.js';
import { type Job, newJob, retryCount, type RetryReason } from './job.js';
import type { Outcome } from './outcome.js';
import { Pipeline, type PipelineParts } from './pipeline.js';

/** The pause before a `rate_pending` retry grows by a millisecond each time, up to this. */
const MAX_PAUSE_MS = 25;

/** The way into the write path. It feeds batches to the pipeline, and answers or retries what comes out. */
export class Writer {
  private readonly pipeline: Pipeline;
  private readonly followUps: FollowUps;
  private latestBatch: Promise<unknown> = Promise.resolve();
  private expiring: Promise<void> | undefined;

  constructor(
    private readonly parts: PipelineParts,
    readonly scheduler: Scheduler<Job>,
    private readonly logger: Logger,
  ) {
    this.pipeline = new Pipeline(parts, this.scheduler);
    this.followUps = new FollowUps(parts.log, (command) => this.submit(command));
    for (let lane = 0; lane < LANES; lane++) void this.runLane(lane);
  }

  /** The result comes only after any events are committed. It never rejects: whatever goes wrong is a result. */
  submit(command: Command, gone?: () => boolean, handBack = false): Promise<Result> {
    return new Promise((resolve) => {
      const size = jsonSize(command.body);
      const request = { command, size, arrivedMs: performance.now(), resolve, gone, handBack, lock: undefined };
      if (this.scheduler.accept(newJob(request))) return;
      const detail = 'This node has more work queued than it can do soon. Send the request again.';
      this.fail(request, new Fault('overloaded', detail));
    });
  }

  /** The one retry loop. A batch that must be retried by itself goes ahead of the queue. */
  private async runLane(lane: number): Promise<never> {
    const { batches } = this.scheduler;
    const ownBatches: Job[][] = [];
    for (;;) {
      const own = ownBatches.shift();
      const jobs = own ?? (await batches.next(lane));
      const turn = own || lane === EXPRESS_LANE ? undefined : batches.waitForPreviousBatch(this.latestBatch);
      const pass = this.pipeline.run(String(lane), jobs, turn).then(this.dispatch);
      if (lane !== EXPRESS_LANE) this.latestBatch = pass;
      for (const [reason, again] of await pass) ownBatches.unshift(...this.retry(reason, again));
    }
  }

  /** Answers what can be answered, and gives the rest by the reason to retry them. */
  private readonly dispatch = (outcomes: readonly Outcome[]): Map<RetryReason, Job[]> => {
    const retries = new Map<RetryReason, Job[]>();
    for (const outcome of outcomes) {
      const { job, next } = outcome;
      if (next.kind === 'retry' && !retries.get(next.reason)?.push(next.job)) retries.set(next.reason, [next.job]);
      try {
        this.finish(outcome);
      } catch (error) {
        this.fail(job.request, error);
      }
    }
    if (!retries.has('commit_unknown')) this.failQueueOnOutage(outcomes);
    return retries;
  };

  /** Says when jobs go round again. Returns the batches that the lane must run next; the rest go back to the queue. */
  private retry(reason: RetryReason, jobs: Job[]): Job[][] {
    switch (reason) {
      case 'batch_refused':
        // With no newcomers the batch can only shrink, so a stream of repeats cannot keep their neighbours from committing.
        return [jobs];
      case 'batch_failed':
        // Halving leaves the command that is at fault alone in the end.
        return [jobs.slice(0, jobs.length >> 1), jobs.slice(jobs.length >> 1)];
      case 'grant_due':
        void this.retryAfterExpiry(jobs);
        return [];
      case 'loading':
        for (const job of jobs) this.retryOnceLoaded(job);
        return [];
      case 'rate_pending':
        this.retryAfterPause(jobs);
        return [];
      default:
        this.scheduler.requeue(jobs);
        return [];
    }
  }

  private retryOnceLoaded(job: Job): void {
    this.pipeline.loader.loaded(job.request.command.tenantId).then(
      () => this.scheduler.requeue([job]),
      (error: unknown) => this.fail(job.request, error),
    );
  }

  private retryAfterPause(jobs: readonly Job[]): void {
    const pauseOf = (job: Job): number => Math.min(MAX_PAUSE_MS, retryCount(job, 'rate_pending'));
    for (const pauseMs of new Set(jobs.map(pauseOf)))
      setTimeout(() => this.scheduler.requeue(jobs.filter((job) => pauseOf(job) === pauseMs)), pauseMs);
  }

  /** If the grants cannot be closed, only the admissions that they bear on fail. */
  private async retryAfterExpiry(jobs: readonly Job[]): Promise<void> {
    try {
      await (this.expiring ??= expireGrants(this.parts.log).finally(() => (this.expiring = undefined)));
      this.scheduler.requeue(jobs);
    } catch (error) {
      for (const { request } of jobs) if (isAdmission(request.command)) this.fail(request, error);
      this.scheduler.requeue(jobs.filter(({ request }) => !isAdmission(request.command)));
    }
  }

  /** While Postgres is down, each queued batch would wait out its own timeout in turn. */
  private failQueueOnOutage([first]: readonly Outcome[]): void {
    const error = first?.next.kind === 'fail' && first.next.error;
    if (!(error instanceof Fault) || error.code !== 'ledger_unavailable') return;
    for (const { request } of this.scheduler.evict()) this.fail(request, error);
  }

  private finish({ job: { request }, next, appended, alerts }: Outcome): void {
    const alerting = alerts && this.followUps.alert(alerts);
    if (next.kind === 'retry') return;
    if (next.kind === 'fail') return this.fail(request, next.error);
    if (appended?.entry.writes && this.scheduler.isAbandoned(request)) this.followUps.abandon(request.command);
    const result = next.kind === 'answer' ? next.result : this.refuse(request, next.refusal);
    if (!result) return;
    if (!alerting && !(result instanceof Promise)) return this.answer(request, result, appended);
    Promise.all([result, alerting]).then(
      ([settled]) => this.answer(request, settled, appended),
      (error: unknown) => this.fail(request, error),
    );
  }

  /** Undefined if the request waits for room instead. */
  private refuse(request: Request, refusal: Refusal): Result | Promise<Result> | undefined {
    const command = request.command as Admission;
    if (isDryRun(command)) return this.refusalResult(command, refusal);
    if (refusal.step?.action === 'halt')
      return this.followUps.halt(refusal).then((halted) => this.refusalResult(command, halted));
    return this.scheduler.waitForRoom(newJob(request), refusal) ? undefined : this.refusalResult(command, refusal);
  }

  private refusalResult(command: Admission, refusal: Refusal): Result {
    const { control, clock } = this.parts.log;
    const body = refused(command, refusal, control.policyVersionOf(command.tenantId), clock());
    return { kind: 'decision', body, replayed: false };
  }

  /** An admission that fails for want of a store is refused like any other. */
  private fail(request: Request, error: unknown): void {
    const { command } = request;
    if (!(error instanceof Fault)) {
      this.logger.error({ err: error, command: command.name, traceparent: command.traceparent }, 'a command failed');
      return this.fail(request, new Fault('internal_error', "The command failed. The cause is in Earmark's log."));
    }
    if (!isAdmission(command) || !(error.code in REFUSAL_STATUS)) return this.answer(request, faultResult(error));
    const refusal = { code: error.code as RefusalCode, detail: error.message, retryAfterMs: 1000 };
    this.answer(request, this.refusalResult(command, refusal));
  }

  private answer(request: Request, result: Result, appended?: Appended): void {
    this.scheduler.answer(request, result);
    const elapsedMs = performance.now() - request.arrivedMs;
    this.parts.signals.emit('answered', request.command, result, elapsedMs, appended?.entry.plan, appended?.readings);
  }
}
