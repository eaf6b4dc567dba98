import { text } from '#contracts/text';
import { BEFORE_BOOKS, type BillEntry, SPANS_DAYS, spansDays } from './bill-entry.js';
import type { Header, Row } from '#tabular/row';

export type Reader = (row: Row) => BillEntry;
export type Recogniser = (header: Header, titles: readonly Header[]) => Reader | undefined;

export function label(row: Row, column: string | undefined): string | undefined {
  if (column === undefined) return undefined;
  const value = row.text(column);
  const problem = value === undefined ? undefined : text.safeParse(value).error?.issues[0]?.message;
  if (problem) throw row.fault(column, problem);
  return value;
}

export function start(row: Row, column: string, endColumn?: string): number {
  const startMs = row.time(column) ?? row.missing(column);
  if (startMs < 0) throw row.fault(column, BEFORE_BOOKS);
  if (endColumn && spansDays(startMs, row.time(endColumn))) throw row.fault(endColumn, SPANS_DAYS);
  return startMs;
}
