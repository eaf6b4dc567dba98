import 'reflect-metadata';
import { NestFactory } from '@nestjs/core';
import { expiry } from '#ledger/projections/expiry';
import type { KafkaMonitor } from '#ledger/recovery/kafka-monitor';
import type { Ledger } from '#ledger/ledger';
import { following } from '#ledger/projections/log-reader';
import { relay } from '#ledger/projections/relay';
import { rollups } from '#ledger/projections/rollups';
import { webhooks, type WebhookSettings } from '#ledger/projections/webhooks';
import { JobsModule } from './jobs/jobs.module.js';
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

export async function startWorker(ledger: Ledger, { kafkaMonitor, webhook }: WorkerSettings): Promise<Worker> {
  const jobs = [expiry(ledger), rollups(ledger)];
  if (kafkaMonitor) jobs.push(following(ledger, relay(ledger, kafkaMonitor)));
  if (webhook) jobs.push(...webhooks(ledger, webhook));
  const options = { logger: false, abortOnError: false } as const;
  const context = await NestFactory.createApplicationContext(JobsModule.register(ledger, jobs), options);
  const consumer = kafkaMonitor && (await startUsageConsumer(ledger, kafkaMonitor.kafka));
  return { close: async () => void (await Promise.all([consumer?.close(), context.close()])) };
}
