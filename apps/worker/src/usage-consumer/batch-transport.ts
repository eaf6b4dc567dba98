import { setTimeout as sleep } from 'node:timers/promises';
import { isDeepStrictEqual } from 'node:util';
import { ServerKafka } from '@nestjs/microservices';
import type { Logger } from 'pino';
import { isObservable, lastValueFrom } from 'rxjs';
import { Fault } from '#contracts/problem';
import type { Connections } from '#kafka/connections';
import { isRefusal, rootCause } from '#kafka/errors';
import { type Consumer, groupSettings, type Turn, Turns } from '#kafka/group';
import type { Kafka } from '#kafka/kafka';
import { USAGE_TOPIC } from '#kafka/settings';
import type { UsageTopics } from '#ledger/usage/usage-topics';

const CHECK_TOPICS_MS = 5000;
const RETRY_OUTAGE_MS = 1000;
const RETRY_REFUSAL_MS = 30_000;
/** Time to finish the turns in hand and leave the group. After it their records are simply delivered again. */
const LEAVE_MS = 3000;

/** One stay in the consumer group. It is aborted with the error that ends it. */
interface Session {
  readonly topics: string[];
  readonly connections: Connections;
  readonly turns: Turns;
  readonly ender: AbortController;
}

/** Nest's Kafka transport, but handing over whole turns, and starting in the background and again after a failure. */
export class BatchTransport extends ServerKafka {
  /** Kafka has refused Earmark's login or its group, which only an operator can cure. */
  isRefused = false;
  private outage: string | undefined;
  private readonly stopper = new AbortController();
  private session: Session | undefined;

  constructor(
    private readonly kafka: Kafka,
    private readonly topics: UsageTopics,
    private readonly ownLogger: Logger,
  ) {
    // Nest has its own copy of kafkajs's types, which is older.
    const consumer: { groupId: string } = groupSettings(topics.groupId, (topic) => topics.check(topic));
    super({ postfixId: '', consumer });
  }

  /** What keeps it from consuming some or all of the records, if anything. */
  get trouble(): string | undefined {
    const failing = this.session?.turns.failing.size;
    return this.outage ?? (failing ? `cannot book the records of ${failing} partitions: see the log` : undefined);
  }

  override listen(listening: () => void): Promise<void> {
    void this.supervise();
    return Promise.resolve(listening());
  }

  override createClient<Client>(): Promise<Client> {
    return Promise.resolve(this.session?.connections.client as Client);
  }

  override bindEvents(nestConsumer: unknown): Promise<void> {
    const consumer = nestConsumer as Consumer;
    const { topics, turns, ender } = this.session as Session;
    const { CRASH, FETCH, REQUEST_TIMEOUT } = consumer.events;
    consumer.on(CRASH, ({ payload }) => ender.abort(payload.error));
    consumer.on(REQUEST_TIMEOUT, ({ payload }) => ender.abort(new Error(`${payload.broker} went silent`)));
    consumer.on(FETCH, () => {
      if (!ender.signal.aborted) [this.outage, this.isRefused] = [undefined, false];
    });
    return turns.start(consumer, topics);
  }

  override close(): Promise<void> {
    this.stopper.abort();
    return this.leave();
  }

  private async leave(): Promise<void> {
    const { session } = this;
    if (!session) return;
    this.session = undefined;
    session.ender.abort();
    const leaving = super.close().catch(() => undefined);
    await Promise.race([leaving, sleep(LEAVE_MS, undefined, { ref: false })]);
    this.kafka.disconnect(session.connections);
  }

  private async supervise(): Promise<void> {
    const { signal } = this.stopper;
    while (!signal.aborted) {
      let pauseMs = 0;
      try {
        await this.consume(await this.topics.checkAll());
      } catch (error) {
        if (signal.aborted) return;
        this.noteFailure(error);
        pauseMs = this.isRefused ? RETRY_REFUSAL_MS : RETRY_OUTAGE_MS;
      }
      await this.leave();
      await sleep(pauseMs, undefined, { signal }).catch(() => undefined);
    }
  }

  /** Returns when other topics than these can be read. */
  private async consume(topics: string[]): Promise<void> {
    this.stopper.signal.throwIfAborted();
    const ender = new AbortController();
    const { signal } = ender;
    const onFailure = (partition: string, err: unknown): void =>
      this.ownLogger.error({ partition, err }, 'usage records cannot be booked, and will be retried');
    const turns = new Turns((turn) => this.take(turn), onFailure, signal);
    this.session = { topics, turns, ender, connections: this.kafka.connect() };
    if (topics.length > 0) void super.listen((failure) => failure && ender.abort(failure));
    else [this.outage, this.isRefused] = ['has no topic that it can read', false];
    for (let readable = topics; isDeepStrictEqual(readable, topics);) {
      await sleep(CHECK_TOPICS_MS, undefined, { signal }).catch(() => signal.throwIfAborted());
      // If Kafka is away the consumer fails by itself, and if Postgres is, its turns wait.
      readable = await this.topics.checkAll().catch(() => topics);
    }
  }

  /** A tenant's own topic has the same handler as the shared one. */
  private async take(turn: Turn): Promise<void> {
    const handler = this.getHandlerByPattern(USAGE_TOPIC);
    if (!handler) throw new Error(`No controller handles ${USAGE_TOPIC}.`);
    const result: unknown = await handler(turn);
    if (isObservable(result)) await lastValueFrom(result, { defaultValue: undefined });
  }

  private noteFailure(error: unknown): void {
    this.isRefused = isRefusal(error);
    const store = error instanceof Fault ? 'Postgres' : 'Kafka';
    const outage = this.isRefused ? 'is refused by Kafka: see the log' : `is waiting for ${store}`;
    const level = this.isRefused ? 'error' : 'warn';
    if (outage !== this.outage)
      this.ownLogger[level]({ cause: rootCause(error).message }, `the consumer of usage ${outage}`);
    this.outage = outage;
  }
}
