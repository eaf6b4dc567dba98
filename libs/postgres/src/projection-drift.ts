import { MEASURES } from '#domain/spend/spend-sums';
import { type Pages, type Queryable, readPages, transaction } from './database.js';
import { type ReaderPosition, readerPositions } from './readers.js';

/**
 * Copies a reader's tables to `stored_<table>`, and makes an empty `counted_<table>` beside each, for the session.
 * Gives the position that the copies are at. The snapshot is over when this returns.
 */
export function copyProjection(session: Queryable, reader: string, tables: readonly string[]): Promise<ReaderPosition> {
  const copy = async (): Promise<ReaderPosition> => {
    await session.query(`lock ${tables.map((table) => `earmark.${table}`).join(', ')} in access share mode`);
    const [at] = (await readerPositions(session, [reader])) as [ReaderPosition];
    for (const table of tables) {
      await session.query(`create temporary table stored_${table} as select * from earmark.${table} where ${at.position > 0};
        create temporary table counted_${table} (like stored_${table})`);
    }
    return at;
  };
  return transaction(session, copy, 'isolation level repeatable read');
}

export const LABELS = ['tenant_id', 'user_id', 'team_id', 'class', 'provider', 'model', 'outcome', 'resource'];
const PRIMARY_KEY = 'facet, start_ms, tenant_id, user_id, rest';
const KEY = ['facet', 'start_ms', ...LABELS, 'rest'].join(', ');
export const COMPARED = [
  ...[...MEASURES, 'amount'].map((measure) => [measure, `sum(${measure})`] as const),
  ['first_ms', 'min(first_ms)'] as const,
  ['last_ms', 'max(last_ms)'] as const,
].map(([name, total]) => ({
  name,
  stored: `coalesce(${total} filter (where stored), 0)`,
  counted: `coalesce(${total} filter (where not stored), 0)`,
}));

export const ADD_COUNTED_ROLLUPS = `with sums as (insert into counted_rollups select r.* from unnest(earmark.split($1)) slice, earmark.rollup_rows(slice::json) r)
  insert into counted_spend_blocks select * from json_populate_recordset(null::counted_spend_blocks, $2)`;

/** Most rows are counted in one piece that equals the stored row. Only the others are added up, which is slow. */
const DRIFTED_SUMS = `
  with unmatched as (
    select ${PRIMARY_KEY} from counted_rollups group by ${PRIMARY_KEY} having count(*) > 1
    union all
    select ${PRIMARY_KEY} from stored_rollups s full join counted_rollups c using (${PRIMARY_KEY})
    where row(s.*) is distinct from row(c.*)
  )
  select start_ms::float8 as "startMs", array[${LABELS.join(', ')}] as labels,
    array[${COMPARED.map(({ stored }) => stored).join(', ')}]::text[] as stored,
    array[${COMPARED.map(({ counted }) => counted).join(', ')}]::text[] as counted
  from (select true as stored, * from stored_rollups union all select false, * from counted_rollups) r
  where (${PRIMARY_KEY}) in (select * from unmatched)
  group by ${KEY} having ${COMPARED.map(({ stored, counted }) => `${stored} <> ${counted}`).join(' or ')}`;

const DRIFTED_BLOCKS = `
  select block::float8 from stored_spend_blocks s full join counted_spend_blocks c using (block)
  where (s.first_ms, s.last_ms, s.labels) is distinct from (c.first_ms, c.last_ms, c.labels)`;

/** The expiry recorded for an ended reservation. Expiries only rise, so an operation's greatest is its current one. */
export const ENDED = Number.MAX_SAFE_INTEGER;

const DRIFTED_RESERVATIONS = `
  select tenant_id, operation_id, s.expires_at_ms::float8 as stored, c.expires_at_ms::float8 as counted
  from stored_open_reservations s full join (
    select tenant_id, operation_id, max(expires_at_ms) as expires_at_ms from counted_open_reservations
    group by tenant_id, operation_id having max(expires_at_ms) < ${ENDED}
  ) c using (tenant_id, operation_id)
  where s.expires_at_ms is distinct from c.expires_at_ms`;

export const ADD_COUNTED_RESERVATIONS =
  'insert into counted_open_reservations select * from json_populate_recordset(null::counted_open_reservations, $1)';

export type DriftedSum = { startMs: number } & Record<'labels' | 'stored' | 'counted', string[]>;
type DriftedReservation = Record<'tenant_id' | 'operation_id', string> & Record<'stored' | 'counted', number | null>;

export const driftedSums = (session: Queryable): Pages<DriftedSum> => readPages(session, DRIFTED_SUMS);
export const driftedBlocks = (session: Queryable): Pages<{ block: number }> => readPages(session, DRIFTED_BLOCKS);
export const driftedReservations = (session: Queryable): Pages<DriftedReservation> =>
  readPages(session, DRIFTED_RESERVATIONS);

/** Comparing whole tables needs more memory for sorts and hashes than Postgres gives by default. */
export async function raiseWorkMemory(session: Queryable): Promise<void> {
  await session.query("set work_mem = '64MB'");
}
