import { join, resolve } from 'node:path';
import { startKafka } from '#stack/kafka';
import { inBatches, loneLatencies, perRequest } from './load.js';
import type { Bench } from './part.js';
import { relayRound } from './relay.js';
import { alternate, type Bound, median, ratio, type Row } from './report.js';
import type { Service } from './rig.js';
import { STANDARD, type Workload } from './workload.js';

const BASELINE = 'the baseline';
const ADMISSION = { atLeast: 0.9 };

type Measure = (service: Service, seconds: number) => Promise<number>;

const WORKLOADS: [string, Partial<Workload>][] = [
  ['A flood of refused requests', { broke: true }],
  ['1,000,000 users', { users: 1_000_000 }],
  ['20 rules a request', { moreRules: 14 }],
  ['The mixed workload', { mixed: true }],
];

/** Measures this build beside another checkout's, each with a ledger of its own on the same servers. */
export async function* baseline({ rig, pace, baselineDir }: Bench): AsyncGenerator<Row> {
  if (baselineDir === undefined) return;
  const program = join(resolve(baselineDir), 'dist/apps/cli/src/main.js');

  async function compare(what: string, measure: Measure, bound?: Bound, workload = STANDARD, env = {}): Promise<Row> {
    const [ours, theirs] = [await rig.service(workload, env), await rig.service(workload, env, program)];
    const runs = await alternate(pace, {
      ours: (seconds) => measure(ours, seconds),
      [BASELINE]: (seconds) => measure(theirs, seconds),
    });
    await Promise.all([ours.verifyAndStop(), theirs.stop()]);
    return ratio(what, runs.ours, runs[BASELINE], bound);
  }

  yield await compare('One request per HTTP call', perRequest, ADMISSION);
  yield await compare('`/v1/batch`', inBatches, ADMISSION);
  const lone: Measure = async (service, seconds) => 1000 / median(await loneLatencies(service, seconds));
  yield await compare('One caller', lone, ADMISSION);
  for (const [what, workload] of WORKLOADS)
    yield await compare(what, perRequest, ADMISSION, { ...STANDARD, ...workload });

  const kafka = await startKafka();
  try {
    const drain: Measure = async (service, seconds) => (await relayRound(service, seconds)).drain;
    const env = { EARMARK_KAFKA_BROKERS: kafka.brokers.join() };
    yield await compare('Events relayed from a backlog', drain, undefined, STANDARD, env);
  } finally {
    await kafka.stop();
  }
}
