import { randomUUID } from 'node:crypto';
import { EventEmitter, once, setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { giveUpLeases, takeLeases } from '#postgres/readers';
import type { Ledger } from '../ledger.js';

/** Background work that one worker leads at a time. A paused leader may wake beside its successor: be right even then. */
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

const BEAT_MS = 500;
const LEASE_MS = 3000;
const FIRST_RETRY_MS = 100;
const LAST_RETRY_MS = 2000;

/** Runs the duties whose leases this worker can get. One statement a beat renews them all and tells which have work. */
export class BackgroundJobs {
  private readonly holder = randomUUID();
  private readonly stopper = new AbortController();
  private readonly news = new EventEmitter();
  private led = new Set<string>();
  private ledUntilMs = 0;
  private readonly behind = new Set<string>();
  private readonly failing = new Set<string>();
  private loops: Promise<void>[] = [];

  constructor(
    private readonly ledger: Ledger,
    private readonly duties: readonly BackgroundJob[],
  ) {
    setMaxListeners(0, this.news, this.stopper.signal);
  }

  start(): void {
    const { signals, health } = this.ledger;
    signals.on('committed', this.onCommit);
    health.watch(
      'worker',
      () => (this.failing.size > 0 ? `is retrying: ${[...this.failing].join(', ')}` : undefined),
      false,
    );
    this.loops = [this.repeat('leases', () => this.beat()), ...this.duties.map((duty) => this.lead(duty))];
  }

  /** Lets the rounds under way finish, then frees the leases for another worker. */
  async stop(): Promise<void> {
    this.ledger.signals.off('committed', this.onCommit);
    this.stopper.abort();
    this.news.emit('news');
    await Promise.all(this.loops);
    // They run out by themselves if Postgres is away.
    await giveUpLeases(this.ledger.database, this.holder).catch(() => undefined);
  }

  private readonly onCommit = (): void => {
    const before = this.behind.size;
    for (const name of this.led) this.behind.add(name);
    if (this.behind.size > before) this.news.emit('news');
  };

  private async beat(): Promise<number> {
    const sentMs = performance.now();
    const names = this.duties.map(({ name }) => name);
    const leases = await takeLeases(this.ledger.database, this.holder, names, LEASE_MS);
    this.led = new Set(leases.map(({ name }) => name));
    this.ledUntilMs = sentMs + LEASE_MS;
    for (const { name, position, head } of leases) if (position < head) this.behind.add(name);
    for (const name of names) if (!this.led.has(name)) this.failing.delete(name);
    this.news.emit('news');
    return BEAT_MS;
  }

  private lead(duty: BackgroundJob): Promise<void> {
    const { name, followsLog } = duty;
    const { signal } = this.stopper;
    let hurried = true;
    const isDue = (): boolean =>
      this.led.has(name) && performance.now() < this.ledUntilMs && (!followsLog || hurried || this.behind.has(name));
    return this.repeat(name, async () => {
      while (!signal.aborted && !isDue()) await once(this.news, 'news');
      if (signal.aborted) return 0;
      const quiet = !this.behind.delete(name) && !hurried;
      hurried = true;
      const pauseMs = await duty.run(signal, quiet);
      hurried = pauseMs === 0;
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
          this.ledger.logger.warn({ duty: name, cause: (error as Error).message }, 'a duty failed and will be retried');
        this.failing.add(name);
        retryMs = Math.min(retryMs * 2, LAST_RETRY_MS);
      }
      await sleep(pauseMs, undefined, { signal }).catch(() => undefined);
    }
  }
}
