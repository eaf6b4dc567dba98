import { setTimeout as sleep } from 'node:timers/promises';
import { ServerKafka } from '@nestjs/microservices';
import type { Logger } from 'pino';
import { isObservable, lastValueFrom } from 'rxjs';
import { type Consumer, consumeBatches, GROUP_TIMING, isOutage } from '#kafka/group';
import type { Kafka } from '#kafka/kafka';
import { USAGE_TOPIC } from '#kafka/settings';

const RETRY_OUTAGE_MS = 1000;
const RETRY_CRASH_MS = 30_000;
/** Time to finish the batch in hand and leave the group. After it the batch is simply delivered again. */
const LEAVE_MS = 3000;

/** Nest's Kafka transport, but handing over whole batches, and starting in the background and again after a failure. */
export class BatchTransport extends ServerKafka {
  /** What keeps it from consuming, if anything. Only an operator can cure a crash. */
  trouble: 'outage' | 'crash' | undefined;
  private readonly stopper = new AbortController();
  private onCrash: (error: unknown) => void = () => undefined;

  constructor(
    private readonly kafka: Kafka,
    groupId: string,
    private readonly ownLogger: Logger,
  ) {
    super({ postfixId: '', consumer: { ...GROUP_TIMING, groupId } });
  }

  override listen(listening: () => void): Promise<void> {
    void this.supervise();
    return Promise.resolve(listening());
  }

  override createClient<Client>(): Promise<Client> {
    return Promise.resolve(this.kafka.client as Client);
  }

  /** A tenant's own topic has the same handler as the shared one. */
  override bindEvents(nestConsumer: unknown): Promise<void> {
    const consumer = nestConsumer as Consumer;
    const { onCrash } = this;
    consumer.on(consumer.events.CRASH, ({ payload }) => onCrash(payload.error));
    consumer.on(consumer.events.FETCH, () => (this.trouble = undefined));
    const topics = new Set([USAGE_TOPIC, ...(this.kafka.settings.tenantTopics?.keys() ?? [])]);
    const handler = this.getHandlerByPattern(USAGE_TOPIC);
    if (!handler) throw new Error(`No controller handles ${USAGE_TOPIC}.`);
    return consumeBatches(consumer, [...topics], async (batch) => {
      const result: unknown = await handler(batch);
      if (isObservable(result)) await lastValueFrom(result, { defaultValue: undefined });
    });
  }

  override close(): Promise<void> {
    this.stopper.abort();
    return this.leave();
  }

  private async leave(): Promise<void> {
    await Promise.race([super.close().catch(() => undefined), sleep(LEAVE_MS, undefined, { ref: false })]);
  }

  private async supervise(): Promise<void> {
    const { signal } = this.stopper;
    while (!signal.aborted) {
      const error = await new Promise<Error>((crashed) => {
        this.onCrash = crashed as (error: unknown) => void;
        void super.listen((failure) => failure && crashed(failure as Error));
      });
      if (signal.aborted) return;
      const trouble = isOutage(error) ? 'outage' : 'crash';
      if (trouble === 'crash') this.ownLogger.error({ err: error }, 'the consumer of usage crashed');
      else if (!this.trouble) this.ownLogger.warn({ cause: error.message }, 'the consumer of usage lost Kafka');
      this.trouble = trouble;
      await super.close().catch(() => undefined);
      await sleep(trouble === 'crash' ? RETRY_CRASH_MS : RETRY_OUTAGE_MS, undefined, { signal }).catch(() => undefined);
    }
  }
}
