import { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import { Fault } from '#contracts/problem';
import { type Command, isAdmission } from '#domain/operation/command';
import { FIRST_POLICY } from '#domain/policy/default-policy';
import { Database, type Queryable } from '#postgres/database';
import { LongJobs } from '#postgres/long-job';
import { durabilityGaps, migrate } from '#postgres/migrate';
import type { LedgerState } from '#postgres/read-events';
import { readJobs } from '#postgres/readers';
import { Counters } from '#redis/counters';
import { CommandService } from './commands.js';
import { Health, troubleOfJobs } from './health.js';
import type { Result } from './scheduling/request.js';
import { upgradeEdition } from './control/edition.js';
import { GrantService } from './control/grants.js';
import { HaltService } from './control/halts.js';
import { KeyUses } from './control/key-uses.js';
import { KeyService } from './control/keys.js';
import { Log } from './log.js';
import { PolicyService } from './control/policy-changes.js';
import { QUEUE_LIMITS, type QueueLimits } from './scheduling/fair-queue.js';
import { EventLoop } from './scheduling/event-loop.js';
import { MAX_LOOK_UPS, MAX_QUERIES, READ_LIMITS, type ReadLimits, Reads } from './scheduling/reads.js';
import { RefusalCounts } from './projections/refusal-counts.js';
import { SpendService } from './spend/spend.js';
import type { Signals } from './signals.js';
import { OTHER_REDIS, RedisSync } from './redis-sync/redis-sync.js';
import { LANES } from './scheduling/batcher.js';
import { Scheduler } from './scheduling/scheduler.js';
import { Writer } from './write/writer.js';

export interface LedgerSettings {
  readonly databaseUrl: string;
  readonly redisUrl: string;
  readonly logger: Logger;
  /** Takes the place of the system's clock, which is then not compared with the database's. */
  readonly clock?: (() => number) | undefined;
  readonly queueLimits?: QueueLimits | undefined;
  readonly readLimits?: ReadLimits | undefined;
}

/** The log's connections that callers' look-ups leave free, for key checks, control changes and health. */
const CONTROL_CONNECTIONS = 2;

/** One node's ledger: its stores, its view of the log, and the write path. Apps use it through its services. */
export class Ledger {
  readonly logger: Logger;
  /** For background jobs, finance and maintenance. */
  readonly database: Database;
  readonly longJobs: LongJobs;
  readonly counters: Counters;
  readonly redis: RedisSync;
  readonly log: Log;
  readonly signals = new EventEmitter<Signals>();
  readonly health = new Health();
  readonly loop = new EventLoop();
  readonly reads: Reads;
  readonly writer: Writer;
  readonly refusals: RefusalCounts;
  readonly commands: CommandService;
  readonly keys: KeyService;
  readonly grants: GrantService;
  readonly halts: HaltService;
  readonly spend: SpendService;
  readonly clock: () => number;
  readonly policies: PolicyService;
  private readonly keyUses: KeyUses;
  private readonly closing = new AbortController();
  private readonly pools: Database[] = [];

  private constructor(settings: LedgerSettings) {
    const { databaseUrl, redisUrl, logger, clock, queueLimits = QUEUE_LIMITS, readLimits = READ_LIMITS } = settings;
    const pool = (size?: number): Database => {
      const database = new Database(databaseUrl, logger, size);
      this.pools.push(database);
      return database;
    };
    this.logger = logger;
    this.database = pool();
    this.reads = new Reads(pool(MAX_QUERIES), this.loop, readLimits);
    this.counters = new Counters(redisUrl, logger);
    const quickReads = pool(MAX_LOOK_UPS + CONTROL_CONNECTIONS);
    this.log = new Log(quickReads, this.counters, clock);
    this.clock = this.log.clock;
    this.redis = new RedisSync(this.counters, this.clock);
    const inTurns = (tenantId: string): Queryable => this.reads.inTurns(tenantId, quickReads);
    const parts = { log: this.log, database: pool(LANES), inTurns, redis: this.redis, signals: this.signals };
    this.writer = new Writer(parts, new Scheduler(queueLimits, this.loop.headroom), logger);
    this.commands = new CommandService(this.writer, this.log, this.reads);
    this.keyUses = new KeyUses(this.database, this.clock, logger);
    this.keys = new KeyService(this.log, this.keyUses);
    this.grants = new GrantService(this.log);
    this.halts = new HaltService(this.log);
    this.spend = new SpendService(this.reads, this.log);
    this.longJobs = new LongJobs(this.database);
    this.policies = new PolicyService(this.log, this.database, this.longJobs, this.commands);
    this.refusals = new RefusalCounts(this.database, this.log.clock, logger);
    this.signals.on('answered', (command, { kind, body, replayed }, _elapsedMs, plan) => {
      if (kind === 'decision' && !replayed && isAdmission(command)) this.refusals.observe(command, body, plan);
    });
    this.health.watch('postgres', () => this.log.requireWritable(), true);
    this.health.watch(
      'redis',
      () => (this.redis.isOther ? OTHER_REDIS : this.counters.trouble()),
      () => this.redis.isOther,
    );
    this.health.watch('worker', async () => troubleOfJobs(await readJobs(quickReads)), false);
    this.health.watch('clock', () => (this.log.skewed ? "is far from the database's" : undefined), true);
    this.signals.on('answered', ({ name, tenantId, operationId, traceparent }, { kind, body }) => {
      // A caller's sampled trace is followed into the log; logging every request would cost more than deciding it.
      const level = traceparent?.endsWith('1') ? 'info' : 'debug';
      if (!logger.isLevelEnabled(level)) return;
      const reason = kind === 'fault' ? body.code : kind === 'decision' ? body.reason_code : undefined;
      logger[level](
        { command: name, tenant_id: tenantId, operation_id: operationId, reason_code: reason, traceparent },
        'answered',
      );
    });
  }

  /** Needs Postgres, but not Redis. It migrates the schema and appends nothing. */
  static async open(settings: LedgerSettings): Promise<Ledger> {
    const ledger = new Ledger(settings);
    try {
      await migrate(ledger.database);
      const gaps = await durabilityGaps(ledger.database);
      if (gaps.length > 0)
        settings.logger.warn(`Postgres has ${gaps.join(' and ')} off: a crash can lose acknowledged writes`);
      await Promise.all([ledger.log.sync(), ledger.counters.started]);
      return ledger;
    } catch (error) {
      await ledger.close();
      throw error;
    }
  }

  /** Gives a new ledger its first policy, and makes the admin key known. Nodes may do this together. */
  async bootstrap(adminKey: string | undefined, replacesEarlier = false): Promise<void> {
    try {
      if (this.log.control.policyVersion === 0) {
        await this.policies
          .change({ policy: FIRST_POLICY }, { author: 'earmark', ifVersion: 0 })
          .catch((error: unknown) => {
            if (!(error instanceof Fault) || error.code !== 'version_mismatch') throw error;
          });
      }
      if (adminKey !== undefined && !(await this.keys.startWith(adminKey, replacesEarlier)))
        this.logger.error(
          'the admin key is replaced, revoked, expired or of another role: set EARMARK_ADMIN_KEY to a new one',
        );
      // Detects a restored database now, while Redis and Kafka still hold their high-water marks.
      await this.log.read([]);
      await upgradeEdition(this.policies, this.logger, this.closing.signal);
    } catch (error) {
      // An untrusted ledger still starts, so that it can say what is wrong.
      if (!(error instanceof Fault) || error.code !== 'budget_unverifiable') throw error;
      this.logger.error(error.message);
    }
  }

  get id(): string {
    return this.log.id;
  }

  /** For the libraries' own commands, such as expiries and corrections. */
  submit(command: Command): Promise<Result> {
    return this.commands.submit(command);
  }

  /** The ledger's id and epoch, its last position, and whether its totals are complete. */
  state(): Promise<LedgerState> {
    return this.log.sync();
  }

  /** Finishes accepted work first. */
  async close(): Promise<void> {
    this.closing.abort();
    await this.writer.scheduler.drain();
    await Promise.all([this.refusals.close(), this.keyUses.close()]);
    // Redis answers in order, so this waits for the last publication.
    await this.counters.highWaterMark();
    this.counters.close();
    await Promise.all(this.pools.map((pool) => pool.close()));
  }
}
