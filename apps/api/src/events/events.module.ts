import { Module } from '@nestjs/common';
import { EventService } from '#ledger/events';
import { onLedger } from '../ledger.module.js';
import { EventsController } from './events.controller.js';

/** The event log and its readers. */
@Module({ controllers: [EventsController], providers: [onLedger(EventService)] })
export class EventsModule {}
