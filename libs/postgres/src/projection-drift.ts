import { MEASURES } from '#domain/spend/spend-sums';
import type { LongJob, Pages } from './long-job.js';
import { type ReaderPosition, readerPositions } from './readers.js';

/** Copies a reader's tables to their scratch tables, and gives the position that the copies are at. */
export function copyProjection(job: LongJob, reader: string, tables: readonly string[]): Promise<ReaderPosition> {
  return job.copy(async (snapshot) => {
    await snapshot.query(`lock ${tables.map((table) => `earmark.${table}`).join(', ')} in access share mode`);
    const [at] = (await readerPositions(snapshot, [reader])) as [ReaderPosition];
    for (const table of at.position > 0 ? tables : [])
      await snapshot.query(`insert into earmark.scratch_${table} select $1, true, * from earmark.${table}`, [job.id]);
    return at;
  });
}

/** Names the job's rows of a scratch table `stored_rows` and `counted_rows`. */
const withRowsOf = (table: string): string => `with
  stored_rows as not materialized (select * from earmark.scratch_${table} where job = $1 and stored),
  counted_rows as not materialized (select * from earmark.scratch_${table} where job = $1 and not stored)`;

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

export const ADD_COUNTED_ROLLUPS = `
  with sums as (
    insert into earmark.scratch_rollups
    select $1, false, r.* from unnest(earmark.split($2)) slice, earmark.rollup_rows(slice::json) r
  )
  insert into earmark.scratch_spend_blocks select $1, false, * from json_populate_recordset(null::earmark.spend_blocks, $3)`;

const fieldsOf = (row: string): string =>
  [...LABELS, ...COMPARED.map(({ name }) => name)].map((field) => `${row}.${field}`).join(', ');

/** Most rows are counted in one piece that equals the stored row. Only the others are added up, which is slow. */
const DRIFTED_SUMS = `${withRowsOf('rollups')}, unmatched as (
    select ${PRIMARY_KEY} from counted_rows group by ${PRIMARY_KEY} having count(*) > 1
    union all
    select ${PRIMARY_KEY} from stored_rows s full join counted_rows c using (${PRIMARY_KEY})
    where (${fieldsOf('s')}) is distinct from (${fieldsOf('c')})
  )
  select start_ms::float8 as "startMs", array[${LABELS.join(', ')}] as labels,
    array[${COMPARED.map(({ stored }) => stored).join(', ')}]::text[] as stored,
    array[${COMPARED.map(({ counted }) => counted).join(', ')}]::text[] as counted
  from earmark.scratch_rollups
  where job = $1 and (${PRIMARY_KEY}) in (select * from unmatched)
  group by ${KEY} having ${COMPARED.map(({ stored, counted }) => `${stored} <> ${counted}`).join(' or ')}`;

const DRIFTED_BLOCKS = `${withRowsOf('spend_blocks')}
  select block::float8 from stored_rows s full join counted_rows c using (block)
  where (s.first_ms, s.last_ms, s.labels) is distinct from (c.first_ms, c.last_ms, c.labels)`;

/** The expiry recorded for an ended reservation. Expiries only rise, so an operation's greatest is its current one. */
export const ENDED = Number.MAX_SAFE_INTEGER;

const DRIFTED_RESERVATIONS = `${withRowsOf('open_reservations')}
  select tenant_id, operation_id, s.expires_at_ms::float8 as stored, c.expires_at_ms::float8 as counted
  from stored_rows s full join (
    select tenant_id, operation_id, max(expires_at_ms) as expires_at_ms from counted_rows
    group by tenant_id, operation_id having max(expires_at_ms) < ${ENDED}
  ) c using (tenant_id, operation_id)
  where s.expires_at_ms is distinct from c.expires_at_ms`;

export const ADD_COUNTED_RESERVATIONS = `insert into earmark.scratch_open_reservations
  select $1, false, * from json_populate_recordset(null::earmark.open_reservations, $2)`;

export type DriftedSum = { startMs: number } & Record<'labels' | 'stored' | 'counted', string[]>;
type DriftedReservation = Record<'tenant_id' | 'operation_id', string> & Record<'stored' | 'counted', number | null>;

export const driftedSums = (job: LongJob): Pages<DriftedSum> => job.pages(DRIFTED_SUMS);
export const driftedBlocks = (job: LongJob): Pages<{ block: number }> => job.pages(DRIFTED_BLOCKS);
export const driftedReservations = (job: LongJob): Pages<DriftedReservation> => job.pages(DRIFTED_RESERVATIONS);
