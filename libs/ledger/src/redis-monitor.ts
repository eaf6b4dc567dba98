import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { compareRedis } from '#postgres/redis-users';
import type { Ledger } from './ledger.js';
import { OTHER_REDIS } from './redis-sync/redis-sync.js';

const CHECK_MS = 1000;
const CHECK_AT_START_MS = 100;
/** Longer than a dead node is taken to be running. */
const WAIT_AT_START_MS = 5000;

/**
 * Keeps all the nodes of a ledger on one Redis: that of the node that has run longest. Each node tells Postgres the identity
 * that it finds in its Redis. Identities also differ just after a flush, but one that was replaced never comes back. So a
 * node is on another Redis if it finds the same identity before and after the oldest node finds a different one.
 */
export class RedisMonitor {
  private readonly node = randomUUID();
  private readonly closing = new AbortController();
  private watching: Promise<void> | undefined;
  /** By the database's clock, as is `sinceMs`. */
  private comparedMs = 0;
  private found = { identity: '', sinceMs: 0 };

  constructor(private readonly ledger: Ledger) {}

  /** Throws if running nodes use another Redis. If a store is unreachable, that is found out once it is back. */
  async start(): Promise<void> {
    const untilMs = performance.now() + WAIT_AT_START_MS;
    while ((await this.compare().catch(() => undefined)) === 'unsure' && performance.now() < untilMs)
      await sleep(CHECK_AT_START_MS);
    if (this.ledger.redis.isOther) throw new Error(OTHER_REDIS);
    this.watching = this.watch();
  }

  async close(): Promise<void> {
    this.closing.abort();
    await this.watching;
    // The row runs out by itself if Postgres is away.
    await compareRedis(this.ledger.database, this.node, null, 0).catch(() => undefined);
  }

  private async watch(): Promise<void> {
    const { redis, logger } = this.ledger;
    while (await sleep(CHECK_MS, true, { signal: this.closing.signal }).catch(() => false)) {
      const was = redis.isOther;
      await this.compare().catch(() => undefined);
      if (redis.isOther && !was) logger.error(OTHER_REDIS);
    }
  }

  /** Sets `isOther` once it is known. */
  private async compare(): Promise<'unsure' | undefined> {
    const { counters, database, redis } = this.ledger;
    const identity = await counters.identity();
    if (identity === undefined) return undefined;
    const oldest = await compareRedis(database, this.node, redis.isOther ? null : identity, this.comparedMs);
    this.comparedMs = oldest.nowMs;
    if (identity !== this.found.identity) this.found = { identity, sinceMs: oldest.nowMs };
    if ((oldest.identity ?? identity) === identity) redis.isOther = false;
    else if ((oldest.readAfterMs ?? 0) > this.found.sinceMs && (await counters.identity()) === identity)
      redis.isOther = true;
    else return 'unsure';
    return undefined;
  }
}
