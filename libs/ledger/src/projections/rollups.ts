import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { Rollup } from '#domain/spend/rollup';
import { BLOCK_POSITIONS, wholeBlocks } from '#domain/spend/spend-blocks';
import type { Queryable } from '#postgres/database';
import { ROLL_UP, ROLLUP_READER } from '#postgres/projections';
import { scanSpendEvents } from '#postgres/spend-events';
import type { Ledger } from '../ledger.js';
import type { BackgroundJob } from './background-jobs.js';
import { following, type LogReader } from './log-reader.js';

/** Groups held in memory before they are written. */
const MAX_GROUPS = 4000;

/** Admission shares the event loop, and perhaps the cores of Postgres. So a step works in short pieces, with rests between. */
const MAX_BUSY_MS = 0.7;

/** The further behind the reader is, the less it rests: not at all from 100,000 positions. */
const restMsFor = (positions: number): number => Math.min(10, Math.floor(100_000 / positions));

const rest = (ms: number): Promise<void> => (ms > 0 ? sleep(ms) : nextTurn());

/** Empties a rollup that has reached the position. Gives its sums and its blocks as `earmark.roll_up` takes them. */
export async function takeRows(rollup: Rollup, position: number, restMs = 0): Promise<[sums: Buffer, blocks: string]> {
  // As bytes, so that sending them is one quick copy.
  const slices = [];
  let sinceMs = performance.now();
  for (const rows of rollup.takeSums()) {
    if (rows.length > 0) slices.push(Buffer.from(`\x1e${JSON.stringify(rows)}`));
    if (performance.now() - sinceMs < MAX_BUSY_MS) continue;
    await rest(restMs);
    sinceMs = performance.now();
  }
  return [Buffer.concat(slices), JSON.stringify(rollup.takeBlocks(position))];
}

/** Keeps the spend rollups. A busy user or model costs one write a step, however many charges it had. */
export function rollupReader(database: Queryable): LogReader {
  return {
    name: ROLLUP_READER,
    maxStep: 200_000,
    gatherMs: 1400,
    advancesItself: true,
    async step({ after, to }, stopping) {
      const rollup = new Rollup(after);
      const restMs = restMsFor(to - after);
      // A block is summed up by the step that completes it, so that step reads the block from its start.
      const start = wholeBlocks(to) > wholeBlocks(after) ? wholeBlocks(after) * BLOCK_POSITIONS : after;
      let reached = to;
      for await (const page of scanSpendEvents(database, start, to)) {
        await rest(restMs);
        for (const event of page.events) rollup.add(event);
        reached = Math.max(after, page.position);
        if (rollup.size >= MAX_GROUPS || stopping.aborted) break;
      }
      await database.query(ROLL_UP, [after, reached, ...(await takeRows(rollup, reached, restMs)), restMs], {
        timeoutMs: after <= 0 ? 0 : 30_000,
      });
      return reached;
    },
  };
}

export const rollups = (ledger: Ledger): BackgroundJob => following(ledger, rollupReader(ledger.database));
