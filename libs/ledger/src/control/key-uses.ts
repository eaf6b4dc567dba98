import type { Logger } from 'pino';
import type { Queryable } from '#postgres/database';
import { readKeyUses, writeKeyUses } from '#postgres/key-uses';

const FLUSH_MS = 1000;
/** A key that is in constant use is written this often. */
const REWRITE_MS = 60_000;

/** Notes in memory when this node last accepted each key, and writes that behind the requests. */
export class KeyUses {
  private readonly latest = new Map<string, number>();
  private readonly written = new Map<string, number>();
  private readonly unwritten = new Set<string>();
  private timer: NodeJS.Timeout | undefined;
  private closed = false;

  constructor(
    private readonly database: Queryable,
    private readonly clock: () => number,
    private readonly logger: Logger,
  ) {}

  note(keyId: string, nowMs: number): void {
    this.latest.set(keyId, nowMs);
    this.unwritten.add(keyId);
    this.flushSoon();
  }

  /** By key id, the last use that any node has written or this one has seen. */
  async read(keyIds: readonly string[]): Promise<Map<string, number>> {
    const uses = await readKeyUses(this.database, keyIds);
    for (const [keyId, usedAtMs] of this.latest) uses.set(keyId, Math.max(usedAtMs, uses.get(keyId) ?? 0));
    return uses;
  }

  async close(): Promise<void> {
    this.closed = true;
    clearTimeout(this.timer);
    await this.flush(Infinity);
  }

  private flushSoon(): void {
    if (this.timer || this.closed) return;
    this.timer = setTimeout(async () => {
      await this.flush(this.clock() - REWRITE_MS);
      this.timer = undefined;
      if (this.unwritten.size > 0) this.flushSoon();
    }, FLUSH_MS).unref();
  }

  /** Writes the keys whose stored use is no later than the time. */
  private async flush(staleMs: number): Promise<void> {
    const stale = [...this.unwritten].filter((keyId) => (this.written.get(keyId) ?? -Infinity) <= staleMs);
    if (stale.length === 0) return;
    const uses = new Map(stale.map((keyId) => [keyId, this.latest.get(keyId) as number]));
    try {
      await writeKeyUses(this.database, uses);
    } catch (error) {
      return this.logger.debug({ err: error }, 'the last uses of keys could not be written');
    }
    for (const [keyId, usedAtMs] of uses) {
      this.written.set(keyId, usedAtMs);
      if (this.latest.get(keyId) === usedAtMs) this.unwritten.delete(keyId);
    }
  }
}
