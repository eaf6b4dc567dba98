import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { type IncomingMessage, request } from 'node:http';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { DEAD_TOPIC, USAGE_TOPIC } from '#kafka/settings';
import { startKafka } from '#stack/kafka';
import { peakMegabytes } from './footprint.js';
import type { Bench } from './part.js';
import { median, type Row, row } from './report.js';
import { STANDARD, tenantName } from './workload.js';

const MiB = 1 << 20;
const names = (count: number): string => `{${Array.from({ length: count }, (_, index) => `"r${index}":1`).join(',')}}`;
const list = (count: number, item: string): string => `[${`${item},`.repeat(count - 1)}${item}]`;
const event = (data: string): string => `{"specversion":"1.0","id":"1","source":"s","type":"usage","data":${data}}`;
const reserve = (fields: string): string => `{"operation_id":"1","estimate":{},${fields}}`;
const aliases = (_: unknown, at: number): string => `a${at + 1}: &a${at + 1} ${list(9, `*a${at}`)}\n`;

const forTenant = (path: string): string => `POST ${path}?tenant_id=${tenantName(0)}`;
const [USAGE, RESERVE, BATCH] = [forTenant('/v1/usage'), forTenant('/v1/reservations'), forTenant('/v1/batch')];
const [POLICY, TOTALS] = ['PUT /v1/policy', 'POST /v1/reconciliations/totals'];
const [TENANT, PRICES, BILL] = ['PUT /v1/policy/tenants/other', 'POST /v1/prices', 'POST /v1/reconciliations'];
const BILL_HEAD = '"format":"focus","rows":1,"skipped_rows":0,"first_day":"2020-01-01","last_day":"2020-01-01"';
const TABLE = 'date,model,cost\n2020-01-01,gpt-5,1\n';

/** What is sent, where, and with which headers. Each is past a limit. */
export const OVERSIZED: [string, string, () => string | Buffer, Record<string, string>?][] = [
  ['an event of 1.3 million resources', USAGE, () => event(`{"usage":${names(1_300_000)}}`)],
  ['the same in a list', USAGE, () => `[${event(`{"usage":${names(1_300_000)}}`)}]`],
  ['the same in binary mode', USAGE, () => `{"usage":${names(1_300_000)}}`, { 'ce-id': '1' }],
  ['250,000 resources in base64', USAGE, () => JSON.stringify({ data_base64: btoa(`{"usage":${names(250_000)}}`) })],
  ['5 million events', USAGE, () => list(5_000_000, '{}')],
  ['lists 8 million deep', USAGE, () => '['.repeat(8_000_000) + ']'.repeat(8_000_000)],
  [
    'a gigabyte under gzip',
    USAGE,
    () => Buffer.concat(Array(1000).fill(gzipSync(Buffer.alloc(MiB)))),
    { 'content-encoding': 'gzip' },
  ],
  ['8 million commands', BATCH, () => `{"commands":${list(8_000_000, '1')}}`],
  ['a million unknown fields', BATCH, () => names(1_000_000)],
  ['2 million wrong items', RESERVE, () => reserve(`"requires":${list(2_000_000, '1')}`)],
  ['9,999 wrong dimensions', RESERVE, () => reserve(`"dimensions":${names(9999)}`)],
  ['metadata of 240,000 objects', RESERVE, () => reserve(`"metadata":{"a":${list(24, list(9999, '{}'))}}`)],
  ['a name of 4 MB', RESERVE, () => reserve(`"dimensions":{"${'n'.repeat(4_000_000)}":1}`)],
  ['a body of 5 MiB', RESERVE, () => ' '.repeat(5 * MiB)],
  ['10 million rules', POLICY, () => `{"platform":{"rules":${list(10_000_000, '{}')}}}`],
  ['8 million lines of YAML', POLICY, () => `prices:\n${'- a\n'.repeat(8_000_000)}`],
  ['190,000 rules', TENANT, () => `{"rules":${list(190_000, '{}')}}`],
  ['600,000 rules in YAML', TENANT, () => `rules: ${list(600_000, '{}')}`],
  ['YAML aliases that multiply', TENANT, () => `a0: &a0 1\n${Array.from({ length: 12 }, aliases).join('')}`],
  ['9,999 wrong patterns', 'POST /v1/halts', () => `{"match":${names(9999).replaceAll(':1', `:${list(20, '1')}`)}}`],
  ['1.3 million models', PRICES, () => `{"providers":${list(70, `{"id":"a","models":${list(19_000, '{}')}}`)}}`],
  ['a bill of 20 million pages', BILL, () => list(20_000_000, '{}')],
  ['a bill of 190,000 wrong days', BILL, () => `{"data":${list(190_000, '{}')}}`],
  ['a row of 60 million cells', BILL, () => TABLE + ','.repeat(60_000_000)],
  ['a cell of 60 MB', BILL, () => TABLE + 'x'.repeat(60_000_000)],
  ['20 million totals', TOTALS, () => `{"bills":[{"totals":${list(20_000_000, '{}')}}]}`],
  ['190,000 wrong days', TOTALS, () => `{"bills":[{"name":"a",${BILL_HEAD},"days":${list(190_000, '""')}}]}`],
  ['190,000 wrong totals', TOTALS, () => `{"bills":[{"totals":${list(190_000, '{}')}}]}`],
];

