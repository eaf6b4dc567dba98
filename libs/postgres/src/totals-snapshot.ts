import type { Total } from '#domain/limits/counter-changes';
import { type Queryable, readPages, transaction } from './database.js';
import { type LedgerState, readLedgerState } from './read-events.js';

/** The log's count minus the stored total, for one counter. */
export interface TotalDrift extends Total {
  readonly counter: string;
  /** What `totals` had. */
  readonly stored: Total;
}

function columns(totals: Iterable<readonly [string, Total]>): [string[], bigint[], bigint[]] {
  const entries = [...totals];
  return [
    entries.map(([counter]) => counter),
    entries.map(([, { used }]) => used),
    entries.map(([, { held }]) => held),
  ];
}

/** A copy of `totals` at one position, in a temporary table, for comparison with a recount of the log. */
export class TotalsSnapshot {
  private constructor(
    private readonly session: Queryable,
    /** The ledger when its totals were copied. */
    readonly state: LedgerState,
  ) {}

  /** Copies the totals of the given shapes, or all. The snapshot is over when this returns. */
  static async open(session: Queryable, shapeIds?: readonly string[], owner?: string): Promise<TotalsSnapshot> {
    await session.query(`drop table if exists pg_temp.recount;
      create temporary table recount (counter text collate "C", stored boolean, used numeric, held numeric)`);
    const prefixes = shapeIds?.map((id) => (owner === undefined ? id : `${id}\x1f${owner}`));
    const state = await transaction(
      session,
      async () => {
        const copy = 'insert into recount select counter, true, used, held from earmark.totals';
        if (!prefixes) await session.query(`${copy} where counter <> ''`);
        for (const prefix of prefixes ?? [])
          await session.query(`${copy} where counter >= $1 and counter < $1 || ' '`, [prefix]);
        return readLedgerState(session);
      },
      'isolation level repeatable read',
    );
    return new TotalsSnapshot(session, state);
  }

  async add(counted: ReadonlyMap<string, Total>): Promise<void> {
    await this.session.query(
      'insert into recount select counter, false, used, held from unnest($1::text[], $2::numeric[], $3::numeric[]) c (counter, used, held)',
      columns(counted),
    );
  }

  async *drifts(): AsyncGenerator<TotalDrift[]> {
    const query = `select * from (
      select counter, sum(case when stored then -used else used end) as used, sum(case when stored then -held else held end) as held,
        coalesce(sum(used) filter (where stored), 0) as stored_used, coalesce(sum(held) filter (where stored), 0) as stored_held
      from recount group by counter) t where used <> 0 or held <> 0`;
    type Row = Record<'counter' | 'used' | 'held' | 'stored_used' | 'stored_held', string>;
    for await (const rows of readPages<Row>(this.session, query)) {
      yield rows.map((row) => ({
        counter: row.counter,
        used: BigInt(row.used),
        held: BigInt(row.held),
        stored: { used: BigInt(row.stored_used), held: BigInt(row.stored_held) },
      }));
    }
  }

  /** Adds the differences, so that what live traffic has counted since the snapshot is kept. */
  async correct(drifts: readonly TotalDrift[]): Promise<void> {
    await this.session.query(
      'select earmark.correct_totals($1, $2, $3)',
      columns(drifts.map((each) => [each.counter, each])),
    );
  }
}

/** Notes that a rebuild has begun, so that `markComplete` can tell whether the table was emptied again meanwhile. */
export async function markRebuilding(session: Queryable): Promise<void> {
  await session.query("insert into earmark.totals values ('', 0, 0, 0) on conflict do nothing");
}

export async function markComplete(session: Queryable): Promise<boolean> {
  return (await session.query("update earmark.totals set used = 1 where counter = '' returning true")).length > 0;
}
