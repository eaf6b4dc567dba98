import { createReadStream } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { Command } from 'commander';
import { parse } from 'csv-parse';
import { Redis } from 'ioredis';
import { formatMoney, parseMoney } from '#contracts/money';
import { Connection } from './connection.js';
import { CONNECTIONS } from './load.js';
import { figure } from './report.js';
import { Rig } from './rig.js';

const program = new Command('npm run trace --')
  .description(
    'Sends a trace of LLM requests through HTTP as fast as it goes, then checks the books. The tenant and model are made up.',
  )
  .argument('<file>', 'CSV with a column of input tokens (ContextTokens) and one of output tokens (GeneratedTokens)')
  .option('--reserve-output <tokens>', 'output tokens reserved for each request', Number, 2000)
  .option('--input-price <usd>', 'per million tokens', '2.5')
  .option('--output-price <usd>', 'per million tokens', '10')
  .option('--budget <usd>', 'a lifetime budget', '1000000')
  .option('--nodes <n>', 'api nodes', Number, 1)
  .option('--flush', 'flush Redis a quarter of the way through, and again half way')
  .parse();
const options = program.opts();

interface Request {
  input_tokens: number;
  output_tokens: number;
}

async function readTrace(file: string): Promise<Request[]> {
  const requests: Request[] = [];
  const rows = createReadStream(file).pipe(
    parse({ columns: true, bom: true, trim: true, skip_empty_lines: true, delimiter: [',', ';', '\t'] }),
  );
  for await (const row of rows as AsyncIterable<Record<string, string>>) {
    const count = (header: RegExp): number => {
      const value = Object.entries(row).find(([name]) => header.test(name))?.[1] ?? '';
      if (!/^\d+$/.test(value))
        program.error(`Row ${requests.length + 1} has no whole number in a column that matches ${header}.`, {
          exitCode: 2,
        });
      return Number(value);
    };
    requests.push({
      input_tokens: count(/(context|input|prompt|request).?tokens/i),
      output_tokens: count(/(generated|output|completion|response).?tokens/i),
    });
  }
  return requests;
}

const requests = await readTrace(program.args[0] ?? '');

await Rig.run(async (rig) => {
  const service = await rig.service();
  while (service.nodes.length < options.nodes) await service.addNode();
  await service.call('PUT', '/v1/policy', {
    tenants: { trace: { rules: [{ id: 'budget', kind: 'budget', limit: options.budget, window: 'lifetime' }] } },
    prices: [
      { model: 'traced-model', per_million: { input_tokens: options.inputPrice, output_tokens: options.outputPrice } },
    ],
  });
  const { key } = await service.call<{ key: string }>('POST', '/v1/keys', { role: 'service', tenant_id: 'trace' });
  const redis = new Redis(rig.redis.url);
  const tally = { admitted: 0, refused: 0, largestEstimate: 0n };
  const waiting = requests.entries();

  const call = async (connection: Connection): Promise<void> => {
    for (const [index, usage] of waiting) {
      if (options.flush && (index === requests.length >> 2 || index === requests.length >> 1)) await redis.flushall();
      const estimate = { input_tokens: usage.input_tokens, output_tokens: options.reserveOutput };
      const reserve = { operation_id: `row-${index}`, dimensions: { model: 'traced-model' }, estimate };
      const { status, body } = await connection.post('/v1/reservations', key, JSON.stringify(reserve));
      const { requested = '0' } = JSON.parse(body) as { requested?: string };
      if (parseMoney(requested) > tally.largestEstimate) tally.largestEstimate = parseMoney(requested);
      const last =
        status === 201
          ? await connection.post(`/v1/reservations/row-${index}/settle`, key, JSON.stringify({ usage }))
          : { status, body };
      if (last.status !== 200 && last.status !== 402) throw new Error(`Row ${index + 1}: ${last.body}`);
      tally[status === 201 ? 'admitted' : 'refused']++;
    }
    connection.close();
  };
  const startMs = performance.now();
  await Promise.all(
    Array.from({ length: CONNECTIONS }, async (_, index) =>
      call(await Connection.open(service.urls[index % options.nodes] ?? '')),
    ),
  );
  const seconds = (performance.now() - startMs) / 1000;
  redis.disconnect();

  const books = async (): Promise<{ cost: string; requests: number }[]> =>
    (await service.call<{ rows: [] }>('GET', `/v1/spend?min_position=${await service.head()}`)).rows;
  const before = await books();
  console.log(
    `${tally.admitted} admitted and ${tally.refused} refused in ${figure(seconds)} s; the largest estimate was $${formatMoney(tally.largestEstimate)}.`,
  );
  console.log(`/v1/spend: ${before[0]?.requests} requests, $${before[0]?.cost}.`);
  await service.cli('verify');
  await service.cli('replay');
  if (!isDeepStrictEqual(before, await books())) throw new Error('The replay changed the figures.');
  console.log('verify is clean, and a replay gives the same figures.');
});
