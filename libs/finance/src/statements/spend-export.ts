import { AMOUNTS, type SpendExportQuery } from '#contracts/statements';
import { countOf } from '#contracts/usage';
import { DAY_MS } from '#domain/limits/window';
import type { Ledger } from '#ledger/ledger';
import { readStatementRows, type StatementRow } from './statement-rows.js';
import { amountsOf, readHeadAndCloses, rangeOf, readStatements, STATEMENT_ATTRIBUTES } from './statements.js';
import { monthStartMs } from '../utc-calendar.js';

/** A header, and a record for each row of the books. */
export interface Sheet {
  readonly columns: readonly string[];
  readonly rows: readonly StatementRow[];
  readonly recordOf: (row: StatementRow) => unknown[];
}

async function exportRows(
  ledger: Ledger,
  query: SpendExportQuery,
  by: string[],
  daily: boolean,
): Promise<StatementRow[]> {
  const { month, tenant_id: tenantId } = query;
  const { head, closes } = await readHeadAndCloses(ledger);
  // The statements fail if they are not the ones that were closed.
  for (const closed of closes.keys()) if (closed === (month ?? closed)) await readStatements(ledger, closed);
  return (
    await readStatementRows(ledger.database, { closes, ...rangeOf(closes, month, head), month, tenantId, by, daily })
  ).rows;
}

/** The statements, split by the attributes asked for. */
export async function chargeback(ledger: Ledger, query: SpendExportQuery): Promise<Sheet> {
  const own: string[] = ['month', 'corrects', ...AMOUNTS];
  const headings = query.by.map((name) => (own.includes(name) ? `attribute ${name}` : name));
  return {
    columns: ['month', 'tenant_id', ...headings, 'corrects', ...AMOUNTS],
    rows: await exportRows(ledger, query, query.by, false),
    recordOf(row) {
      const amounts = amountsOf(row);
      const labels = [...row.values, row.corrects].map((value) => value || null);
      return [row.month, row.tenantId, ...labels, ...AMOUNTS.map((name) => amounts[name])];
    },
  };
}

const instant = (timeMs: number): string => `${new Date(timeMs).toISOString().slice(0, 19)}Z`;

const FOCUS_COLUMNS = [
  'BilledCost',
  'BillingAccountId',
  'BillingAccountName',
  'BillingCurrency',
  'BillingPeriodStart',
  'BillingPeriodEnd',
  'ChargeCategory',
  'ChargeClass',
  'ChargeDescription',
  'ChargePeriodStart',
  'ChargePeriodEnd',
  'ConsumedQuantity',
  'ConsumedUnit',
  'ContractedCost',
  'EffectiveCost',
  'InvoiceIssuerName',
  'ListCost',
  'PricingQuantity',
  'PricingUnit',
  'ProviderName',
  'PublisherName',
  'ServiceCategory',
  'ServiceName',
  'Tags',
  'x_Model',
  'x_EstimatedCost',
  'x_AdjustedCost',
  'x_InputTokens',
  'x_OutputTokens',
  'x_Requests',
  'x_UnpricedCharges',
] as const;

function focusRow(row: StatementRow, tagNames: readonly string[]): Record<(typeof FOCUS_COLUMNS)[number], unknown> {
  const [provider, model, ...tagValues] = row.values;
  const tags = tagNames.map((name, index) => [name, tagValues[index]]).filter(([, value]) => value);
  const { cost, ...amounts } = amountsOf(row);
  const tokens = row.inputTokens + row.outputTokens;
  const [quantity, unit] = tokens === 0n ? [row.requests, 'Requests'] : [countOf(tokens), 'Tokens'];
  const dayMs = Date.parse(row.day);
  return {
    BilledCost: cost,
    BillingAccountId: row.tenantId,
    BillingAccountName: row.tenantId,
    BillingCurrency: 'USD',
    BillingPeriodStart: instant(monthStartMs(row.month)),
    BillingPeriodEnd: instant(monthStartMs(row.month, 1)),
    ChargeCategory: 'Usage',
    ChargeClass: row.corrects ? 'Correction' : null,
    ChargeDescription: model || 'Usage with no model',
    ChargePeriodStart: instant(dayMs),
    ChargePeriodEnd: instant(dayMs + DAY_MS),
    ConsumedQuantity: quantity,
    ConsumedUnit: unit,
    ContractedCost: cost,
    EffectiveCost: cost,
    InvoiceIssuerName: provider || 'Unknown',
    ListCost: cost,
    PricingQuantity: quantity,
    PricingUnit: unit,
    ProviderName: provider || 'Unknown',
    PublisherName: provider || 'Unknown',
    ServiceCategory: 'AI and Machine Learning',
    ServiceName: model || 'Unknown',
    Tags: tags.length > 0 ? JSON.stringify(Object.fromEntries(tags)) : null,
    x_Model: model || null,
    x_EstimatedCost: amounts.estimated_cost,
    x_AdjustedCost: amounts.adjusted_cost,
    x_InputTokens: amounts.input_tokens,
    x_OutputTokens: amounts.output_tokens,
    x_Requests: amounts.requests,
    x_UnpricedCharges: amounts.unpriced,
  };
}

/** The statements as FOCUS 1.2, by day and model, with the attributes asked for as tags. */
export async function focus(ledger: Ledger, query: SpendExportQuery): Promise<Sheet> {
  return {
    columns: FOCUS_COLUMNS,
    rows: await exportRows(ledger, query, [...STATEMENT_ATTRIBUTES, ...query.by], true),
    recordOf(row) {
      const cells = focusRow(row, query.by);
      return FOCUS_COLUMNS.map((column) => cells[column]);
    },
  };
}
