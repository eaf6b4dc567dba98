import { Module } from '@nestjs/common';
import { LimitService } from '#ledger/limits';
import { onLedger } from '../ledger.module.js';
import { SpendController } from './spend.controller.js';
import { BalancesController } from './balances.controller.js';
import { RefusalsController } from './refusals.controller.js';

/** What was spent, what is left and what was refused. */
@Module({ controllers: [SpendController, BalancesController, RefusalsController], providers: [onLedger(LimitService)] })
export class SpendModule {}
