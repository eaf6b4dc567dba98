import { Controller, Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern } from '@nestjs/microservices';
import { type Observable, throwError } from 'rxjs';
import type { RecordBatch } from '#kafka/group';
import type { Kafka } from '#kafka/kafka';
import { USAGE_TOPIC } from '#kafka/settings';
import type { Ledger } from '#ledger/ledger';
import { UsageRecords } from '#ledger/usage/usage-records';
import { BatchTransport } from './batch-transport.js';

@Controller()
class UsageTopicController {
  constructor(@Inject(UsageRecords) private readonly records: UsageRecords) {}

  @EventPattern(USAGE_TOPIC)
  take(batch: RecordBatch): Promise<void> {
    return this.records.take(batch);
  }
}

@Module({ controllers: [UsageTopicController] })
class UsageConsumerModule {}

/** Returns at once, whether or not Kafka is there. */
export async function startUsageConsumer(ledger: Ledger, kafka: Kafka): Promise<{ close(): Promise<void> }> {
  // Ledgers that shared a group would each get only some of the records.
  const transport = new BatchTransport(kafka, `earmark-${ledger.id}`, ledger.logger);
  const { health } = ledger;
  health.watch('consumer', () => (transport.trouble === 'crash' ? 'has crashed: see the log' : undefined), true);
  const service = await NestFactory.createMicroservice(
    { module: UsageConsumerModule, providers: [{ provide: UsageRecords, useValue: new UsageRecords(ledger, kafka) }] },
    { strategy: transport, logger: false, abortOnError: false },
  );
  // Nest would replace an error with its own, and kafkajs knows a rebalance only by the one that it threw.
  service.useGlobalFilters({ catch: (error: unknown): Observable<never> => throwError(() => error) });
  await service.listen();
  return service;
}
