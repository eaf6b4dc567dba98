import { randomUUID } from 'node:crypto';
import { EventEmitter, once, setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { giveUpLeases, type JobTrouble, takeLeases } from '#postgres/readers';
import type { Ledger } from '../ledger.js';

/** Work that one worker runs at a time, under a lease. A paused worker can wake beside its successor, so a job must be safe to run twice. */
export interface BackgroundJob {
  readonly name: string;
  /** It runs only when its reader is behind the log, or it has asked for no pause. */
  readonly followsLog?: boolean;
  /**
   * One round of work, cut short if `stopping` is aborted. Gives the milliseconds to pause for.
   * `quiet` says that its reader had nothing to read at the last look, and that its last round went well.
   */
  run(stopping: AbortSignal, quiet?: boolean): Promise<number>;
}

const HEARTBEAT_MS = 500;
const LEASE_MS = 3000;
const FIRST_RETRY_MS = 100;
const LAST_RETRY_MS = 2000;
/** A round that has run for this long is stuck. */
const STUCK_MS = 60_000;

/**
 * Runs the jobs whose leases this worker can get. Each heartbeat renews all the leases, notes in them what is wrong with
 * the jobs, and finds which readers are behind.
 */
export class BackgroundJobs {
  private readonly holder = randomUUID();
  private readonly stopper = new AbortController();
  private readonly wakeups = new EventEmitter();
  private led = new Set<string>();
  private ledUntilMs = 0;
  private readonly behind = new Set<string>();
  private readonly failing = new Set<string>();
  /** When each round that is under way began. */
  private readonly beganMs = new Map<string, number>();
  private loops: Promise<void>[] = [];

  constructor(
    private readonly ledger: Ledger,
    private readonly jobs: readonly BackgroundJob[],
    private readonly stuckMs = STUCK_MS,
  ) {
    setMaxListeners(0, this.wakeups, this.stopper.signal);
  }

  async start(): Promise<void> {
    this.ledger.signals.on('committed', this.onCommit);
    // Health shows this worker from the moment that it has started. If this fails, the loop tries again and logs why.
    await this.heartbeat().catch(() => undefined);
    this.loops = [this.repeat('leases', () => this.heartbeat()), ...this.jobs.map((job) => this.lead(job))];
  }

  /** Lets the rounds under way finish, then frees the leases for another worker. */
  async stop(): Promise<void> {
    this.ledger.signals.off('committed', this.onCommit);
    this.stopper.abort();
    this.wakeups.emit('wake');
    await Promise.all(this.loops);
    // They run out by themselves if Postgres is away.
    await giveUpLeases(this.ledger.database, this.holder).catch(() => undefined);
  }

  private readonly onCommit = (): void => {
    const before = this.behind.size;
    for (const name of this.led) this.behind.add(name);
    if (this.behind.size > before) this.wakeups.emit('wake');
  };

  private async heartbeat(): Promise<number> {
    const sentMs = performance.now();
    const names = this.jobs.map(({ name }) => name);
    const jobs = names.map((name) => ({ name, trouble: this.troubleOf(name) }));
    const leases = await takeLeases(this.ledger.database, this.holder, jobs, LEASE_MS);
    this.led = new Set(leases.map(({ name }) => name));
    this.ledUntilMs = sentMs + LEASE_MS;
    for (const { name, position, head } of leases) if (position < head) this.behind.add(name);
    for (const name of names) if (!this.led.has(name)) this.failing.delete(name);
    this.wakeups.emit('wake');
    return HEARTBEAT_MS;
  }

  private troubleOf(name: string): JobTrouble | null {
    if (this.failing.has(name)) return 'failing';
    return performance.now() - (this.beganMs.get(name) ?? Infinity) > this.stuckMs ? 'stuck' : null;
  }

  private lead(job: BackgroundJob): Promise<void> {
    const { name, followsLog } = job;
    const { signal } = this.stopper;
    let runAgain = true;
    const isDue = (): boolean =>
      this.led.has(name) && performance.now() < this.ledUntilMs && (!followsLog || runAgain || this.behind.has(name));
    return this.repeat(name, async () => {
      while (!signal.aborted && !isDue()) await once(this.wakeups, 'wake');
      if (signal.aborted) return 0;
      const quiet = !this.behind.delete(name) && !runAgain;
      runAgain = true;
      this.beganMs.set(name, performance.now());
      const pauseMs = await job.run(signal, quiet).finally(() => this.beganMs.delete(name));
      runAgain = pauseMs === 0;
      return pauseMs;
    });
  }

  private async repeat(name: string, round: () => Promise<number>): Promise<void> {
    const { signal } = this.stopper;
    let retryMs = FIRST_RETRY_MS;
    while (!signal.aborted) {
      let pauseMs = retryMs;
      try {
        pauseMs = await round();
        retryMs = FIRST_RETRY_MS;
        this.failing.delete(name);
      } catch (error) {
        if (!this.failing.has(name) && !signal.aborted)
          this.ledger.logger.warn(
            { job: name, cause: (error as Error).message },
            'a background job failed and will be retried',
          );
        this.failing.add(name);
        retryMs = Math.min(retryMs * 2, LAST_RETRY_MS);
      }
      await sleep(pauseMs, undefined, { signal }).catch(() => undefined);
    }
  }
}
