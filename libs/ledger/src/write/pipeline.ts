import { Fault } from '#contracts/problem';
import { type Admission, isAdmission } from '#domain/operation/command';
import { crossingsOf } from '#domain/limits/crossings';
import { decide } from '#domain/operation/decide';
import { refused } from '#domain/operation/decision';
import type { Refusal } from '#domain/limits/refusal';
import type { Append, Appended } from '#postgres/append';
import { commit, type Committed } from './append.js';
import { Entry } from './entry.js';
import { expireGrants } from '../control/grants.js';
import { type Job, type Result, streamKey } from '../scheduling/request.js';
import { judge } from './outcome.js';
import { type Refunds, refundsIn } from '../redis-sync/redis-sync.js';
import { publish, republish } from '../redis-sync/rate-corrections.js';
import { screen } from './precheck.js';
import type { Loaded } from './load.js';
import type { WritePath } from './write-path.js';

/** One pass through the write path: load, decide, screen in Redis, append in Postgres, publish, answer. */
export class Batch {
  /** The jobs that are still this batch's to answer or pass on. */
  private jobs: readonly Job[];
  private nowMs = 0;

  constructor(
    private readonly writer: WritePath,
    private readonly lane: string,
    jobs: readonly Job[],
  ) {
    this.jobs = jobs;
  }

  /** It is made ready at once, and appended when its `turn` comes. */
  async run(turn: Promise<void> | undefined): Promise<void> {
    const { log, counters } = this.writer.parts;
    // The clock may only have been corrected, or the machine woken, since the database was last heard.
    if (log.skewed) await log.sync();
    if (log.clock() >= log.control.grants.nextExpiryMs) await this.expireGrants();
    const loaded = await this.writer.streams.load(this.jobs);

    this.nowMs = log.clock();
    const controlSeen = log.control.position;
    const [entries, reports]: [Entry[], Entry[]] = [[], []];
    for (const each of loaded) {
      const entry = this.decide(each);
      if (entry) (entry.plan.asking ? entries : reports).push(entry);
    }
    // Admissions come first, so that what they were checked against is what they are written after.
    for (const report of reports) entries.push(report);
    this.jobs = entries.map(({ job }) => job);

    const { outbox } = this.writer;
    const unseen = outbox.watch();
    let committed: Committed | undefined;
    try {
      await screen(counters, this.lane, this.nowMs, entries);
      if (turn) await turn;
      committed = await commit(log, entries, controlSeen, (request) => this.append(request));
    } finally {
      publish(counters, outbox, entries, committed, this.nowMs);
      outbox.unwatch(unseen);
    }
    const refunded = refundsIn(entries.every(({ writes }) => writes) ? [] : unseen);

    this.jobs = [];
    // By then the next batch is on its way to Redis, which works while these answers are made.
    process.nextTick(() => this.finish(entries, committed, refunded));
  }

  /** Without whole totals a grant cannot be settled. That stops admissions, but no charge or ending. */
  private async expireGrants(): Promise<void> {
    try {
      await expireGrants(this.writer.parts.log);
    } catch (error) {
      if (!(error instanceof Fault) || error.code !== 'budget_unverifiable') throw error;
      for (const job of this.jobs) if (isAdmission(job.command)) this.writer.fail(job, error);
      this.jobs = this.jobs.filter(({ command }) => !isAdmission(command));
    }
  }

  private finish(entries: readonly Entry[], committed: Committed | undefined, refunded: Refunds): void {
    const { counters, signals } = this.writer.parts;
    const again = entries.filter((entry) => !committed || !this.conclude(entry, committed, refunded));
    this.writer.requeue(again.map(({ job }) => job));
    if (!committed) return;
    const corrected = republish(counters, entries, committed, this.nowMs);
    if (corrected > 0) signals.emit('copies_corrected', corrected);
    const plans = entries.filter(({ writes }) => writes).map(({ plan }) => plan);
    if (plans.length > 0) signals.emit('committed', plans, committed.head);
  }

  unfinished(): readonly Job[] {
    return this.jobs;
  }

