import { perRequest } from './load.js';
import type { Bench } from './part.js';
import { alternate, type Bound, ratio, type Row } from './report.js';
import type { Service } from './rig.js';
import { STANDARD, type Workload } from './workload.js';
import { Database } from '#postgres/database';
import pino from 'pino';

const BASE = 'the standard workload';
const MOST = { atLeast: 0.6 };

const WORKLOADS: [string, Partial<Workload>, Bound | undefined][] = [
  ['A flood of refused requests', { broke: true }, { atLeast: 1 }],
  ['One hot tenant', { tenants: 1 }, MOST],
  ['10,000 tenants, each with rules of its own', { tenants: 10_000, users: 10_000, ownRules: true }, MOST],
  ['1,000,000 users', { users: 1_000_000 }, MOST],
  ['A new task budget for every request', { tasks: true }, MOST],
  ['20 rules a request', { moreRules: 14 }, MOST],
  ['Skewed users, mixed sizes, retries, releases and holds left open', { mixed: true }, undefined],
];

export async function against({ pace, earmark }: Bench, other: Service, what: string, bound?: Bound): Promise<Row> {
  const runs = await alternate(pace, {
    other: (seconds) => perRequest(other, seconds),
    [BASE]: (seconds) => perRequest(earmark, seconds),
  });
  return ratio(what, runs.other, runs[BASE], bound);
}

export async function* shapes(bench: Bench): AsyncGenerator<Row> {
  for (const [what, workload, bound] of WORKLOADS) {
    const other = await bench.rig.service({ ...STANDARD, ...workload });
    yield await against(bench, other, what, bound);
    await other.verifyAndStop();
  }
  const pair = await bench.rig.service();
  await pair.addNode(['--role', 'api']);
  yield await against(bench, pair, 'Two api nodes on the same cores', { atLeast: 0.7 });
  await pair.verifyAndStop();
}

/** The load runs for the whole time that the snapshot is open, and is compared only at the end. */
export async function* snapshot(bench: Bench): AsyncGenerator<Row> {
  const held = await bench.rig.service();
  const reader = new Database(held.databaseUrl, pino({ level: 'silent' }));
  yield await reader.snapshot(async (open) => {
    await open.query('select count(*) from earmark.events');
    await perRequest(held, bench.snapshotSeconds);
    return against(bench, held, `After ${bench.snapshotSeconds} s of load with a snapshot open`, { atLeast: 0.5 });
  });
  await reader.close();
  await held.verifyAndStop();
}
