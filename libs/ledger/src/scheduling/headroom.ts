/** How long headroom is kept after a quiet tenant was delayed. */
const AFTER_DELAY_MS = 30_000;

/** Connections count as queueing once one has been accepted in every pass of the event loop for this long. */
const BACKLOG_MS = 100;

/** No rest is longer, so a flood goes on however much else the node has to do. */
const MAX_REST_MS = 60;

/** While a flood delays others, the flood's work rests so as to leave the event loop idle half of the time. */
export class Headroom {
  private keptUntilMs = 0;
  private seen = performance.eventLoopUtilization();
  private owedMs = 0;
  private connections = 0;
  private acceptingSinceMs: number | undefined;

  get kept(): boolean {
    return performance.now() < this.keptUntilMs;
  }

  keep(forMs = AFTER_DELAY_MS): void {
    this.keptUntilMs = Math.max(this.keptUntilMs, performance.now() + forMs);
  }

  /** Node accepts one connection in a pass, so on a busy node new callers would queue for seconds. */
  noteConnection(): void {
    const count = ++this.connections;
    const acceptingMs = performance.now() - (this.acceptingSinceMs ??= performance.now());
    if (acceptingMs > BACKLOG_MS) this.keep(2 * BACKLOG_MS);
    const afterNextPass = (): void => {
      if (this.connections === count) this.acceptingSinceMs = undefined;
    };
    setImmediate(() => setImmediate(afterNextPass));
  }

  /** How long a flood's next piece of work should wait. */
  restMs(): number {
    if (!this.kept) return 0;
    const { seen } = this;
    const { active, idle } = (this.seen = performance.eventLoopUtilization());
    const owedMs = this.owedMs + (active - seen.active) - (idle - seen.idle);
    return (this.owedMs = Math.min(Math.max(owedMs, 0), MAX_REST_MS));
  }
}
