import type { Total } from '#domain/limits/counter-changes';
import type { LongJob } from './long-job.js';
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

/** A copy of `totals` at one position, in a scratch table, for comparison with a recount of the log. */
export class TotalsSnapshot {
  private constructor(
    private readonly job: LongJob,
    /** The ledger when its totals were copied. */
    readonly state: LedgerState,
  ) {}

  /** Copies the totals of the given shapes, or all. The snapshot is over when this returns. */
  static async open(job: LongJob, shapeIds?: readonly string[], owner?: string): Promise<TotalsSnapshot> {
    const prefixes = shapeIds?.map((id) => (owner === undefined ? id : `${id}\x1f${owner}`));
    const state = await job.copy(async (snapshot) => {
      // Without the lock, a truncate would empty the totals even for this snapshot.
      await snapshot.query('lock earmark.totals in access share mode');
      const copy = 'insert into earmark.scratch_totals select $1, true, counter, used, held from earmark.totals';
      if (!prefixes) await snapshot.query(`${copy} where counter <> ''`, [job.id]);
      for (const prefix of prefixes ?? [])
        await snapshot.query(`${copy} where counter >= $2 and counter < $2 || ' '`, [job.id, prefix]);
      return readLedgerState(snapshot);
    });
    return new TotalsSnapshot(job, state);
  }

  async add(counted: ReadonlyMap<string, Total>): Promise<void> {
    await this.job.query(
      'insert into earmark.scratch_totals select $1, false, * from unnest($2::text[], $3::numeric[], $4::numeric[])',
      [this.job.id, ...columns(counted)],
    );
  }

  async *drifts(): AsyncGenerator<TotalDrift[]> {
    const query = `select counter, used::text, held::text, stored_used::text, stored_held::text from (
      select counter, sum(case when stored then -used else used end) as used, sum(case when stored then -held else held end) as held,
        coalesce(sum(used) filter (where stored), 0) as stored_used, coalesce(sum(held) filter (where stored), 0) as stored_held
      from earmark.scratch_totals where job = $1 group by counter) t where used <> 0 or held <> 0`;
    type Row = Record<'counter' | 'used' | 'held' | 'stored_used' | 'stored_held', string>;
    for await (const rows of this.job.pages<Row>(query)) {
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
    await this.job.query('select earmark.correct_totals($1, $2, $3, $4)', [
      this.job.id,
      ...columns(drifts.map((each) => [each.counter, each])),
    ]);
  }
}

/** Notes that a rebuild has begun, so that `markComplete` can tell whether the table was emptied again meanwhile. */
export async function markRebuilding(job: LongJob): Promise<void> {
  await job.query("insert into earmark.totals values ('', 0, 0, 0) on conflict do nothing");
}

export async function markComplete(job: LongJob): Promise<boolean> {
  const mark = "update earmark.totals set used = 1 where counter = '' and earmark.confirm_job($1) returning true";
  return (await job.query(mark, [job.id])).length > 0;
}
