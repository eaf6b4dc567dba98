import { Module } from '@nestjs/common';
import { CorrectionService, StatementService } from '#finance/services';
import { EventService } from '#ledger/events';
import { onLedger } from '../ledger.module.js';
import { CorrectionsController } from './corrections.controller.js';
import { StatementsController } from './statements.controller.js';
import { ExportsController } from './exports.controller.js';

/** Corrections, closed months and exports. */
@Module({
  controllers: [CorrectionsController, StatementsController, ExportsController],
  providers: [onLedger(CorrectionService), onLedger(StatementService), onLedger(EventService)],
})
export class FinanceModule {}
