import { Module } from '@nestjs/common';
import { onLedger } from '../ledger.module.js';
import { Metrics } from './metrics.js';
import { HealthController } from './health.controller.js';
import { MetricsController } from './metrics.controller.js';

/** Health and metrics, which a worker serves too. */
@Module({ controllers: [HealthController, MetricsController], providers: [onLedger(Metrics)] })
export class StatusModule {}
