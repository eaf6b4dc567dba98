import type { EventData } from '#contracts/events';
import { Fault } from '#contracts/problem';
import { SEPARATOR } from '#contracts/text';
import { amountOf } from '#domain/amounts';
import { providerId } from '#domain/policy/provider-id';
import { linesAsStored, SPEND_EVENT_TYPES } from '#domain/spend/spend-lines';
import type { Queryable } from '#postgres/database';
import { scanEvents } from '#postgres/read-events';
import { dayOf, monthOf, monthStartMs } from '../utc-calendar.js';

/** What one month's statement has for a tenant and one combination of the attributes asked for. */
export interface StatementRow {
  readonly month: string;
  readonly tenantId: string;
  /** The closed month in which the usage happened, or ''. */
  readonly corrects: string;
  /** The UTC day of the usage if that was asked for, or ''. */
  readonly day: string;
  /** One for each attribute; '' where the usage has none. */
  readonly values: readonly string[];
  cost: bigint;
  estimatedCost: bigint;
  adjustedCost: bigint;
  inputTokens: bigint;
  outputTokens: bigint;
  requests: number;
  unpriced: number;
}

export interface StatementQuery {
  /** The position at which each closed month was closed, and the names that it gave to providers. */
  readonly closes: ReadonlyMap<string, Pick<EventData<'MonthClosed'>, 'position' | 'providers'>>;
  readonly after: number;
  readonly to: number;
  /** Undefined for every month. */
  readonly month: string | undefined;
  readonly tenantId?: string | undefined;
  readonly by: readonly string[];
  readonly daily?: boolean;
}

const MAX_ROWS = 500_000;

/**
 * The one statement that a line of spend is in: its own month's, unless that was closed before the line was written.
 * Then it is a correction in the month in which it was written. A later close never changes the answer.
 */
function statementMonth(closes: StatementQuery['closes'], own: string, position: number, writtenMs: number): string {
  const isClosed = (month: string): boolean => position > (closes.get(month)?.position ?? Infinity);
  if (!isClosed(own)) return own;
  let month = monthOf(Math.max(writtenMs, monthStartMs(own)));
  // A write that is timed just before midnight can commit after the close.
  while (isClosed(month)) month = monthOf(monthStartMs(month, 1));
  return month;
}

const isEmpty = (row: StatementRow): boolean =>
  !(row.cost || row.estimatedCost || row.adjustedCost || row.inputTokens || row.outputTokens) &&
  !(row.requests || row.unpriced);

/** Adds up a range of the log by statement, in a fixed order. It reads no projection, so no replay can change it. */
export async function readStatementRows(
  database: Queryable,
  query: StatementQuery,
): Promise<{ rows: StatementRow[]; firstPosition: number; providers: Record<string, string> }> {
  const { closes, after, to, by, daily } = query;
  const rows = new Map<string, StatementRow>();
  let firstPosition = to + 1;
  const providers = new Map<string, string>();
  // A closed month keeps the names that it was closed with, whatever aliases are added later.
  const nameOf = (spelling: string, month: string): string => {
    const sealed = closes.has(month) ? (closes.get(month)?.providers ?? {}) : undefined;
    if (sealed) return Object.hasOwn(sealed, spelling) ? (sealed[spelling] as string) : spelling;
    const id = providerId(spelling);
    if (id !== spelling) providers.set(spelling, id);
    return id;
  };
  const filter = { after, to, tenantId: query.tenantId, types: SPEND_EVENT_TYPES };
  for await (const { events } of scanEvents(database, filter)) {
    for (const event of events) {
      const { tenantId, position } = event;
      for (const line of linesAsStored(event)) {
        let day = dayOf(line.timeMs);
        const own = day.slice(0, 7);
        const month = statementMonth(closes, own, position, event.timeMs);
        if (month !== (query.month ?? month)) continue;
        firstPosition = Math.min(firstPosition, position);
        const corrects = month === own ? '' : own;
        const values = by.map((name) => {
          const value = line.attributes[name] ?? '';
          return name === 'provider' ? nameOf(value, month) : value;
        });
        if (!daily) day = '';
        const key = [month, tenantId, corrects, day, ...values].join(SEPARATOR);
        let row = rows.get(key);
        if (!row) {
          const amounts = { cost: 0n, estimatedCost: 0n, adjustedCost: 0n, inputTokens: 0n, outputTokens: 0n };
          rows.set(key, (row = { month, tenantId, corrects, day, values, ...amounts, requests: 0, unpriced: 0 }));
        }
        const sign = BigInt(line.sign);
        const cost = sign * amountOf(line.usage, 'cost');
        row.cost += cost;
        if (line.estimated) row.estimatedCost += cost;
        if (event.type === 'Adjusted') row.adjustedCost += cost;
        row.inputTokens += sign * amountOf(line.usage, 'input_tokens');
        row.outputTokens += sign * amountOf(line.usage, 'output_tokens');
        row.requests += line.sign * line.requests;
        if (line.unpriced) row.unpriced += line.sign * (line.charges ?? 1);
      }
    }
    if (rows.size > MAX_ROWS)
      throw new Fault('too_large', `That is over ${MAX_ROWS} rows. Ask for one month or tenant, or fewer attributes.`);
  }
  const sorted = [...rows.keys()].toSorted().map((key) => rows.get(key) as StatementRow);
  return { rows: sorted.filter((row) => !isEmpty(row)), firstPosition, providers: Object.fromEntries(providers) };
}
