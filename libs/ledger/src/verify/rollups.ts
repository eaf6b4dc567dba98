import { formatMoney } from '#contracts/money';
import { Rollup } from '#domain/spend/rollup';
import { BLOCK_POSITIONS } from '#domain/spend/spend-blocks';
import {
  ADD_COUNTED_ROLLUPS,
  COMPARED,
  copyProjection,
  driftedBlocks,
  type DriftedSum,
  driftedSums,
  LABELS,
} from '#postgres/projection-drift';
import { ROLL_UP, ROLLUP_READER } from '#postgres/projections';
import type { LongJob } from '#postgres/long-job';
import type { Ledger } from '../ledger.js';
import { rollupReader, takeRows } from '../projections/rollups.js';
import type { Verifier, Finding } from './verifier.js';
import { readerFindings, rebuilding } from './projection.js';

const check = 'rollups';

/** Bounds on what is buffered before it is flushed to a scratch table. */
const MAX_GROUPS = 8000;
const MAX_POSITIONS = 1_000_000;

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

/** Compares the rollups with the log up to their reader's position, so a reader's lag is not reported as drift. */
export async function rollupsVerifier(ledger: Ledger, job: LongJob, replaying: boolean): Promise<Verifier> {
  const at = await copyProjection(job, ROLLUP_READER, ['rollups', 'spend_blocks']);
  // If the rollups are empty, a replay builds them during this scan. If a worker gets ahead, these writes are no-ops.
  const building = replaying && at.position <= 0;
  const end = building ? at.head : Math.min(at.position, at.head);
  const rollup = new Rollup();
  const rebuild = rebuilding(ledger, rollupReader(ledger.database));
  let flushed = Math.min(at.position, 0);
  return {
    async read(events, position) {
      if (flushed >= end) return;
      for (const event of events) if (event.position <= end) rollup.add(event);
      if (position < end && rollup.size < MAX_GROUPS && position - flushed < MAX_POSITIONS) return;
      const after = flushed;
      flushed = Math.min(position, end);
      const rows = await takeRows(rollup, flushed);
      await (building
        ? job.write(ROLL_UP, [after, flushed, ...rows, 0])
        : job.write(ADD_COUNTED_ROLLUPS, [job.id, ...rows]));
    },
    async *findings() {
      yield* readerFindings(check, at);
      for await (const sums of driftedSums(job)) yield* sums.map(sumFinding);
      for await (const blocks of driftedBlocks(job))
        for (const { block } of blocks)
          yield { check, message: `The summary of the block after position ${block * BLOCK_POSITIONS} is wrong.` };
    },
    rebuild: (drifted, progress) => rebuild(drifted && !building, progress),
  };
}