/** The status of the answer, which may come before the body has been sent. */
export async function statusOf(url: string, route: string, headers: object, body: Buffer): Promise<number> {
  const [method, path] = route.split(' ');
  const sending = request(url + path, { method, headers: { ...headers }, agent: false });
  sending.setHeader('connection', 'keep-alive').end(body);
  const [{ statusCode = 0 }] = (await once(sending, 'response')) as [IncomingMessage];
  sending.on('error', () => undefined).destroy();
  return statusCode;
}

const SMALL_HEAP = { NODE_OPTIONS: '--max-old-space-size=512' };
const refusal = (what: string, ms: number): Row => row('Refusing input past a limit', what, ms, ' ms', { atMost: 200 });

/** What a usage record holds, and its batch's compression. */
const RECORDS: [string, string, () => string][] = [
  ['a record of 2 MiB', 'gzip', () => 'x'.repeat(2 * MiB)],
  ['80,000 resources', 'zstd', () => event(`{"usage":${names(80_000)}}`)],
  ['lists 400,000 deep', 'zstd', () => '['.repeat(400_000) + ']'.repeat(400_000)],
  ...['gzip', 'snappy', 'lz4', 'zstd'].map((codec): [string, string, () => string] => [
    `17 MiB under ${codec}`,
    codec,
    () => 'x'.repeat(17 * MiB),
  ]),
];
/** The test broker keeps about 5 MB in a partition. */
const COPIES = 4;

/** The records wait for a worker to start, so the time from one dead letter to the next is that of a refusal. */
async function* overKafka({ rig }: Bench): AsyncGenerator<Row> {
  const kafka = await startKafka();
  const kcat = (...args: string[]): string =>
    execFileSync('kcat', ['-b', kafka.brokers.join(), ...args], { encoding: 'utf8', timeout: 60_000 });
  const file = join(rig.dir, 'record');
  const produce = (codec: string, value: string): void => {
    writeFileSync(file, value);
    kcat('-P', '-t', USAGE_TOPIC, '-p', '0', '-z', codec, '-X', 'message.max.bytes=100000000', file);
  };
  try {
    // Its letter starts the clock.
    produce('gzip', 'x'.repeat(2 * MiB));
    for (const [, codec, make] of RECORDS) for (let copy = 0; copy < COPIES; copy++) produce(codec, make());
    const service = await rig.service(STANDARD, {
      ...SMALL_HEAP,
      EARMARK_KAFKA_BROKERS: kafka.brokers.join(),
      EARMARK_LOG_LEVEL: 'error',
    });
    const letters = kcat('-C', '-t', DEAD_TOPIC, '-q', '-c', String(1 + RECORDS.length * COPIES), '-f', '%T\n');
    const times = letters
      .trim()
      .split('\n')
      .map(Number)
      .toSorted((a, b) => a - b);
    for (const [index, [name]] of RECORDS.entries())
      yield refusal(`Kafka, ${name}`, (times[(index + 1) * COPIES]! - times[index * COPIES]!) / COPIES);
    await service.verifyAndStop();
  } finally {
    await kafka.stop();
  }
}

async function* overHttp({ rig, pace }: Bench): AsyncGenerator<Row> {
  const service = await rig.service(STANDARD, SMALL_HEAP);
  const authorization = `Bearer ${service.adminKey}`;
  for (const [name, route, make, headers] of OVERSIZED) {
    const body = Buffer.from(make());
    const times = [];
    for (let round = 0; round < pace.rounds; round++) {
      const startMs = performance.now();
      const status = await statusOf(service.urls[0] as string, route, { ...headers, authorization }, body);
      times.push(performance.now() - startMs);
      if (status < 400 || status >= 500) throw new Error(`${name}: the status was ${status}`);
    }
    yield refusal(`${route.split('?')[0]}, ${name}`, median(times));
  }
  yield row('Peak memory', 'after those, with a heap of 512 MB', peakMegabytes(service.nodes[0]?.pid ?? 0), ' MB');
  await service.verifyAndStop();
}

export async function* oversized(bench: Bench): AsyncGenerator<Row> {
  yield* overHttp(bench);
  yield* overKafka(bench);
}
