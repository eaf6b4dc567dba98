import { createReadStream } from 'node:fs';
import { basename } from 'node:path';
import { REMOTE_DATA_JSON_URL } from '@pydantic/genai-prices';
import { parseJson } from '#contracts/json';
import { type ListedProvider, type ModelPrices, priceList, type PricesUpdated } from '#contracts/price-list';
import { parse } from '#contracts/problem';
import type { CommonOptions } from './options.js';
import { brief, print, table } from './output.js';
import { Service } from './service.js';

interface ShowOptions extends CommonOptions {
  readonly provider?: string;
  readonly serviceTier?: string;
  readonly speed?: string;
  readonly inferenceGeo?: string;
  readonly at?: string;
}

interface UpdateOptions extends CommonOptions {
  readonly dryRun?: boolean;
  readonly date?: string;
}

/** The published list has under a megabyte. */
const MAX_LIST_BYTES = 16 << 20;
const DOWNLOAD_MS = 60_000;

export async function show(model: string, options: ShowOptions): Promise<void> {
  const { provider, serviceTier, speed, inferenceGeo, at } = options;
  const query = { model, provider, service_tier: serviceTier, speed, inference_geo: inferenceGeo, at };
  const shown = await new Service(options).call<ModelPrices>('GET', '/v1/prices', { query });
  await print(options, shown, () => [
    ...table([shown], ['model', 'provider', 'priced_as', 'context_window', 'max_output_tokens']),
    '',
    ...table(shown.rates, ['resource', 'rate', 'per', 'above_input_tokens', 'source', 'date']),
    ...(shown.loose_match
      ? ['', `"${shown.priced_as}" matches only a part of the name, and may be another model.`]
      : []),
    ...shown.no_price_for.map(
      (setting) => `${setting} has no price: its calls get these rates, and are marked unpriced.`,
    ),
  ]);
}

async function download(url: URL): Promise<AsyncIterable<Uint8Array>> {
  if (url.username || url.password) throw new Error('a URL cannot have a password; download the file first');
  const response = await fetch(url, { signal: AbortSignal.timeout(DOWNLOAD_MS) });
  if (!response.ok || !response.body) throw new Error(`the server answered ${response.status}`);
  return response.body;
}

async function readList(source: string | URL): Promise<ListedProvider[]> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  const stream: AsyncIterable<Uint8Array> = source instanceof URL ? await download(source) : createReadStream(source);
  for await (const chunk of stream) {
    if ((bytes += chunk.length) > MAX_LIST_BYTES) throw new Error(`it is over ${MAX_LIST_BYTES >> 20} MB`);
    chunks.push(chunk);
  }
  return parse(priceList, parseJson(Buffer.concat(chunks)));
}

export async function update(given: string | undefined, options: UpdateOptions): Promise<void> {
  const from = given ?? REMOTE_DATA_JSON_URL;
  const location = /^https?:\/\//i.test(from) ? new URL(from) : from;
  // The source goes into the log, and a URL's query may hold a secret.
  const source = (location instanceof URL ? location.origin + location.pathname : basename(location)).slice(0, 256);
  const providers = await readList(location).catch((error: Error) => {
    throw new Error(`Cannot read a price list from ${source}: ${error.message}`, { cause: error.cause });
  });
  const updated = await new Service(options).call<PricesUpdated>('POST', '/v1/prices', {
    body: { source, date: options.date, providers },
    query: { dry_run: options.dryRun },
  });
  await print(options, updated, () => {
    const { changes, models, ignored, applied, date } = updated;
    const rows = changes.map((change) => ({ ...change, from: brief(change.from), to: brief(change.to) }));
    return [
      ...(rows.length > 0 ? [...table(rows, ['change', 'provider', 'model', 'field', 'from', 'to']), ''] : []),
      `The list has ${models} models${rows.length > 0 ? '' : ', and changes no price'}.`,
      ...(ignored.length > 0 ? [`Earmark does not apply its prices for ${ignored.join(', ')}.`] : []),
      applied ? `Recorded, with the date ${date}.` : 'Nothing was recorded.',
    ];
  });
}
