import type { Facet } from '#domain/spend/rollup';
import { type Group, type Measure, MEASURES } from '#domain/spend/spend-sums';
import type { Period } from '#domain/limits/window';
import type { Queryable } from './database.js';
import type { Filters } from './spend-events.js';

/** Call it first in a snapshot. Without the lock, a truncate would empty the rollups even for that snapshot. */
export async function holdRollups(snapshot: Queryable): Promise<void> {
  await snapshot.query(`lock earmark.rollups, earmark.spend_blocks in access share mode;
    set local work_mem = '32MB'; set local cursor_tuple_fraction = 1; set local idle_in_transaction_session_timeout = '1min'`);
}

/** A period of a grain that has lines, and the times of its first and last. */
export interface Span {
  /** Which of the periods asked for it starts in. */
  readonly index: number;
  readonly startMs: number;
  readonly firstMs: number;
  readonly lastMs: number;
}

/** The spans that start within the periods. */
export function readSpans(database: Queryable, timeline: Facet, periods: readonly Period[]): Promise<Span[]> {
  return database.query<Span>(
    `select p.place::integer - 1 as index, s.* from unnest($2::bigint[], $3::bigint[]) with ordinality p (start_ms, end_ms, place), lateral (
       select start_ms::float8 as "startMs", min(first_ms)::float8 as "firstMs", max(last_ms)::float8 as "lastMs"
       from earmark.rollups r where facet = $1 and r.start_ms >= p.start_ms and r.start_ms < p.end_ms and resource = ''
       group by r.start_ms order by r.start_ms
     ) s`,
    [timeline.id, periods.map(({ startMs }) => startMs), periods.map(({ endMs }) => endMs)],
  );
}

/** A facet's rows for one of its periods, and the period of the answer that they go into or are taken out of. */
export interface Cell {
  readonly facet: number;
  readonly startMs: number;
  readonly periodMs: number;
  readonly sign: 1 | -1;
}

export interface Selection {
  readonly cells: readonly Cell[];
  readonly filters: Filters;
  /** Keeps only the dearest groups of each period. */
  readonly topOfPeriod: number | undefined;
  readonly costliestFirst: boolean;
  readonly offset: number;
  readonly limit: number | undefined;
  /** A row keeps this many of its resources, the first by name. */
  readonly maxResources: number | undefined;
}

export type Summed = Record<Measure, string | null> & {
  readonly period: number;
  readonly labels: string[];
  readonly resources: Record<string, string> | null;
  readonly moreResources: boolean | null;
};

const FETCH_ROWS = 500;

/** Adds up one answer from rollups and from groups that were summed from events. It lives within a transaction. */
export class SpendTable {
  private readonly keys: string[];
  private readonly columns: string;
  private spilled = false;

  constructor(
    private readonly database: Queryable,
    private readonly groupBy: readonly string[],
  ) {
    this.keys = groupBy.map((_, index) => `k${index}`);
    this.columns = [
      'period bigint',
      ...[...this.keys, 'resource'].map((key) => `${key} text collate "C"`),
      ...[...MEASURES, 'amount'].map((measure, index) => `${measure} ${index < 5 ? 'bigint' : 'numeric'}`),
    ].join(', ');
  }

  /** Hands groups to Postgres, so that memory stays flat. */
  async spill(groups: readonly Group[]): Promise<void> {
    if (!this.spilled) await this.database.query(`create temporary table spilled (${this.columns}) on commit drop`);
    this.spilled = true;
    await this.database.query(`insert into spilled select * from json_to_recordset($1) as g (${this.columns})`, [
      this.toJson(groups),
    ]);
  }

