import type {
  AdjustBody,
  Adjustment,
  ReconcileBody,
  Reconciliation,
  ReconciliationSummary,
  RepriceBody,
  Repricing,
} from '#contracts/finance';
import type { Close, SpendExportQuery, Statements } from '#contracts/statements';
import type { Caller } from '#domain/policy/caller';
import type { Ledger } from '#ledger/ledger';
import { Semaphore } from '#postgres/semaphore';
import { adjust } from './corrections/adjustments.js';
import { reprice } from './corrections/reprice.js';
import { reconcile } from './reconciliation/reconcile.js';
import { listReconciliations } from '#postgres/reconciliations';
import { closeMonth, listCloses } from './statements/close.js';
import { chargeback, focus, type Sheet } from './statements/spend-export.js';
import { readStatements } from './statements/statements.js';

/** Compares the books with providers' bills, and corrects them. */
export class CorrectionService {
  constructor(private readonly ledger: Ledger) {}

  reconcile(caller: Caller, request: ReconcileBody): Promise<Reconciliation> {
    return reconcile(this.ledger, caller, request);
  }

  reconciliations(limit: number): Promise<ReconciliationSummary[]> {
    return listReconciliations(this.ledger.database, limit);
  }

  adjust(caller: Caller, request: AdjustBody): Promise<Adjustment> {
    return adjust(this.ledger, caller, request);
  }

  reprice(caller: Caller, request: RepriceBody): Promise<Repricing> {
    return reprice(this.ledger, caller, request);
  }
}

/** Closes months and reads their statements. Each reads much of the log, so they take turns, as do exports. */
export class StatementService {
  private readonly statements = new Semaphore(1, 'statements');
  private readonly exports = new Semaphore(1, 'exports');

  constructor(private readonly ledger: Ledger) {}

  close(month: string, author: string): Promise<Close> {
    return this.statements.run(() => closeMonth(this.ledger, month, author));
  }

  closes(): Close[] {
    return listCloses(this.ledger.log.control);
  }

  read(month: string, tenantId?: string): Promise<Statements> {
    return this.statements.run(() => readStatements(this.ledger, month, tenantId));
  }

  export(kind: 'focus' | 'chargeback', query: SpendExportQuery): Promise<Sheet> {
    return this.exports.run(() => (kind === 'focus' ? focus : chargeback)(this.ledger, query));
  }
}
