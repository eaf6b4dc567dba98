import { hash } from 'node:crypto';
import { PLATFORM } from '#contracts/events';
import { formatMoney, parseMoney } from '#contracts/money';
import { Fault } from '#contracts/problem';
import type { AMOUNTS, Statement, StatementLine, Statements } from '#contracts/statements';
import { countOf } from '#contracts/usage';
import type { Control } from '#domain/policy/control';
import type { Ledger } from '#ledger/ledger';
import { readStatementRows, type StatementRow } from './statement-rows.js';

export const STATEMENT_ATTRIBUTES = ['provider', 'model'];

/** The log's head, and the months closed up to it. Throws if the ledger has lost events. */
export async function readHeadAndCloses({ log }: Ledger): Promise<{ head: number; closes: Control['closes'] }> {
  for (;;) {
    const { position: controlSeen, closes } = log.control;
    const known = new Map(closes);
    const { status, head } = await log.append({ events: [], controlSeen, controlOwners: [PLATFORM] });
    if (status === 'done') return { head, closes: known };
  }
}

/** The part of the log that a month's statements come from. */
export function rangeOf(
  closes: Control['closes'],
  month: string | undefined,
  head: number,
): { after: number; to: number } {
  const closed = closes.get(month ?? '');
  return closed ? { after: closed.first_position - 1, to: closed.position } : { after: 0, to: head };
}

export const totalOf = (items: readonly { cost: string }[]): string =>
  formatMoney(items.reduce((sum, { cost }) => sum + parseMoney(cost), 0n));

export function amountsOf(row: StatementRow): Pick<StatementLine, (typeof AMOUNTS)[number]> {
  return {
    cost: formatMoney(row.cost),
    estimated_cost: formatMoney(row.estimatedCost),
    adjusted_cost: formatMoney(row.adjustedCost),
    input_tokens: countOf(row.inputTokens),
    output_tokens: countOf(row.outputTokens),
    requests: row.requests,
    unpriced: row.unpriced,
  };
}

function lineOf(row: StatementRow): StatementLine {
  const [provider, model] = row.values;
  return { corrects: row.corrects || null, provider: provider || null, model: model || null, ...amountsOf(row) };
}

export function statementsOf(rows: readonly StatementRow[]): Statement[] {
  return [...Map.groupBy(rows, ({ tenantId }) => tenantId)].map(([tenantId, own]) => {
    const lines = own.map(lineOf);
    const corrections = lines.filter(({ corrects }) => corrects);
    return { tenant_id: tenantId, cost: totalOf(lines), corrections_cost: totalOf(corrections), lines };
  });
}

/** Closes hold this digest, so its fields are fixed even if statements gain others. */
export function statementsDigest(rows: readonly StatementRow[]): string {
  const lines = rows.map((row) => {
    const { tenantId, corrects, values, cost, estimatedCost, adjustedCost, inputTokens, outputTokens } = row;
    const amounts = [cost, estimatedCost, adjustedCost, inputTokens, outputTokens, row.requests, row.unpriced];
    return [tenantId, corrects, ...values, ...amounts.map(String)];
  });
  return hash('sha256', JSON.stringify(lines));
}

/** A closed month's statements are the ones that its close pinned, or there are none. An open month's are so far. */
export async function readStatements(ledger: Ledger, month: string, tenantId?: string): Promise<Statements> {
  const { head, closes } = await readHeadAndCloses(ledger);
  const closed = closes.get(month);
  const range = rangeOf(closes, month, head);
  const { rows } = await readStatementRows(ledger.database, {
    closes,
    ...range,
    month,
    tenantId: closed ? undefined : tenantId,
    by: STATEMENT_ATTRIBUTES,
  });
  if (closed && closed.statements_digest !== statementsDigest(rows))
    throw new Fault(
      'conflict',
      `The log no longer gives the statements that ${month} was closed with. Run "earmark verify".`,
    );
  const statements = statementsOf(rows.filter((row) => row.tenantId === (tenantId ?? row.tenantId)));
  const status = closed ? 'closed' : 'open';
  return { month, status, position: range.to, digest: closed?.digest ?? null, cost: totalOf(statements), statements };
}