  /** Fetches the rows only as they are asked for. */
  async *read(
    groups: readonly Group[],
    { cells, filters, topOfPeriod, costliestFirst, offset, limit, maxResources }: Selection,
  ): AsyncGenerator<Summed> {
    const values: unknown[] = [];
    const bind = (value: unknown): string => `$${values.push(value)}`;
    const parts = [`select * from json_to_recordset(${bind(this.toJson(groups))}) as g (${this.columns})`];
    if (this.spilled) parts.push('select * from spilled');
    for (const sign of [1, -1]) {
      const signed = cells.filter((cell) => cell.sign === sign);
      if (signed.length === 0) continue;
      const amounts = [...MEASURES, 'amount'].map((measure) => (sign > 0 ? measure : `-${measure} as ${measure}`));
      // There are cells only if a facet has all these labels, so each is the name of a column.
      const tests = Object.entries(filters).map(([label, any = []]) =>
        any.length === 1 ? `and ${label} = ${bind(any[0])}` : `and ${label} = any (${bind(any)})`,
      );
      const lists = (['facet', 'startMs', 'periodMs'] as const).map((field) => bind(signed.map((cell) => cell[field])));
      parts.push(`select c.period, r.* from unnest(${lists[0]}::smallint[], ${lists[1]}::bigint[], ${lists[2]}::bigint[])
        c (facet, start_ms, period), lateral (
          select ${[...this.groupBy, 'resource', ...amounts].join(', ')} from earmark.rollups
          where facet = c.facet and start_ms = c.start_ms ${tests.join(' ')} offset 0
        ) r`);
    }
    const keys = ['period', ...this.keys].join(', ');
    const byCost = `coalesce(cost, 0) desc, ${keys}`;
    const order = costliestFirst ? byCost : `period, ${byCost}`;
    const sums = MEASURES.map((measure) => `sum(${measure}) as ${measure}`).join(', ');
    const source = `(${parts.join(' union all ')}) parts`;
    // Ranking many groups by cost alone, and summing the rest only for those chosen, is quicker than summing everything.
    // "is true" makes the choice a hash that is built once, whatever the planner guesses of the sizes.
    const chosen =
      costliestFirst && limit !== undefined
        ? `where ((${keys}) in (select ${keys} from ${source} group by ${keys} having sum(lines) <> 0
             order by coalesce(sum(cost), 0) desc, ${keys} limit ${bind(offset + limit)})) is true`
        : '';
    const most = `${bind(maxResources)}::integer`;
    const summed = `select ${keys}, ${sums}, json_object_agg(resource, amount::text) filter (where amount <> 0) as resources,
        count(*) filter (where amount <> 0) > ${most} as more
      from (select ${keys}, resource, ${sums}, sum(amount) as amount from ${source} ${chosen} group by ${keys}, resource) r
      group by ${keys} having sum(lines) <> 0`;
    const kept =
      topOfPeriod === undefined
        ? `(${summed}) s`
        : `(select *, row_number() over (partition by period order by ${byCost}) as place from (${summed}) s) s
           where place <= ${bind(topOfPeriod)}`;
    await this.database.query(
      `declare summed no scroll cursor for
       select period::float8, array[${this.keys.join(', ')}]::text[] as labels, ${MEASURES.join(', ')}, more as "moreResources",
         case when more then (
           select json_object_agg(key, value) from (select * from json_each(resources) order by key collate "C" limit ${most}) r
         ) else resources end as resources
       from (select * from ${kept} order by ${order} offset ${bind(offset)} limit ${bind(limit)}) page order by ${order}`,
      values,
    );
    for (let rows; !rows || rows.length === FETCH_ROWS;) {
      rows = await this.database.query<Summed>(`fetch ${FETCH_ROWS} from summed`);
      yield* rows;
    }
  }

  private toJson(groups: readonly Group[]): string {
    const rows = groups.flatMap(({ startMs, values, measures, resources }) => {
      const rowOf = (resource: string): Record<string, unknown> => {
        const row: Record<string, unknown> = { period: startMs, resource };
        this.keys.forEach((key, index) => (row[key] = values[index]));
        return row;
      };
      const row = rowOf('');
      MEASURES.forEach((measure, index) => measures[index] !== 0n && (row[measure] = String(measures[index])));
      return [row, ...[...(resources ?? [])].map(([name, amount]) => ({ ...rowOf(name), amount: String(amount) }))];
    });
    return JSON.stringify(rows);
  }
}
