import { setTimeout as sleep } from 'node:timers/promises';
import { startKafka } from '#stack/kafka';
import { inBatches } from './load.js';
import type { Bench } from './part.js';
import { figure, median, row, type Row, timedMs } from './report.js';
import type { Service } from './rig.js';
import { STANDARD } from './workload.js';

const POLL_MS = 50;
const MAX_DRAIN_MS = 120_000;

/** How many events the relay has yet to send. */
async function lagOf(service: Service): Promise<number> {
  const { head, sent } = await service.call<{ head: number; sent: number }>('GET', '/v1/relay');
  return head - sent;
}

async function drained(service: Service): Promise<void> {
  for (const deadlineMs = performance.now() + MAX_DRAIN_MS; (await lagOf(service)) > 0; await sleep(POLL_MS))
    if (performance.now() > deadlineMs) throw new Error('The relay did not catch up.');
}

interface Round {
  /** Events a second that full load writes, while the relay runs beside it. */
  readonly written: number;
  /** The most events that the relay was behind by under that load. */
  readonly lag: number;
  /** Events a second that the relay sends from a backlog, with no other load. */
  readonly drain: number;
}

export async function relayRound(service: Service, seconds: number): Promise<Round> {
  const first = await service.head();
  let lag = 0;
  const load = timedMs(() => inBatches(service, seconds));
  while ((await Promise.race([load, sleep(POLL_MS)])) === undefined) lag = Math.max(lag, await lagOf(service));
  const events = (await service.head()) - first;
  await drained(service);
  await service.quiesce();

  await service.call('POST', '/v1/relay', { from: first + 1 });
  const drainMs = await timedMs(() => drained(service));
  return { written: (events * 1000) / (await load), lag, drain: (events * 1000) / drainMs };
}

export async function* relay({ rig, pace, earmark }: Bench): AsyncGenerator<Row> {
  const kafka = await startKafka();
  try {
    const service = await rig.service(STANDARD, { EARMARK_KAFKA_BROKERS: kafka.brokers.join() });
    const topRate = async (): Promise<number> => {
      const first = await earmark.head();
      const elapsedMs = await timedMs(() => inBatches(earmark, pace.seconds));
      await earmark.quiesce();
      return (((await earmark.head()) - first) * 1000) / elapsedMs;
    };
    const rounds: (Round & { top: number })[] = [];
    // The first round only warms up.
    while (rounds.length <= pace.rounds)
      rounds.push({ top: await topRate(), ...(await relayRound(service, pace.seconds)) });
    const typical = (name: keyof Round | 'top'): number => median(rounds.slice(1).map((each) => each[name]));
    const [top, drain, written, lag] = [typical('top'), typical('drain'), typical('written'), typical('lag')];

    const rates = `${figure(drain)} events/s; \`/v1/batch\` without Kafka writes ${figure(top)}/s`;
    yield row('The relay, from a backlog', rates, drain / top, '×', { atLeast: 1 });
    const behind = `${figure(lag)} events, while ${figure(written)}/s are written`;
    yield row("The relay's greatest lag under full load", behind, (lag * 1000) / written, ' ms');
    await service.verifyAndStop();
  } finally {
    await kafka.stop();
  }
}
