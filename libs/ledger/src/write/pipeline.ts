import type { EventEmitter } from 'node:events';
import { PLATFORM } from '#contracts/events';
import { isAdmission } from '#domain/operation/command';
import type { Control } from '#domain/policy/control';
import type { Database, Queryable } from '#postgres/database';
import type { Log } from '../log.js';
import type { RedisSync } from '../redis-sync/redis-sync.js';
import type { Scheduler } from '../scheduling/scheduler.js';
import type { Signals } from '../signals.js';
import { append, type AppendedBatch } from './append.js';
import { decideJob, nodeRefusal } from './decide.js';
import type { Decided, Job } from './job.js';
import { type Loaded, Loader } from './load.js';
import { afterFailure, type Outcome, resolveOutcomes, retry } from './outcome.js';
import { precheck, wantsToWrite } from './precheck.js';
import { owedIfCommitted, refundsFor, updateOf, wrongCopiesOf } from './redis-update.js';

export interface PipelineParts {
  readonly log: Log;
  /** Connections for the write path alone, so that slow reads cannot hold it up. */
  readonly database: Database;
  /** Gives a tenant other connections, in its turns, for what is too long to read there. */
  readonly inTurns: (tenantId: string) => Queryable;
  readonly redis: RedisSync;
  readonly signals: EventEmitter<Signals>;
}

/** One pass of a batch through the write path: load, decide, precheck, append, resolve the outcome. */
export class Pipeline {
  readonly loader: Loader;
  /** The control state that the loader's cache belongs to. A new epoch replaces it. */
  private control: Control | undefined;

  constructor(
    private readonly parts: PipelineParts,
    private readonly scheduler: Scheduler<Job>,
  ) {
    this.loader = new Loader(parts.database, parts.inTurns);
  }

  /** Never rejects. Each job gets an outcome, unless the scheduler takes it to wait. The append waits for its `turn`. */
  async run(lane: string, batch: readonly Job[], turn: Promise<void> | undefined): Promise<Outcome[]> {
    const { log, database, redis } = this.parts;
    const startedMs = performance.now();
    const { jobs, deferred } = this.deferForGrants(batch);
    let unanswered = jobs;
    let prechecked = jobs.flatMap((job) => (job.prechecked ? [{ ...job.prechecked, job }] : []));
    try {
      if (prechecked.length === 0) {
        const { loaded, putOff } = await this.load(jobs);
        for (const [job, reason, size] of putOff) deferred.push({ job, next: retry(job, reason, { size }) });
        unanswered = loaded.map(({ job }) => job);
        const decided = this.takeTurns(this.decide(loaded));
        unanswered = decided.map(({ job }) => job);
        prechecked = await precheck(redis, lane, decided);
      }
      if (prechecked.length === 0) return deferred;
      if (turn) await turn;
      const appended = await append(log, database, prechecked);
      const outcomes = resolveOutcomes(appended.entries);
      this.updateCaches(lane, appended, outcomes);
      return outcomes.concat(deferred);
    } catch (error) {
      void redis.update({ position: 0, corrections: prechecked.flatMap(refundsFor), lane });
      const owed = new Map(prechecked.map((entry) => [entry.job, owedIfCommitted(entry)]));
      const pass = { size: unanswered.length, elapsedMs: performance.now() - startedMs };
      return [...unanswered.map((job) => ({ job, next: afterFailure(job, error, pass, owed.get(job)) })), ...deferred];
    }
  }

  /** A report is put off only once: if the grant cannot be closed, the books must still take the charge. */
  private deferForGrants(batch: readonly Job[]): { jobs: readonly Job[]; deferred: Outcome[] } {
    const { log } = this.parts;
    const owners = log.control.grants.ownersDue(log.clock());
    if (owners.size === 0) return { jobs: batch, deferred: [] };
    const mustWait = ({ request: { command }, retries, prechecked }: Job): boolean =>
      !prechecked &&
      (owners.has(PLATFORM) || owners.has(command.tenantId)) &&
      (isAdmission(command) || !retries.includes('grant_due'));
    const deferred = batch.filter(mustWait).map((job) => ({ job, next: retry(job, 'grant_due') }));
    return { jobs: batch.filter((job) => !mustWait(job)), deferred };
  }

  private async load(jobs: readonly Job[]): ReturnType<Loader['load']> {
    const { log } = this.parts;
    // The clock may only have been corrected, or the machine woken, since the database was last heard.
    if (log.skewed) await log.sync();
    if (this.control !== log.control) this.loader.clear();
    this.control = log.control;
    return this.loader.load(jobs);
  }

  private decide(loaded: readonly Loaded[]): Decided[] {
    const { log, redis } = this.parts;
    const [nowMs, refusal] = [log.clock(), nodeRefusal(log, redis)];
    return loaded.map((each) => decideJob(each, log.control, nowMs, refusal));
  }

  /** Leaves the scheduler the jobs that must wait. Admissions go first, so that they are written on the totals they were held to. */
  private takeTurns(decided: readonly Decided[]): Decided[] {
    const ready = decided.filter(({ job, plan }) => {
      const { operationId } = plan.ancestors.at(-1) ?? plan.command;
      return this.scheduler.takeTurn(job, operationId, wantsToWrite(plan) ? plan.checks : []);
    });
    return [...ready.filter(({ plan }) => plan.admission), ...ready.filter(({ plan }) => !plan.admission)];
  }

  /** Tells Redis, the loader's cache and the observers what the append did. */
  private updateCaches(lane: string, batch: AppendedBatch, outcomes: readonly Outcome[]): void {
    const { log, redis, signals } = this.parts;
    if (batch.status !== 'done') signals.emit('append_refused', batch.status);
    const written = batch.entries.filter(({ entry, retry: reason }) => entry.writes && !reason);
    const plans = written.map(({ entry }) => entry.plan);
    if (plans.length > 0) signals.emit('committed', plans, batch.head);
    // Redis's keys and the cache belong to an epoch, and a new one starts them empty.
    if (batch.entries[0]?.entry.plan.situation.control !== log.control) return;
    for (const { entry, position } of written) {
      const { stream, ancestors } = entry.plan;
      if (stream) this.loader.remember(stream, position);
      for (const ancestor of ancestors) this.loader.remember(ancestor, position);
    }
    void redis.update(updateOf(batch, outcomes, lane));
    const wrong = wrongCopiesOf(batch, outcomes);
    if (wrong.size === 0) return;
    void redis.update({ position: batch.head, totals: wrong, forced: true });
    signals.emit('copies_corrected', wrong.size);
  }
}
