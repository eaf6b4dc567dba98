import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { Redis } from 'ioredis';
import pg from 'pg';
import { DAY_MS } from '#domain/limits/window';
import { peakMegabytes } from './footprint.js';
import { HISTORY_DAYS, taskCount, writeHistory } from './history.js';
import { perRequest } from './load.js';
import type { Bench } from './part.js';
import { figure, median, quantile, type Row, row, timedMs } from './report.js';
import { CLI, type Service, sql } from './rig.js';
import { against } from './shapes.js';
import { MODELS, tenantName } from './workload.js';

const QUERY_RUNS = 40;
const RECONCILE_ROWS = 100_000;

async function p95(run: () => Promise<unknown>): Promise<number> {
  const times: number[] = [];
  while (times.length < QUERY_RUNS) times.push(await timedMs(run));
  return quantile(times, 0.95);
}

async function* queries(service: Service, events: number): AsyncGenerator<Row> {
  const fromMs = Date.now() - HISTORY_DAYS * DAY_MS;
  const from = new Date(fromMs).toISOString().slice(0, 10);
  const spend = (query: string): Promise<unknown> => service.call('GET', `/v1/spend?from=${from}&${query}`);
  const raw = (group: string, rest = ''): string =>
    `select ${group}, sum((data -> 'usage' ->> 'cost')::numeric) from earmark.events where type = 'AttemptCharged' and time >= '${from}' ${rest}`;
  const attribute = (name: string): string => `data -> 'attributes' ->> '${name}'`;
  const cases: [string, () => Promise<unknown>, string?][] = [
    ["A month's spend by model", () => spend('group_by=model'), raw(attribute('model'), 'group by 1')],
    ["A month's spend by day", () => spend('interval=day'), raw("date_trunc('day', time)", 'group by 1')],
    [
      "A month's top users",
      () => spend('group_by=user_id&top=10'),
      raw(attribute('user_id'), 'group by 1 order by 2 desc limit 10'),
    ],
    [
      "One task's cost",
      () => spend(`task_id=task-${Math.floor(Math.random() * taskCount(events))}`),
      raw('1', `and ${attribute('task_id')} = 'task-7'`),
    ],
    [
      "The console's first view, its requests together",
      () =>
        Promise.all([
          ...['', 'interval=day&group_by=model', 'group_by=tenant_id&top=10'].map(spend),
          ...['balances', `refusals?from=${from}T00:00:00Z`].map((path) => service.call('GET', `/v1/${path}`)),
        ]),
    ],
  ];
  for (const [what, run, rawSql] of cases) {
    const ms = await p95(run);
    const rawMs = rawSql && (await timedMs(() => sql(service.databaseUrl, rawSql)));
    const figures = rawMs ? `${figure(rawMs / ms)}× as fast as ${figure(rawMs)} ms on raw events` : '';
    const result = row(`… ${what}, p95`, figures, ms, ' ms', { atMost: 100 });
    yield { ...result, met: result.met && (!rawMs || rawMs / ms >= 20) };
  }
}

/** Events a second for a script that only reads and parses them. */
async function bareRate(service: Service): Promise<number> {
  const client = new pg.Client(service.databaseUrl);
  await client.connect();
  const head = await service.head();
  const ms = await timedMs(async () => {
    for (let after = 0; after < head; after += 5000) {
      await client.query(
        'select * from earmark.events where position > $1 and position <= $1 + 5000 order by position',
        [after],
      );
    }
  });
  await client.end();
  return (head * 1000) / ms;
}

function start(service: Service, args: string[]): { peak: () => number; done: Promise<void>; stop: () => void } {
  const child = spawn(process.execPath, [CLI, ...args], { env: service.env, stdio: 'ignore' });
  let peak = 0;
  const watching = setInterval(() => (peak = peakMegabytes(child.pid ?? 0) || peak), 200);
  const done = once(child, 'exit').then(([code]) => {
    clearInterval(watching);
    if (code && !child.killed) throw new Error(`earmark ${args.join(' ')} exited with ${code}.`);
  });
  return { peak: () => peak, done, stop: () => child.kill() };
}

async function* passes({ rig, pace }: Bench, service: Service): AsyncGenerator<Row> {
  const bare = await bareRate(service);
  const file = join(rig.dir, 'events.jsonl');
  for (const args of [['export', 'events', '-o', file], ['replay'], ['verify']]) {
    const alone = await perRequest(service, pace.seconds);
    const beside = start(service, args);
    const rates = [
      await perRequest(service, pace.seconds),
      await perRequest(service, pace.seconds),
      await perRequest(service, pace.seconds),
    ];
    beside.stop();
    await beside.done;
    yield row(
      `… admission during \`${args[0]}\``,
      `${figure(median(rates))}/s; alone ${figure(alone)}/s`,
      median(rates) / alone,
      '×',
      { atLeast: 0.4 },
    );

    const [head, run] = [await service.head(), start(service, args)];
    const rate = (head * 1000) / (await timedMs(() => run.done));
    const figures = `${figure(rate)} events/s in ${figure(run.peak())} MB; a bare script ${figure(bare)}/s`;
    yield row(`… \`${args[0]}\``, figures, rate / bare, '×', { atLeast: 0.5 });
    await rm(file, { force: true });
  }
}

async function afterFlush({ rig }: Bench, service: Service): Promise<Row> {
  const redis = new Redis(rig.redis.url);
  await redis.flushall();
  redis.disconnect();
  // It fits the limit, but not what is left of it: only the history can refuse it.
  const body = {
    tenant_id: tenantName(0),
    operation_id: 'after-flush',
    subject: { user_id: 'user-0' },
    estimate: { cost: '999999.99' },
  };
  let answer = '';
  const ms = await timedMs(() =>
    service.call('POST', '/v1/reservations', body).catch((error: Error) => (answer = error.message)),
  );
  if (!answer.includes('budget_exhausted')) throw new Error(`The decision after the flush was wrong: ${answer}`);
  return row('… first right decision after Redis is flushed', '', ms, ' ms', { atMost: 1000 });
}

async function reconcile({ rig }: Bench, service: Service): Promise<Row> {
  const file = join(rig.dir, 'invoice.csv');
  const day = (index: number): string =>
    new Date(Date.now() - (1 + (index % HISTORY_DAYS)) * DAY_MS).toISOString().slice(0, 10);
  const rows = Array.from(
    { length: RECONCILE_ROWS },
    (_, index) => `${day(index)},${MODELS[(index >> 5) % MODELS.length]},0.${300 + (index % 97)}\n`,
  );
  await writeFile(file, ['date,model,amount\n', ...rows].join(''));
  // The amounts are made up, so it finds differences and exits with 1.
  const ms = await timedMs(() =>
    service.cli('reconcile', file).catch((error: { code: number }) => error.code === 1 || Promise.reject(error)),
  );
  return row(`… \`reconcile\` of ${figure(RECONCILE_ROWS)} rows`, '', ms / 1000, ' s', { atMost: 10 });
}

export async function* large(bench: Bench): AsyncGenerator<Row> {
  const { rig, events } = bench;
  const service = await rig.service();
  await writeHistory(rig, service, events);
  yield await against(bench, service, `With ${figure(events)} events stored: admission`, { atLeast: 0.8 });
  yield await afterFlush(bench, service);
  yield* queries(service, events);
  yield await reconcile(bench, service);
  yield* passes(bench, service);
  await service.stop();
}
