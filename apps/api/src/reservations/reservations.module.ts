import { Module } from '@nestjs/common';
import { ReservationsController } from './reservations.controller.js';
import { BatchController } from './batch.controller.js';

/** Admission and settlement, one command at a time or in batches. */
@Module({ controllers: [ReservationsController, BatchController] })
export class ReservationsModule {}