  /** Undefined if the job has been answered, or has gone to wait somewhere. */
  private decide(loaded: Loaded): Entry | undefined {
    const { writer, nowMs } = this;
    const { log } = writer.parts;
    const { job, stream, ancestors } = loaded;
    const { command, degrading } = job;
    const root = ancestors.at(-1);
    if (!writer.claims.claim(root ? streamKey(root.tenantId, root.operationId) : job.key, job)) return undefined;
    job.reload = false;
    try {
      const plan = decide(command, { control: log.control, nowMs, stream, ancestors, degrading });
      job.plan = plan;
      if (!isAdmission(command) || plan.events.length === 0) return new Entry(loaded, plan);
      if (job.waited && job.gone?.()) throw new Fault('overloaded', 'The caller left while its request was waiting.');
      if (log.skewed) {
        const detail = "This node's clock is far from the database's, so it cannot tell which window is open.";
        return new Entry(loaded, { ...plan, events: [], refusal: { code: 'limit_unverifiable', detail } });
      }
      const entry = new Entry(loaded, plan);
      if (!entry.writes || !writer.waiting.queueBehindOthers(job, plan.checks)) return entry;
      writer.claims.release(job);
    } catch (error) {
      writer.fail(job, error);
    }
    return undefined;
  }

  private async append(request: Append): Promise<Appended> {
    const { log, database, signals } = this.writer.parts;
    const appended = await log.append(request, database);
    if (appended.status !== 'done') signals.emit('append_refused', appended.status);
    return appended;
  }

  /** False if the job needs another batch. */
  private conclude(entry: Entry, committed: Committed, refunded: Refunds): boolean {
    const { writer, nowMs } = this;
    const { job, plan } = entry;
    if (entry.writes) {
      writer.streams.keep(plan.draft.stream, job.key);
      for (const ancestor of plan.draft.ancestors)
        writer.streams.keep(ancestor, streamKey(ancestor.tenantId, ancestor.operationId));
    }
    try {
      const verdict = judge(entry, committed, refunded, nowMs);
      const mayAlert = !entry.stale && !entry.dryRun && !plan.refusal && plan.draft.tenant.alertRules.length > 0;
      const alerting = mayAlert
        ? writer.followUps.alert(crossingsOf(plan.checks, !entry.writes && !plan.repeat, nowMs))
        : undefined;
      if (verdict === 'again') return false;
      const result = verdict.kind === 'refusal' ? this.refuse(entry, verdict.command, verdict.refusal) : verdict;
      if (result instanceof Promise || (result && alerting)) {
        Promise.all([result, alerting]).then(
          ([settled]) => writer.answer(job, settled),
          (error: unknown) => writer.fail(job, error),
        );
      } else if (result) writer.answer(job, result);
      if (job.waited && entry.writes && job.gone?.()) this.abandon(job);
    } catch (error) {
      writer.fail(job, error);
    }
    return true;
  }

  /** Undefined if the job waits instead. */
  private refuse(
    { job, plan, dryRun }: Entry,
    command: Admission,
    refusal: Refusal,
  ): Result | Promise<Result> | undefined {
    const { followUps, waiting, claims } = this.writer;
    const policyVersion = plan.draft.situation.control.policyVersionOf(command.tenantId);
    const resultOf = (final: Refusal): Result => ({
      kind: 'decision',
      body: refused(command, final, policyVersion, this.nowMs),
      replayed: false,
    });
    if (dryRun) return resultOf(refusal);
    if (refusal.step?.action === 'halt') return followUps.halt(refusal).then(resultOf);
    if (!waiting.hold(job, refusal)) return resultOf(refusal);
    claims.release(job);
    return undefined;
  }

  /** Nothing stays held for a caller who left just as its wait ended. */
  private abandon({ command }: Job): void {
    const { tenantId, operationId } = command;
    if (command.name === 'reserve')
      void this.writer.submit({ name: 'release', tenantId, operationId, body: { reason: 'The caller left.' } });
    if (command.name !== 'attempt') return;
    void this.writer.submit({
      name: 'charge',
      tenantId,
      operationId,
      body: { attempt_id: command.body.attempt_id, outcome: 'declined' },
    });
  }
}
