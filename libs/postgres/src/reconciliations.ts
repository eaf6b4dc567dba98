import type { ReconciliationSummary } from '#contracts/finance';
import type { Queryable } from './database.js';

const KEPT = 10_000;

export async function saveReconciliation(database: Queryable, summary: ReconciliationSummary): Promise<void> {
  await database.query(
    `with added as (insert into earmark.reconciliations (summary) values ($1) returning number)
     delete from earmark.reconciliations where number <= (select number from added) - ${KEPT}`,
    [JSON.stringify(summary)],
  );
}

/** Newest first. */
export async function listReconciliations(database: Queryable, limit: number): Promise<ReconciliationSummary[]> {
  const rows = await database.query<{ summary: ReconciliationSummary }>(
    'select summary from earmark.reconciliations order by number desc limit $1',
    [limit],
  );
  return rows.map(({ summary }) => summary);
}
