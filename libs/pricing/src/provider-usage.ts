import { extractUsage } from '@pydantic/genai-prices';
import { isObject } from '#contracts/json';
import { type Fault, invalid } from '#contracts/problem';
import { text } from '#contracts/text';
import { MAX_COUNT } from '#contracts/usage';
import { type Fields, type Shape, SHAPES } from './usage-shapes.js';

const FIELD = 'provider_usage';
const MAX_DEPTH = 4;
const MAX_ITERATIONS = 100;

/** Where responses, stream events and batch results keep their usage, or the object that has it. */
const ENVELOPES = [
  'usage',
  'usageMetadata',
  'usage_info',
  'tokenUsage',
  'billed_units',
  'response',
  'message',
  'result',
  'body',
  'metadata',
  'meta',
  'delta',
  'x_groq',
];

interface Reading {
  readonly model: string | undefined;
  /** Earmark's resources, and the finer classes of token that some models price apart. */
  readonly counts: Record<string, number>;
}

export interface Report {
  readonly serviceTier: string | undefined;
  /** The call itself, then any work that its own counts leave out. */
  readonly readings: [Reading, ...Reading[]];
}

/** An object of the body, and the field at which it stands. */
interface NestedObject {
  readonly fields: Fields;
  readonly path: string;
}

const fault = (field: string, message: string): Fault => invalid({ field, message });
const shapeOf = (usage: Fields): Shape | undefined => SHAPES.find(({ matches }) => matches(usage));
const total = (readings: readonly Reading[], name: string): number =>
  readings.reduce((sum, { counts }) => sum + (counts[name] ?? 0), 0);

/** Google's Python SDK dumps the API's field names in snake case. */
function camelCased(value: unknown, depth: number): unknown {
  if (depth === 0) return value;
  if (Array.isArray(value)) return value.map((item) => camelCased(item, depth - 1));
  if (!isObject(value)) return value;
  const camel = (name: string): string => name.replace(/_[a-z]/g, (pair) => pair[1]!.toUpperCase());
  return Object.fromEntries(Object.entries(value).map(([name, item]) => [camel(name), camelCased(item, depth - 1)]));
}

/** The usage object, then the objects around it from the inside out. */
function locate(object: NestedObject, depth: number): NestedObject[] | undefined {
  for (const name of depth < MAX_DEPTH ? ENVELOPES : []) {
    const fields = object.fields[name];
    const found = isObject(fields) && locate({ fields, path: `${object.path}.${name}` }, depth + 1);
    if (found) return [...found, object];
  }
  return shapeOf(object.fields) && [object];
}

function readText(objects: readonly NestedObject[], ...names: string[]): string | undefined {
  for (const { fields, path } of objects) {
    for (const name of names) {
      // Bedrock writes its service tier as { type }.
      const given = fields[name];
      const value = (isObject(given) && name === 'serviceTier' ? given.type : given) ?? '';
      if (value === '') continue;
      const read = text.safeParse(value);
      if (!read.success) throw fault(`${path}.${name}`, read.error.issues[0]!.message);
      return read.data;
    }
  }
  return undefined;
}

function checkCount(value: unknown, field: string, whole = true): number {
  if (typeof value === 'number' && value >= 0 && value <= MAX_COUNT && (!whole || Number.isInteger(value)))
    return value;
  throw fault(field, `must be a ${whole ? 'whole ' : ''}number from 0 to ${MAX_COUNT}`);
}

function extract({ fields, path }: NestedObject, { provider, extractor }: Shape): Record<string, number> {
  // The extractor passes over an optional count that is not a number, which would bill it as zero.
  for (const { path: steps, dest, required } of extractor.mappings) {
    const names = typeof steps === 'string' ? [steps] : steps;
    let value: unknown = fields;
    for (const name of names) value = isObject(value) && typeof name === 'string' ? value[name] : undefined;
    if (required || (value ?? null) !== null) checkCount(value, `${path}.${names.join('.')}`, dest !== 'audio_seconds');
  }
  const body = [extractor.root].flat().reduceRight((inner: Fields, name) => ({ [name as string]: inner }), fields);
  try {
    return extractUsage(provider, body, extractor.api_flavor).usage as Record<string, number>;
  } catch (error) {
    throw fault(path, (error as Error).message);
  }
}

