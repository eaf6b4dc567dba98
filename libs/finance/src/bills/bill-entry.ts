import type { BillFormat, TokenClass } from '#contracts/finance';
import { DAY_MS } from '#domain/limits/window';
import type { Amount } from '#tabular/written-number';

export type Tokens = Partial<Record<TokenClass, number>>;

/** One row of a provider's file. With neither a cost nor tokens it says only that the file covers its day. */
export interface BillEntry {
  readonly format: BillFormat;
  readonly timeMs: number;
  /** The time that the export says it accounts for with this row, spend or none. */
  readonly span?: readonly [startMs: number, endMs: number] | undefined;
  /** The API has a further page, which starts where this row's span ends. */
  readonly hasMore?: boolean | undefined;
  /** Its values in the columns of `OWNER_COLUMNS`. */
  readonly owners?: Readonly<Record<string, unknown>> | undefined;
  readonly provider?: string | undefined;
  readonly model?: string | undefined;
  readonly cost?: Amount | undefined;
  /** The class that the cost is for. */
  readonly tokenClass?: TokenClass | undefined;
  /** A class that the file does not tell apart is absent, and counted within `input`. */
  readonly tokens?: Tokens | undefined;
  readonly requests?: number | undefined;
  /** The later billing month that adds this amount to the day. It says nothing of the day's other spend. */
  readonly correctedIn?: string | undefined;
  /** It is not a charge for the use of a model. */
  readonly skipped?: true;
}

export const SPANS_DAYS =
  'is past the end of the UTC day on which the row starts: export the file by UTC day or by hour';

export function spansDays(startMs: number, endMs: number | undefined): boolean {
  return endMs !== undefined && endMs > (Math.floor(startMs / DAY_MS) + 1) * DAY_MS;
}

export const BEFORE_BOOKS = 'is before 1970, where the books begin';
export const LESS_THAN_CACHED = 'must count all input, but is less than its cached parts';

/** Splits a count of all input into disjoint classes. */
export function withinInput(all: number, output: number, cached: Record<string, number | undefined>): Tokens {
  const parts = Object.entries(cached).filter(([, count]) => count !== undefined);
  return { input: parts.reduce((left, [, count = 0]) => left - count, all), output, ...Object.fromEntries(parts) };
}

export function addTokens(sum: Tokens, more: Tokens, sign = 1): Tokens {
  for (const name of Object.keys(more) as TokenClass[]) sum[name] = (sum[name] ?? 0) + sign * (more[name] ?? 0);
  return sum;
}
