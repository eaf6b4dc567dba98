import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { parseMoney } from '#contracts/money';
import { spelledOut } from '#contracts/spend';
import { SEPARATOR } from '#contracts/text';
import { amountOf } from '#domain/amounts';
import { attributeOf } from '#domain/policy/pattern';
import { withProviderId } from '#domain/policy/provider-id';
import { OWN_LABELS } from '#domain/spend/spend-sums';
import type { Period } from '#domain/limits/window';
import type { Ledger } from '#ledger/ledger';
import { querySpend } from '#ledger/spend/spend';
import { readAdjustments } from '#postgres/adjustments';
import { addTokens } from '../bills/bill-entry.js';
import { modelKey } from '../bills/model-names.js';
import {
  type Account,
  type Booked,
  CLASSES,
  hasTokens,
  type Posted,
  tokensOf,
  type AdjustmentDetails,
} from './comparison.js';
import { listValue } from './list-value.js';
import { share, sum } from '../shares.js';
import { dayOf } from '../utc-calendar.js';

/** The ledger's side of a reconciliation, as of one position. */
export interface LedgerSpend {
  readonly booked: (Booked & { day: string; searchCost: bigint })[];
  readonly posted: (Posted & { day: string })[];
  /** Adjustments, by day, from runs with a wider or overlapping `match`. An unknown part of them is for this spend. */
  readonly shared: Map<string, Posted[]>;
  readonly position: number;
  /** As `modelKey`, but a deployment has the key of the model that the policy says it stands for. */
  readonly modelKey: (model?: string) => string;
}

const keyOf = (day: string, { tenantId, model, provider }: Account): string =>
  [day, tenantId, model, provider].join(SEPARATOR);

/** Batch and flex calls cost a fraction of the list, in every class alike. */
function scaledDown({ listed, cost, unpriced }: Booked): Booked['listed'] {
  const amounts = CLASSES.map((name) => listed[name] ?? 0n);
  const scaled = unpriced.tokens === 0 && sum(amounts, (amount) => amount) > cost && share(cost, amounts);
  return scaled ? Object.fromEntries(CLASSES.map((name, index) => [name, scaled[index]])) : listed;
}

/** Spend by day, tenant and model. Adjustments from earlier reconciliations are subtracted and listed separately. */
export async function readLedgerSpend(
  ledger: Ledger,
  period: Period,
  match: Record<string, string>,
): Promise<LedgerSpend> {
  const wanted = Object.entries(match);
  const labelOf = (name: string): string => (name !== 'tenant_id' && OWN_LABELS.has(name) ? spelledOut(name) : name);
  const { rows, position } = await querySpend(ledger.database, {
    fromMs: period.startMs,
    toMs: period.endMs,
    interval: 'day',
    groupBy: ['tenant_id', 'provider', 'model'],
    filters: Object.fromEntries(wanted.map(([name, value]) => [labelOf(name), [value]])),
  });
  const { prices } = ledger.log.control;
  const booked = new Map<string, LedgerSpend['booked'][number]>();
  for (const row of rows) {
    const day = String(row.period).slice(0, 10);
    const named = (label: string): string | undefined => (row[label] as string | null) ?? undefined;
    const account = { tenantId: String(row.tenant_id), model: named('model'), provider: named('provider') };
    const searches = row.web_searches ? { web_searches: Number(row.web_searches) } : undefined;
    const attributes = { model: account.model, provider: account.provider };
    booked.set(keyOf(day, account), {
      ...account,
      day,
      cost: parseMoney(row.cost),
      estimatedCost: parseMoney(row.estimated_cost),
      searchCost: searches ? amountOf(prices.charge(searches, attributes, Date.parse(day)).usage, 'cost') : 0n,
      tokens: tokensOf(row as Record<string, string | number>),
      unpriced: { charges: row.unpriced, tokens: Number(row.unpriced_tokens) },
      attempts: row.attempts,
      listed: {},
    });
  }

  const posted: LedgerSpend['posted'] = [];
  const shared: LedgerSpend['posted'] = [];
  for (const { tenantId, data } of await readAdjustments(ledger.database, 'reconcile', period, position)) {
    const { usage, priced } = data;
    const attributes = withProviderId(data.attributes);
    const trace = data.details as AdjustmentDetails;
    const day = dayOf(data.used_at_ms);
    const account = { tenantId, model: attributes.model, provider: attributes.provider };
    const part = {
      ...account,
      day,
      cause: trace.cause,
      cost: amountOf(usage, 'cost'),
      tokens: tokensOf(usage),
      priced,
      trace,
    };
    const isInRows = wanted.every(([name, value]) => attributeOf(name, tenantId, attributes) === value);
    // What one tenant's file put under "unattributed" still belongs to that file.
    const isWithin = wanted.every(([name, value]) => trace.match[name] === value);
    if (isInRows || isWithin) posted.push(part);
    if (!isWithin && wanted.every(([name, value]) => (trace.match[name] ?? value) === value)) shared.push(part);
    const line = isInRows ? booked.get(keyOf(day, account)) : undefined;
    if (!line) continue;
    line.cost -= part.cost;
    addTokens(line.tokens, part.tokens, -1);
    line.unpriced.charges += priced?.charges ?? 0;
    line.unpriced.tokens += priced?.tokens ?? 0;
  }

  const lines = [...booked.values()].filter(({ cost, tokens }) => cost !== 0n || hasTokens(tokens));
  for (const [index, line] of lines.entries()) {
    if (index % 1000 === 0) await yieldToEventLoop();
    line.listed = listValue(prices, line.tokens, { model: line.model, provider: line.provider }, line.day);
    line.listed = scaledDown(line);
  }
  return {
    booked: lines,
    posted,
    shared: Map.groupBy(shared, ({ day }) => day),
    position,
    modelKey: (model) => modelKey((model && prices.describe(model, period.startMs)?.sameAs) ?? model),
  };
}
