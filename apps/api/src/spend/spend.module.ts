import { Module } from '@nestjs/common';
import { LimitService } from '#ledger/balances';
import { onLedger } from '../ledger.module.js';
import { SpendController } from './spend.controller.js';
import { LimitsController } from './limits.controller.js';

/** What was spent, what is left and what was refused. */
@Module({ controllers: [SpendController, LimitsController], providers: [onLedger(LimitService)] })
export class SpendModule {}
