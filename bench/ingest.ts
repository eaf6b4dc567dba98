import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { RELAY } from '#ledger/projections/relay';
import { Database } from '#postgres/database';
import { type ReaderPosition, readerPositions } from '#postgres/readers';
import { startKafka } from '#stack/kafka';
import pino from 'pino';
import { inBatches } from './load.js';
import type { Bench } from './part.js';
import { alternate, ratio, type Row, timedMs } from './report.js';
import type { Service } from './rig.js';
import { MODELS, STANDARD, tenantName } from './workload.js';

const BATCHES = '`/v1/batch`';

/** The test broker drops what is past about 5 MB in a partition, and the whole backlog may land in one. */
const MAX_BACKLOG = 10_000;
const CHUNK = 1000;
const POLL_MS = 50;
const IMPORT_ROWS_PER_SECOND = 40_000;

function usage(): { id: string; tenant: string; user: string; model: string; input: number; output: number } {
  const user = Math.floor(Math.random() * STANDARD.users);
  const model = MODELS[Math.floor(Math.random() * MODELS.length)] ?? '';
  return {
    id: randomUUID(),
    tenant: tenantName(user % STANDARD.tenants),
    user: `user-${user}`,
    model,
    input: 500 + user,
    output: 300,
  };
}

function cloudEvent(): string {
  const { id, tenant, user, model, input, output } = usage();
  const data = {
    tenant_id: tenant,
    subject: { user_id: user },
    dimensions: { model },
    usage: { input_tokens: input, output_tokens: output },
  };
  return `${JSON.stringify({ specversion: '1.0', id, source: 'bench', type: 'usage', data })}\n`;
}

/** Records a second that are booked and relayed. The turn ends when the relay has sent the last of them. */
async function fromKafka(service: Service, brokers: string, seconds: number): Promise<number> {
  const producer = spawn('kcat', ['-b', brokers, '-P', '-t', 'earmark.usage'], {
    stdio: ['pipe', 'ignore', 'inherit'],
  });
  const database = new Database(service.databaseUrl, pino({ level: 'silent' }));
  const relay = async (): Promise<ReaderPosition> => (await readerPositions(database, [RELAY]))[0] as ReaderPosition;
  const { head: first } = await relay();
  let sent = 0;
  const feed = async (): Promise<number> => {
    const recorded = (await relay()).head - first;
    for (; sent - recorded < MAX_BACKLOG; sent += CHUNK)
      producer.stdin.write(Array.from({ length: CHUNK }, cloudEvent).join(''));
    await sleep(POLL_MS);
    return recorded;
  };
  while ((await feed()) === 0);
  const [{ head: from }, startMs] = [await relay(), performance.now()];
  while (performance.now() - startMs < seconds * 1000) await feed();
  producer.stdin.end();
  for (const deadlineMs = performance.now() + 20_000; (await relay()).position - first < sent; await sleep(POLL_MS)) {
    if (performance.now() > deadlineMs)
      throw new Error(`Of ${sent} records, ${(await relay()).position - first} were relayed.`);
  }
  const perSecond = ((first + sent - from) * 1000) / (performance.now() - startMs);
  await database.close();
  await service.quiesce();
  return perSecond;
}

/** Rows a second, from the command's start to its end. */
async function fromFile(service: Service, file: string, seconds: number): Promise<number> {
  const rows = Array.from(
    { length: seconds * IMPORT_ROWS_PER_SECOND },
    () => `${Object.values(usage()).join()},${new Date().toISOString()}\n`,
  );
  await writeFile(file, ['id,tenant_id,user_id,model,input_tokens,output_tokens,time\n', ...rows].join(''));
  const elapsedMs = await timedMs(() => service.cli('import', file));
  await service.quiesce();
  return (rows.length * 1000) / elapsedMs;
}

export async function* ingest({ rig, pace, earmark }: Bench): AsyncGenerator<Row> {
  const kafka = await startKafka();
  try {
    const consumer = await rig.service(STANDARD, { EARMARK_KAFKA_BROKERS: kafka.brokers.join() });
    const runs = await alternate(pace, {
      [BATCHES]: (seconds) => inBatches(earmark, seconds),
      kafka: (seconds) => fromKafka(consumer, kafka.brokers.join(), seconds),
      file: (seconds) => fromFile(earmark, join(rig.dir, 'usage.csv'), seconds),
    });
    yield ratio('Usage from Kafka, each event also relayed back', runs.kafka, runs[BATCHES], { atLeast: 1 });
    yield ratio('`import` of a CSV file', runs.file, runs[BATCHES], { atLeast: 1 });
    await consumer.verifyAndStop();
  } finally {
    await kafka.stop();
  }
}
