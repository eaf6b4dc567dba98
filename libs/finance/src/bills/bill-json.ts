import { z } from 'zod';
import { readText } from '#contracts/json';
import { MONEY_PLACES, roundMoney } from '#contracts/money';
import { Fault, invalid, longList, parse } from '#contracts/problem';
import { text, time } from '#contracts/text';
import { MAX_COUNT } from '#contracts/usage';
import { type BillEntry, LESS_THAN_CACHED, SPANS_DAYS, spansDays, withinInput } from './bill-entry.js';
import { OWNER_COLUMNS } from './bill-owners.js';
import { classIn, lineItem } from './model-names.js';
import { type Amount, otherCurrency } from '#tabular/written-number';

const MAX_JSON_BYTES = 128 << 20;

const count = z.int().min(0).max(MAX_COUNT).nullish();
const name = text.or(z.literal('')).nullish();
const dollars = z
  .string()
  .regex(/^usd$/i, { error: ({ input }) => otherCurrency(JSON.stringify(String(input).toUpperCase().slice(0, 20))) })
  .nullish();

/** The APIs do not round, so every place counts as written. */
const amountIn = (units: bigint): z.ZodType<Amount> =>
  z.union([z.number(), z.string()], 'must be a number').transform((written, { issues }) => {
    const value = roundMoney(String(written));
    if (value === undefined) issues.push({ code: 'custom', input: written, message: 'is not a number' });
    return { value: (value ?? 0n) / units, places: MONEY_PLACES };
  });

const seconds = z
  .number()
  .min(0)
  .max(1e11)
  .transform((value) => value * 1000);
const instant = time.transform((written) => Date.parse(written));

const openAiResult = z.looseObject({
  amount: z.object({ value: amountIn(1n), currency: dollars }).optional(),
  line_item: name,
  model: name,
  num_model_requests: count,
  input_tokens: count,
  input_cached_tokens: count,
  output_tokens: count,
});

const anthropicResult = z.looseObject({
  amount: amountIn(100n).optional().describe('Cents'),
  currency: dollars,
  model: name,
  token_type: name,
  uncached_input_tokens: count,
  cache_read_input_tokens: count,
  cache_creation: z.object({ ephemeral_5m_input_tokens: count, ephemeral_1h_input_tokens: count }).nullish(),
  output_tokens: count,
});

const anyPage = z.object({ has_more: z.boolean().nullish() });
const openAiPage = anyPage.extend({
  data: longList(z.object({ start_time: seconds, end_time: seconds.optional(), results: longList(openAiResult) })),
});
const anthropicPage = anyPage.extend({
  data: longList(z.object({ starting_at: instant, ending_at: instant.optional(), results: longList(anthropicResult) })),
});

interface Bucket {
  readonly startMs: number;
  readonly endMs: number | undefined;
  readonly hasMore: boolean;
  readonly results: Omit<BillEntry, 'format' | 'timeMs'>[];
}

function openAiBuckets(page: unknown): Bucket[] {
  const { data, has_more: more } = parse(openAiPage, page);
  return data.map(({ start_time: startMs, end_time: endMs, results }, index) => ({
    startMs,
    endMs,
    hasMore: more === true && index === data.length - 1,
    results: results.map(({ amount, line_item: item, model, input_tokens: input, ...counts }) => {
      if (amount) return { owners: counts, cost: amount.value, ...lineItem(item ?? '') };
      if (typeof input !== 'number') return {};
      const tokens = withinInput(input, counts.output_tokens ?? 0, { cache_read: counts.input_cached_tokens ?? 0 });
      return { owners: counts, model: model || undefined, requests: counts.num_model_requests ?? undefined, tokens };
    }),
  }));
}

