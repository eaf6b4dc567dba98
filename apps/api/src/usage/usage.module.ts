import { Module } from '@nestjs/common';
import { UsageController } from './usage.controller.js';

/** Reports of usage that has already happened. */
@Module({ controllers: [UsageController] })
export class UsageModule {}
