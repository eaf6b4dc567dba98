import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Fault } from '#contracts/problem';
import { type Database, type Queryable, type QueryOptions, QUICK_TIMEOUT_MS } from './database.js';
import { Semaphore } from './semaphore.js';

/** Jobs get a lock in the order in which they asked. Traffic never takes one. */
export interface Lock {
  readonly name: string;
  /** Takes only this tenant's part of it. */
  readonly tenantId?: string | undefined;
  readonly waitMs: number;
  /** Who holds it, for the error of a job that has waited in vain. */
  readonly busy: string;
}

/**
 * Nobody else changes which counters the tenant has, or recounts them: two recounts would each add the same correction.
 * With no tenant it covers all of them and the platform.
 */
export const shapesLock = (tenantId?: string): Lock => ({
  name: 'shapes',
  tenantId,
  waitMs: 30_000,
  busy: 'A replay or another policy change is still reading the log.',
});

/** Two concurrent runs would each post the same corrections. */
export const CORRECTIONS_LOCK: Lock = {
  name: 'corrections',
  waitMs: 60_000,
  busy: 'Another reconciliation or repricing is being applied.',
};

/** A job whose node has vanished keeps its lock for this long. */
const LEASE_MS = 10_000;
const RENEW_MS = 2000;
const MAX_POLL_MS = 200;
const JOBS_AT_ONCE = 4;
const PAGE_ROWS = 1000;

export type Pages<Row> = AsyncGenerator<Row[]>;

/** Work that spans many transactions, with no time limit. Its lock and scratch rows are in tables, so it keeps no connection. */
export class LongJob implements Queryable {
  readonly id = randomUUID();
  private writing: Promise<unknown> = Promise.resolve();
  private pagesMade = 0;
  private usedScratch = false;

  constructor(private readonly database: Database) {}

  async query<Row extends object>(text: string, values?: unknown[], options?: QueryOptions): Promise<Row[]> {
    await this.writing;
    return this.database.query<Row>(text, values, { timeoutMs: 0, ...options });
  }

  /** Waits only for the write before this one, so that the caller can work on. If it fails, so does the next statement. */
  async write(text: string, values: unknown[]): Promise<void> {
    await this.writing;
    this.writing = this.query(text, values);
    this.writing.catch(() => undefined);
  }

  /** Copies into the scratch tables, in a transaction in which every statement sees the same moment. */
  copy<Result>(copy: (snapshot: Queryable) => Promise<Result>): Promise<Result> {
    this.usedScratch = true;
    return this.database.snapshot((snapshot) =>
      copy({ query: (text, values) => snapshot.query(text, values, { timeoutMs: 0 }) }),
    );
  }

  /** Runs a query on the scratch tables, in which $1 is the job, and gives its rows as JSON has them. */
  async *pages<Row extends object>(query: string): Pages<Row> {
    await this.writing;
    const first = this.pagesMade;
    this.pagesMade += await this.database.transaction(async (transaction) => {
      // The planner has no statistics on this job's rows, and takes them for few.
      await transaction.query("set local work_mem = '64MB'; set local enable_nestloop = off");
      const made = await transaction.query(
        `insert into earmark.scratch_pages
         select $1, $2 + page, json_agg(found)
         from (select (row_number() over () - 1) / ${PAGE_ROWS} as page, found from (${query}) found) numbered
         group by page returning page`,
        [this.id, first],
      );
      return made.length;
    });
    // If the job is still alive, then so were all the rows that the query read.
    await this.confirm();
    for (let page = first, end = this.pagesMade; page < end; page++) {
      const [{ found }] = (await this.query(
        'select (select found from earmark.scratch_pages where job = $1 and page = $2), earmark.confirm_job($1)',
        [this.id, page],
      )) as [{ found: Row[] }];
      yield found;
    }
  }

  /** Throws if the job has lost its lock. Otherwise it has it for a whole lease more. */
  async confirm(): Promise<void> {
    await this.database.query(
      `with renewed as (update earmark.long_jobs set expires_at = now() + $2 * interval '1 ms' where id = $1 returning id)
       select earmark.confirm_job((table renewed))`,
      [this.id, LEASE_MS],
      { timeoutMs: QUICK_TIMEOUT_MS },
    );
  }

  async run<Result>(lock: Lock | undefined, work: (job: LongJob) => Promise<Result>): Promise<Result> {
    const { database, id } = this;
    await database.query('select earmark.start_job($1, $2, $3, $4)', [id, lock?.name, lock?.tenantId, LEASE_MS]);
    const renewal = setInterval(() => void this.confirm().catch(() => undefined), RENEW_MS).unref();
    try {
      await this.waitFor(lock);
      return await work(this);
    } finally {
      clearInterval(renewal);
      // What this cannot delete, a later job does.
      await this.end().catch(() => undefined);
    }
  }

  private async waitFor(lock: Lock | undefined): Promise<void> {
    const untilMs = performance.now() + (lock?.waitMs ?? 0);
    for (let pollMs = 5; ; pollMs = Math.min(pollMs * 1.5, MAX_POLL_MS)) {
      const [row] = await this.database.query<{ holds: boolean }>('select earmark.holds_lock($1) as holds', [this.id]);
      if (row?.holds) return;
      if (performance.now() > untilMs) throw new Fault('overloaded', `${lock?.busy} Try again when it is done.`);
      await sleep(pollMs);
    }
  }

  private async end(): Promise<void> {
    await this.writing.catch(() => undefined);
    await this.database.query('delete from earmark.long_jobs where id = $1', [this.id], {
      timeoutMs: QUICK_TIMEOUT_MS,
    });
    if (this.usedScratch) await this.database.query('select earmark.clear_scratch()', [], { timeoutMs: 0 });
  }
}

/** Runs a few long jobs at once, since each may read the whole log. */
export class LongJobs {
  private readonly slots = new Semaphore(JOBS_AT_ONCE, 'policy changes, adjustments or recounts');

  constructor(private readonly database: Database) {}

  run<Result>(lock: Lock | undefined, work: (job: LongJob) => Promise<Result>): Promise<Result> {
    return this.slots.run(() => new LongJob(this.database).run(lock, work));
  }
}
