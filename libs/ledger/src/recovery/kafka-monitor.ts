import { setTimeout as sleep } from 'node:timers/promises';
import { isLoginFailure, TopicProblem } from '#kafka/errors';
import { readHighWaterMark } from '#kafka/event-records';
import type { Kafka } from '#kafka/kafka';
import { EVENTS_TOPIC } from '#kafka/settings';
import { readUsageTopics } from '#postgres/usage-topics';
import type { Ledger } from '../ledger.js';
import { troubleOf } from '../usage/usage-topics.js';

const WAIT_AT_START_MS = 2000;
/** Writes wait this long for Kafka after a lost connection, and not at all once it is known to be unreachable. */
const WAIT_WHILE_SERVING_MS = 300;
/** No database is restored within this time, so a flurry of lost connections costs one check. */
const FRESH_MS = 1000;
const CHECK_MS = 3000;

function problemOf(error: Error): string {
  if (error instanceof TopicProblem) return `the topic ${error.topic} ${error.problem}`;
  return isLoginFailure(error) ? 'the login fails: see the log' : 'is unreachable';
}

/** Reports Kafka's health, and gives the log the topic's high-water mark, which exposes a restored database. */
export class KafkaMonitor {
  private problem: string | undefined;
  /** The database could have been restored since the topic's high-water mark was last read. */
  private markIsStale = true;
  private closed = false;
  private markReadAtMs = -Infinity;
  private checking: Promise<void> | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly ledger: Ledger,
    readonly kafka: Kafka,
  ) {}

  /** Call it before the first write. If Kafka is unreachable, it is asked again until it answers. */
  async start(): Promise<void> {
    const { log, health, database } = this.ledger;
    health.watch('kafka', () => this.problem, false);
    health.watch('usage', async (keyed) => troubleOf(await readUsageTopics(database), keyed), false);
    await this.checkWithin(WAIT_AT_START_MS);
    log.askKafka = async (): Promise<void> => {
      if (performance.now() - this.markReadAtMs < FRESH_MS) return;
      this.markIsStale = true;
      if (this.problem === undefined) await this.checkWithin(WAIT_WHILE_SERVING_MS);
    };
    this.timer = setInterval(
      () => void this.checkWithin(CHECK_MS).then(() => this.compareWithDatabase()),
      CHECK_MS,
    ).unref();
  }

  /** Throws unless the high-water mark has been read. Until then the relay must not bury it under new records. */
  async requireChecked(): Promise<void> {
    if (this.markIsStale) await this.check();
    if (this.markIsStale) throw new Error(`Kafka: ${this.problem}`);
  }

  close(): Promise<void> {
    clearInterval(this.timer);
    this.closed = true;
    return this.kafka.close();
  }

  private async checkWithin(waitMs: number): Promise<void> {
    const answered = await Promise.race([this.check().then(() => true), sleep(waitMs, false, { ref: false })]);
    if (!answered) this.problem ??= 'is not answering';
  }

  private check(): Promise<void> {
    return (this.checking ??= this.queryKafka().finally(() => (this.checking = undefined)));
  }

  private async queryKafka(): Promise<void> {
    const { log, logger } = this.ledger;
    try {
      await this.kafka.creatingIfMissing(
        () => this.kafka.spans(EVENTS_TOPIC),
        (topic) => logger.info({ topic }, 'created a Kafka topic'),
      );
      if (this.markIsStale) {
        const { id } = log;
        const mark = await readHighWaterMark(this.kafka, id);
        if (id === log.id) log.raiseHighWaterMark(mark);
        this.markIsStale = id !== log.id;
        this.markReadAtMs = performance.now();
      }
      this.problem = undefined;
    } catch (error) {
      const problem = problemOf(error as Error);
      if (this.problem !== problem && !this.closed)
        logger.warn({ cause: (error as Error).message }, 'Kafka cannot be used; admission goes on without it');
      this.problem = problem;
    }
  }

  /** Compares a mark that came late with the database at once, before new writes can fill the lost positions. */
  private async compareWithDatabase(): Promise<void> {
    if (!this.closed && performance.now() - this.markReadAtMs < CHECK_MS)
      await this.ledger.log.read([]).catch(() => undefined);
  }
}
