import { setTimeout as sleep } from 'node:timers/promises';
import { highestMark } from '#kafka/event-records';
import type { Kafka } from '#kafka/kafka';
import { EVENTS_TOPIC } from '#kafka/settings';
import type { Ledger } from '../ledger.js';

const WAIT_AT_START_MS = 2000;
/** Writes wait this long for Kafka after a lost connection, and not at all once it is known to be away. */
const WAIT_WHILE_SERVING_MS = 300;
/** No database is restored within this time, so a flurry of lost connections costs one look. */
const FRESH_MS = 1000;
const CHECK_MS = 3000;

/** Tells the log how far the topic of events has seen it reach, which exposes a database restored from a backup. */
export class KafkaMonitor {
  private trouble: string | undefined;
  /** The topic has not been read since the database could have changed. */
  private owed = true;
  private closed = false;
  private lookedAtMs = -Infinity;
  private asking: Promise<void> | undefined;
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly ledger: Ledger,
    readonly kafka: Kafka,
  ) {}

  /** Call it before the first write. If Kafka is away, it is asked again until it answers. */
  async start(): Promise<void> {
    const { log, health } = this.ledger;
    health.watch('kafka', () => this.trouble, false);
    await this.within(WAIT_AT_START_MS);
    log.askKafka = async (): Promise<void> => {
      if (performance.now() - this.lookedAtMs < FRESH_MS) return;
      this.owed = true;
      if (this.trouble === undefined) await this.within(WAIT_WHILE_SERVING_MS);
    };
    this.timer = setInterval(() => void this.within(CHECK_MS).then(() => this.confront()), CHECK_MS).unref();
  }

  /** Throws unless the topic has been heard. The relay must not bury the evidence under new records before that. */
  async heard(): Promise<void> {
    if (this.owed) await this.ask();
    if (this.owed) throw new Error('Kafka is unreachable');
  }

  close(): Promise<void> {
    clearInterval(this.timer);
    this.closed = true;
    return this.kafka.close();
  }

  private async within(waitMs: number): Promise<void> {
    const answered = await Promise.race([this.ask().then(() => true), sleep(waitMs, false, { ref: false })]);
    if (!answered) this.trouble ??= 'is not answering';
  }

  private ask(): Promise<void> {
    return (this.asking ??= this.look().finally(() => (this.asking = undefined)));
  }

  private async look(): Promise<void> {
    const { log, logger } = this.ledger;
    try {
      if (!this.owed) await this.kafka.spans(EVENTS_TOPIC);
      if (this.owed) {
        const { id } = log;
        const mark = await highestMark(this.kafka, id);
        if (id === log.id) log.raiseHighWaterMark(mark);
        this.owed = id !== log.id;
        this.lookedAtMs = performance.now();
      }
      this.trouble = undefined;
    } catch (error) {
      if (this.trouble !== 'is unreachable' && !this.closed)
        logger.warn({ cause: (error as Error).message }, 'Kafka is unreachable; admission goes on without it');
      this.trouble = 'is unreachable';
    }
  }

  /** A late answer is put to the database at once, before new writes can fill the positions that it has lost. */
  private async confront(): Promise<void> {
    if (!this.closed && performance.now() - this.lookedAtMs < CHECK_MS)
      await this.ledger.log.read([]).catch(() => undefined);
  }
}
