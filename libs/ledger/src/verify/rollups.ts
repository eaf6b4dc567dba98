import { formatMoney } from '#contracts/money';
import { Rollup } from '#domain/spend/rollup';
import { BLOCK_POSITIONS } from '#domain/spend/spend-blocks';
import { MEASURES } from '#domain/spend/spend-sums';
import { copyProjection, insertCounted, streamRows } from '#postgres/projection-copy';
import { ROLL_UP, ROLLUP_READER } from '#postgres/projections';
import type { WriteBehind } from '#postgres/write-behind';
import type { Ledger } from '../ledger.js';
import { rollupReader, takeRows } from '../projections/rollups.js';
import type { Audit, Finding } from './audit.js';
import { readerFindings, rebuilding } from './projection.js';

const check = 'rollups';

/** What is held in memory before it is handed to Postgres. */
const MAX_GROUPS = 8000;
const MAX_POSITIONS = 1_000_000;

const LABELS = ['tenant_id', 'user_id', 'team_id', 'class', 'provider', 'model', 'outcome', 'resource'];
const PRIMARY_KEY = 'facet, start_ms, tenant_id, user_id, rest';
const KEY = ['facet', 'start_ms', ...LABELS, 'rest'].join(', ');
const COMPARED = [
  ...[...MEASURES, 'amount'].map((measure) => [measure, `sum(${measure})`] as const),
  ['first_ms', 'min(first_ms)'] as const,
  ['last_ms', 'max(last_ms)'] as const,
].map(([name, total]) => ({
  name,
  stored: `coalesce(${total} filter (where stored), 0)`,
  counted: `coalesce(${total} filter (where not stored), 0)`,
}));

const ADD_COUNTED = `with sums as (insert into counted_rollups select r.* from unnest(earmark.split($1)) slice, earmark.rollup_rows(slice::json) r)
  ${insertCounted('spend_blocks', '$2')}`;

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

type DriftedSum = { startMs: number } & Record<'labels' | 'stored' | 'counted', string[]>;

function sumFinding({ startMs, labels, stored, counted }: DriftedSum): Finding {
  const named = LABELS.flatMap((label, index) => (labels[index] ? [[label, labels[index]] as const] : []));
  const differences = COMPARED.flatMap(({ name }, index) => {
    const shown = (amount = ''): string =>
      name.endsWith('cost') && /^-?\d+$/.test(amount) ? formatMoney(BigInt(amount)) : amount;
    return stored[index] === counted[index]
      ? []
      : [`${name} is ${shown(stored[index])}, and the log gives ${shown(counted[index])}`];
  });
  const start = new Date(startMs).toJSON();
  const where = named.map(([label, value]) => `${label}=${value}`).join(' ');
  return {
    check,
    message: `${where} from ${start}: ${differences.join('; ')}`,
    scope: Object.fromEntries(named),
    start,
  };
}

/** The rollups are what the log gives up to their reader's position. Being behind is no drift. */
export async function auditRollups(ledger: Ledger, session: WriteBehind, mending: boolean): Promise<Audit> {
  const at = await copyProjection(session, ROLLUP_READER, ['rollups', 'spend_blocks']);
  // With nothing to compare, a replay builds the rollups in this pass. Should a worker get ahead, these writes do nothing.
  const building = mending && at.position <= 0;
  const end = building ? at.head : Math.min(at.position, at.head);
  const rollup = new Rollup();
  const mend = rebuilding(ledger, rollupReader(ledger.database));
  let handed = Math.min(at.position, 0);
  return {
    async read(events, position) {
      if (handed >= end) return;
      for (const event of events) if (event.position <= end) rollup.add(event);
      if (position < end && rollup.size < MAX_GROUPS && position - handed < MAX_POSITIONS) return;
      const after = handed;
      handed = Math.min(position, end);
      const rows = await takeRows(rollup, handed);
      await (building ? session.write(ROLL_UP, [after, handed, ...rows, 0]) : session.write(ADD_COUNTED, rows));
    },
    async *findings() {
      yield* readerFindings(check, at);
      for await (const sum of streamRows<DriftedSum>(session, DRIFTED_SUMS)) yield sumFinding(sum);
      for await (const { block } of streamRows<{ block: number }>(session, DRIFTED_BLOCKS))
        yield { check, message: `The summary of the block after position ${block * BLOCK_POSITIONS} is wrong.` };
    },
    mend: (drifted, progress) => mend(drifted && !building, progress),
  };
}