function anthropicBuckets(page: unknown): Bucket[] {
  const { data, has_more: more } = parse(anthropicPage, page);
  return data.map(({ starting_at: startMs, ending_at: endMs, results }, index) => ({
    startMs,
    endMs,
    hasMore: more === true && index === data.length - 1,
    results: results.map(({ amount, model, token_type: type, uncached_input_tokens: input, ...counts }) => {
      if (amount) return { owners: counts, model: model || undefined, cost: amount, tokenClass: classIn(type ?? '') };
      if (typeof (input ?? counts.output_tokens ?? counts.cache_read_input_tokens) !== 'number') return {};
      const tokens = {
        input: input ?? 0,
        cache_read: counts.cache_read_input_tokens ?? 0,
        cache_write: counts.cache_creation?.ephemeral_5m_input_tokens ?? 0,
        cache_write_1h: counts.cache_creation?.ephemeral_1h_input_tokens ?? 0,
        output: counts.output_tokens ?? 0,
      };
      return { owners: counts, model: model || undefined, tokens };
    }),
  }));
}

/** Buckets may share their time only within one page, and for different spend. */
function requireNoOverlap(pages: readonly Bucket[][]): void {
  const buckets = pages.flatMap((own, page) => own.map((bucket) => ({ ...bucket, page })));
  const spendOf = ({ model, tokenClass, owners }: Bucket['results'][number]): string =>
    JSON.stringify([model, tokenClass, OWNER_COLUMNS.map((column) => owners?.[column])]);
  let last = { page: 0, endMs: -Infinity, spend: new Set<string>() };
  for (const { startMs, endMs = startMs + 1, results, page } of buckets.toSorted((a, b) => a.startMs - b.startMs)) {
    if (results.length === 0) continue;
    if (startMs >= last.endMs) last = { page, endMs, spend: new Set() };
    const spend = results.map(spendOf);
    if (page !== last.page || spend.some((one) => last.spend.has(one))) {
      const message = `has two buckets for ${new Date(startMs).toISOString()}, which would count twice: give each answer as a file of its own`;
      throw invalid({ field: 'data', message });
    }
    last.endMs = Math.max(last.endMs, endMs);
    for (const one of spend) last.spend.add(one);
  }
}

async function documentOf(input: AsyncIterable<Uint8Array>): Promise<unknown> {
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of input) {
    if ((size += chunk.length) > MAX_JSON_BYTES)
      throw new Fault('body_too_large', `A JSON file can have at most ${MAX_JSON_BYTES >> 20} MiB: split it by date.`);
    chunks.push(chunk);
  }
  try {
    return JSON.parse(readText(Buffer.concat(chunks)));
  } catch (error) {
    throw new Fault('invalid_request', `The file is not valid JSON in UTF-8: ${(error as Error).message}`);
  }
}

/** Reads one page of OpenAI's or Anthropic's cost or usage API, or a list of pages. */
export async function* readJsonBill(input: AsyncIterable<Uint8Array>): AsyncGenerator<BillEntry> {
  const pages = [await documentOf(input)].flat() as ({ data?: { starting_at?: unknown }[] } | null)[];
  const provider = pages[0]?.data?.[0]?.starting_at === undefined ? 'openai' : 'anthropic';
  const paged = pages.map(provider === 'openai' ? openAiBuckets : anthropicBuckets);
  const buckets = paged.flat();
  const isUsage = buckets.some(({ results }) => results.some(({ tokens }) => tokens));
  const format = `${provider}-${isUsage ? 'usage' : 'cost'}` as const;
  requireNoOverlap(paged);
  for (const [index, { startMs: timeMs, endMs, hasMore, results }] of buckets.entries()) {
    if (spansDays(timeMs, endMs)) throw invalid({ field: `the end of data.${index}`, message: SPANS_DAYS });
    if (results.some(({ cost, tokens }) => (isUsage ? !tokens : !cost))) {
      const message = `must each have ${isUsage ? 'token counts' : 'an amount'}: give costs and usage as separate files`;
      throw invalid({ field: `data.${index}.results`, message });
    }
    if (results.some(({ tokens }) => (tokens?.input ?? 0) < 0))
      throw invalid({ field: `input_tokens in data.${index}`, message: LESS_THAN_CACHED });
    const bucket = {
      format,
      provider,
      timeMs,
      hasMore,
      span: endMs === undefined ? undefined : ([timeMs, endMs] as const),
    };
    if (results.length === 0) yield bucket;
    for (const result of results) yield { ...bucket, ...result };
  }
}
