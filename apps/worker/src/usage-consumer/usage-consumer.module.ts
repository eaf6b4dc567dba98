import { Controller, Inject, Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { EventPattern } from '@nestjs/microservices';
import { type Observable, throwError } from 'rxjs';
import type { Turn } from '#kafka/group';
import type { Kafka } from '#kafka/kafka';
import { USAGE_TOPIC } from '#kafka/settings';
import type { Ledger } from '#ledger/ledger';
import { UsageRecords } from '#ledger/usage/usage-records';
import { UsageTopics } from '#ledger/usage/usage-topics';
import { BatchTransport } from './batch-transport.js';

@Controller()
class UsageTopicController {
  constructor(@Inject(UsageRecords) private readonly records: UsageRecords) {}

  @EventPattern(USAGE_TOPIC)
  take(turn: Turn): Promise<void> {
    return this.records.take(turn);
  }
}

@Module({ controllers: [UsageTopicController] })
class UsageConsumerModule {}

/** Returns at once, whether or not Kafka is there. */
export async function startUsageConsumer(ledger: Ledger, kafka: Kafka): Promise<{ close(): Promise<void> }> {
  const transport = new BatchTransport(kafka, new UsageTopics(ledger, kafka), ledger.logger);
  ledger.health.watch(
    'consumer',
    () => transport.trouble,
    () => transport.isRefused,
  );
  const service = await NestFactory.createMicroservice(
    { module: UsageConsumerModule, providers: [{ provide: UsageRecords, useValue: new UsageRecords(ledger, kafka) }] },
    { strategy: transport, logger: false, abortOnError: false },
  );
  // Nest would replace an error with its own, and the log would lose the cause.
  service.useGlobalFilters({ catch: (error: unknown): Observable<never> => throwError(() => error) });
  await service.listen();
  return service;
}
