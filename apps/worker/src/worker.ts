import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { copyHealing } from '#ledger/projections/copies';
import { BackgroundJobs, type BackgroundJob } from '#ledger/projections/background-jobs';
import { expiry } from '#ledger/projections/expiry';
import type { KafkaMonitor } from '#ledger/recovery/kafka-monitor';
import type { Ledger } from '#ledger/ledger';
import { following } from '#ledger/projections/log-reader';
import { relay } from '#ledger/projections/relay';
import { rollupReader } from '#ledger/projections/rollups';
import { webhooks, type WebhookSettings } from '#ledger/projections/webhooks';
import { DutyTransport } from './duty-transport.js';
import { startUsageConsumer } from './usage-consumer/usage-consumer.module.js';

export interface WorkerSettings {
  /** Present where Kafka is in use. */
  readonly kafkaMonitor?: KafkaMonitor | undefined;
  readonly webhook?: WebhookSettings | undefined;
}

export interface Worker {
  /** Finishes the steps under way, and hands the leases over. */
  close(): Promise<void>;
}

class WorkerModule {}

export async function startWorker(ledger: Ledger, { kafkaMonitor, webhook }: WorkerSettings): Promise<Worker> {
  const duties: BackgroundJob[] = [
    expiry(ledger),
    copyHealing(ledger),
    following(ledger, rollupReader(ledger.database)),
  ];
  if (kafkaMonitor) duties.push(following(ledger, relay(ledger, kafkaMonitor)));
  if (webhook) duties.push(following(ledger, webhooks(ledger, webhook)));
  const service = await NestFactory.createMicroservice(
    { module: WorkerModule },
    { strategy: new DutyTransport(new BackgroundJobs(ledger, duties)), logger: false, abortOnError: false },
  );
  await service.listen();
  const consumer = kafkaMonitor && (await startUsageConsumer(ledger, kafkaMonitor.kafka));
  return { close: async () => void (await Promise.all([consumer?.close(), service.close()])) };
}
