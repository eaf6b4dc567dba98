import type { Counters, RateCorrection } from '#redis/counters';
import type { Log } from '../log.js';

const MAX_DELAY_MS = 20;

/** The rates that got something back, each with how much of it had been taken by requests that did not commit. */
export type Refunds = ReadonlyMap<string, bigint>;

export function refundsIn(publications: readonly RateCorrection[][]): Refunds {
  const refunds = new Map<string, bigint>();
  for (const corrections of publications) {
    for (const { gauge, change, undoes } of corrections)
      if (change < 0n) refunds.set(gauge, (refunds.get(gauge) ?? 0n) - (undoes ? change : 0n));
  }
  return refunds;
}

/** What is on its way to Redis. Under load several batches' news goes in one call, and a busy total is sent once. */
export class Outbox {
  private levels = new Map<string, [counter: string, level: bigint, position: number]>();
  private corrections: RateCorrection[] = [];
  private readonly watches = new Set<RateCorrection[][]>();
  private position = 0;
  /** The control state that the contents belong to, which a new epoch replaces. */
  private control: unknown;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly log: Log,
    private readonly counters: Counters,
  ) {}

  add(position: number, levels: readonly [string, bigint][], corrections: readonly RateCorrection[]): void {
    if (this.control !== this.log.control) this.flush();
    this.control = this.log.control;
    for (const [counter, level] of levels) {
      if ((this.levels.get(counter)?.[2] ?? 0) <= position) this.levels.set(counter, [counter, level, position]);
    }
    for (const correction of corrections) this.corrections.push(correction);
    this.position = Math.max(this.position, position);
    this.timer ??= setTimeout(this.flush, MAX_DELAY_MS);
  }

  /** Collects, until `unwatch`, the corrections that a call to Redis made now would not see, whichever batch they are from. */
  watch(): RateCorrection[][] {
    const unseen = [this.corrections];
    this.watches.add(unseen);
    return unseen;
  }

  unwatch(unseen: RateCorrection[][]): void {
    this.watches.delete(unseen);
  }

  /** It waits for no answer: the node's next call follows on the same connection. */
  readonly flush = (): void => {
    if (!this.timer) return;
    clearTimeout(this.timer);
    const { log, position, levels, corrections } = this;
    [this.timer, this.position, this.levels, this.corrections] = [undefined, 0, new Map(), []];
    for (const unseen of this.watches) unseen.push(this.corrections);
    if (this.control === log.control)
      void this.counters.publish({ nowMs: log.clock(), position, levels: levels.values(), corrections });
  };
}