function readCounts(object: NestedObject): Record<string, number> {
  const { fields, path } = object;
  const shape = shapeOf(fields);
  if (!shape) throw fault(path, 'holds no token counts');
  const counts = extract(object, shape);
  if (counts.audio_seconds) counts.audio_seconds = Math.ceil(counts.audio_seconds);
  if (fields.prompt_tokens !== undefined && (fields.total_tokens ?? null) !== null) {
    // Gemini's and xAI's chat endpoints leave thinking out of completion_tokens, but not out of the total.
    const output = checkCount(fields.total_tokens, `${path}.total_tokens`) - (counts.input_tokens ?? 0);
    if (output > (counts.output_tokens ?? 0)) counts.output_tokens = output;
  }
  for (const name in counts) checkCount(counts[name], `${path}.${name}`);
  // Providers count one-hour writes among all writes; Earmark's cache classes are disjoint.
  const { cache_read_tokens: reads = 0, cache_write_1h_tokens: long = 0, cache_write_tokens: writes = 0 } = counts;
  if (long > writes) throw fault(path, `counts ${long} one-hour cache writes, but only ${writes} writes in all`);
  if (long > 0) counts.cache_write_tokens = writes - long;
  if (reads + writes > (counts.input_tokens ?? 0))
    throw fault(path, `counts ${reads + writes} cached tokens, which is more than all its input`);
  return counts;
}

/** Anthropic's top-level counts leave out compaction and advisors, and name only the model that gave the answer. */
function withIterations(call: Reading, { fields: { iterations }, path }: NestedObject): Report['readings'] {
  if ((iterations ?? null) === null) return [call];
  if (!Array.isArray(iterations) || iterations.length > MAX_ITERATIONS || !iterations.every(isObject))
    throw fault(`${path}.iterations`, `must be a list of at most ${MAX_ITERATIONS} usage objects`);
  const steps = iterations.map((fields, index) => {
    const object = { fields, path: `${path}.iterations.${index}` };
    return { type: fields.type, model: readText([object], 'model'), counts: readCounts(object) };
  });
  const sampling = steps.filter(({ type }) => type === 'message' || type === 'fallback_message');
  const fallback = sampling.find(({ type }) => type === 'fallback_message')?.model;
  const declined = sampling.filter(({ model }) => fallback && model && model !== fallback);
  const counts = { ...call.counts };
  // A model that declined gets its own line; where the top-level counts include it, it must not be billed twice.
  if (total(sampling, 'input_tokens') <= (counts.input_tokens ?? 0)) {
    for (const name in counts) counts[name] = Math.max(0, counts[name]! - total(declined, name));
  }
  const readings: Report['readings'] = [
    // A stream's message_start names the model that began, which may be the one that declined.
    { model: fallback ?? call.model, counts },
    ...steps.filter((step) => !sampling.includes(step) || declined.includes(step)),
  ];
  for (const name of new Set(readings.flatMap((reading) => Object.keys(reading.counts))))
    checkCount(total(readings, name), `${path}.${name}`);
  return readings;
}

/** Reads a response, a usage object or a stream's last event. Throws a Fault that names the field at fault. */
export function readProviderUsage(body: Fields): Report {
  const snakeCased = 'usage_metadata' in body || 'prompt_token_count' in body;
  const objects = locate({ fields: snakeCased ? (camelCased(body, MAX_DEPTH) as Fields) : body, path: FIELD }, 0);
  if (!objects) {
    throw fault(
      FIELD,
      "holds no usage; send the provider's response, its usage object or the stream event that has it",
    );
  }
  const usage = objects[0]!;
  const call = { model: readText(objects, 'model', 'modelVersion'), counts: readCounts(usage) };
  return { serviceTier: readText(objects, 'service_tier', 'serviceTier'), readings: withIterations(call, usage) };
}
