import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { gzipSync } from 'node:zlib';
import { peakMegabytes } from './footprint.js';
import type { Bench } from './part.js';
import { median, type Row, row } from './report.js';
import { STANDARD, tenantName } from './workload.js';

const MiB = 1 << 20;
const names = (count: number): string => `{${Array.from({ length: count }, (_, index) => `"r${index}":1`).join(',')}}`;
const list = (count: number, item: string): string => `[${`${item},`.repeat(count - 1)}${item}]`;
const event = (data: string): string => `{"specversion":"1.0","id":"1","source":"s","type":"usage","data":${data}}`;
const reserve = (fields: string): string => `{"operation_id":"1","estimate":{},${fields}}`;

const forTenant = (path: string): string => `POST ${path}?tenant_id=${tenantName(0)}`;
const [USAGE, RESERVE, BATCH] = [forTenant('/v1/usage'), forTenant('/v1/reservations'), forTenant('/v1/batch')];
const [POLICY, TOTALS] = ['PUT /v1/policy', 'POST /v1/reconciliations/totals'];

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
  ['20 million totals', TOTALS, () => `{"bills":[{"totals":${list(20_000_000, '{}')}}]}`],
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

export async function* oversized({ rig, pace }: Bench): AsyncGenerator<Row> {
  const service = await rig.service(STANDARD, { NODE_OPTIONS: '--max-old-space-size=512' });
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
    yield row('Refusing input past a limit', `${route.split('?')[0]}, ${name}`, median(times), ' ms', { atMost: 200 });
  }
  yield row('Peak memory', 'after those, with a heap of 512 MB', peakMegabytes(service.nodes[0]?.pid ?? 0), ' MB');
  await service.verifyAndStop();
}
