import { Module } from '@nestjs/common';
import { EventService } from '#ledger/events';
import { onLedger } from '../ledger.module.js';
import { EventsController } from './events.controller.js';
import { ReadersController } from './readers.controller.js';

/** The event log and its readers. */
@Module({ controllers: [EventsController, ReadersController], providers: [onLedger(EventService)] })
export class EventsModule {}
