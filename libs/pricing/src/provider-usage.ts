import { hostedToolCounts, UNKNOWN_COUNT } from '#contracts/hosted-tools';
import { isObject } from '#contracts/json';
import type { Serving } from '#contracts/price';
import { Fault } from '#contracts/problem';
import { text } from '#contracts/text';
import { CACHE_RESOURCES, MAX_COUNT, type Usage } from '#contracts/usage';
import { checkCount, type Counts, fault, type Fields, isUsage, type Located, tally } from './usage-counts.js';
import type { Slot } from './usage-fields.js';

const FIELD = 'provider_usage';
const MAX_DEPTH = 4;
const MAX_ITERATIONS = 100;
const MAX_PROVIDERS = 8;
/** Unknown counts beyond these are summed under one name, so that a charge stays small. */
const MAX_UNKNOWN_COUNTS = 12;

/** Where responses, stream events, batch results and libraries' results keep their usage, or the object that has it. */
const ENVELOPES = [
  'totalUsage',
  'usage',
  'usageMetadata',
  'usage_metadata',
  'usage_info',
  'usageInfo',
  'tokenUsage',
  'token_usage',
  'billed_units',
  'billedUnits',
  'amazon-bedrock-invocationMetrics',
  'response',
  'message',
  'result',
  'body',
  'metadata',
  'meta',
  'delta',
  'x_groq',
  'interaction',
  'kwargs',
  'llmOutput',
  'llm_output',
  'response_metadata',
];

export interface Reading {
  readonly model: string | undefined;
  readonly counts: Counts;
}

export interface Report {
  readonly serving: Serving;
  /** The call itself, then any work that its own counts leave out. */
  readonly readings: [Reading, ...Reading[]];
  /** What the provider says that all of it cost, in 10⁻¹² USD. */
  readonly cost: bigint | undefined;
  readonly responseId: string | undefined;
}

const total = (readings: readonly Reading[], name: string): number =>
  readings.reduce((sum, { counts }) => sum + (counts[name] ?? 0), 0);

/** The objects that stand under any of the names in any of the parents. */
function within(parents: readonly Located[], ...names: string[]): Located[] {
  const found: Located[] = [];
  for (const { fields: parent, path } of parents) {
    for (const name of names) {
      const fields = parent[name];
      if (isObject(fields)) found.push({ fields, path: `${path}.${name}` });
    }
  }
  return found;
}

/** A call without output may report a total or a cost alone, and Cohere's billed units may all be unknown counts. */
function otherMeasures({ object, results }: Fields, name: string): (Slot | undefined)[] {
  if (name.startsWith('billed')) return [undefined];
  if (name !== 'usage') return [];
  return object === 'list' || Array.isArray(results) ? ['cost', 'total'] : ['cost'];
}

/** The usage object, then the objects around it from the inside out. */
function locate(object: Located, depth: number, others?: (Slot | undefined)[]): Located[] | undefined {
  for (const name of depth < MAX_DEPTH ? ENVELOPES : []) {
    const fields = object.fields[name];
    const inner = isObject(fields) && { fields, path: `${object.path}.${name}` };
    const found = inner && locate(inner, depth + 1, otherMeasures(object.fields, name));
    if (found) return [...found, object];
  }
  return isUsage(object.fields, others) ? [object] : undefined;
}

/** Where the AI SDK and LangChain keep what the provider itself said, unless the usage was found there. */
function originalsIn(objects: readonly Located[]): Located[] {
  const byProvider = within(objects, 'providerMetadata').flatMap((each) =>
    within([each], ...Object.keys(each.fields).slice(0, MAX_PROVIDERS)),
  );
  return [...within(objects, 'raw', 'response_metadata'), ...byProvider].filter(
    ({ fields }) => !objects.some((object) => object.fields === fields),
  );
}

function readText(objects: readonly Located[], ...names: string[]): string | undefined {
  for (const { fields, path } of objects) {
    for (const name of names) {
      // Bedrock writes its service tier as { type }, and its speed as { latency }.
      const given = fields[name];
      const value = (isObject(given) && name !== 'model' ? (given.type ?? given.latency) : given) ?? '';
      if (value === '') continue;
      const read = text.safeParse(value);
      if (!read.success) throw fault(`${path}.${name}`, read.error.issues[0]!.message);
      return read.data;
    }
  }
  return undefined;
}

/** An id that cannot be kept is no reason to refuse a charge. */
function readId(objects: readonly Located[]): string | undefined {
  for (const { fields } of [...objects, ...within(objects, '$metadata', 'ResponseMetadata')]) {
    const id =
      fields.id ?? fields.responseId ?? fields.response_id ?? fields.request_id ?? fields.requestId ?? fields.RequestId;
    if (typeof id === 'string' && text.safeParse(id).success) return id;
  }
  return undefined;
}

function readServing(objects: readonly Located[], counted: string | undefined): Serving {
  // A batch's responses do not mention the batch, but the result around each has the caller's id for it.
  const inBatch = objects.slice(1).some(({ fields }) => typeof fields.custom_id === 'string');
  const named = readText(objects, 'service_tier', 'serviceTier', 'trafficType', 'traffic_type');
  const tier = named?.toLowerCase().replace(/^(?:on_demand|service_tier|traffic_type)_(?=.)/, '') ?? counted;
  return {
    service_tier: inBatch ? 'batch' : tier,
    speed: readText(objects.slice(0, 1), 'speed') ?? readText(objects, 'performanceConfig'),
    inference_geo: readText(objects, 'inference_geo'),
  };
}

/** Anthropic's top-level counts leave out compaction and advisors, and name only the model that gave the answer. */
function withIterations(call: Reading, { fields: { iterations }, path }: Located): Report['readings'] {
  if ((iterations ?? null) === null) return [call];
  if (!Array.isArray(iterations) || iterations.length > MAX_ITERATIONS || !iterations.every(isObject))
    throw fault(`${path}.iterations`, `must be a list of at most ${MAX_ITERATIONS} usage objects`);
  const steps = iterations.map((fields, index) => {
    const step = { fields, path: `${path}.iterations.${index}` };
    if (!isUsage(fields)) throw fault(step.path, 'holds no token counts');
    return { type: fields.type, model: readText([step], 'model'), counts: tally(step).counts };
  });
  const sampling = steps.filter(({ type }) => type === 'message' || type === 'fallback_message');
  const fallback = sampling.find(({ type }) => type === 'fallback_message')?.model;
  const declined = sampling.filter(({ model }) => fallback && model && model !== fallback);
  const counts = { ...call.counts };
  // A model that declined gets its own line; where the top-level counts include it, it must not be billed twice.
  if (total(sampling, 'input_tokens') <= (counts.input_tokens ?? 0)) {
    for (const name in counts) counts[name] = Math.max(0, counts[name]! - total(declined, name));
  }
  return [
    // A stream's message_start names the model that began, which may be the one that declined.
    { model: fallback ?? call.model, counts },
    ...steps.filter((step) => !sampling.includes(step) || declined.includes(step)),
  ];
}

/** Two sources that count one thing are not added: the greater is taken. */
function raise(counts: Counts, floors: Usage): void {
  for (const name in floors) counts[name] = Math.max(counts[name] ?? -Infinity, Number(floors[name]));
}

/** OpenAI's image tool uses a model of its own. Unless the response names it, its tokens are unknown counts. */
function addImageTool(readings: Reading[], objects: readonly Located[]): void {
  const [used] = within(within(objects, 'tool_usage'), 'image_gen');
  const counts = used && tally(used).counts;
  if (!counts?.output_tokens) return;
  const tools = objects.flatMap(({ fields }) => (Array.isArray(fields.tools) ? fields.tools.filter(isObject) : []));
  const fields = tools.find(({ type }) => type === 'image_generation');
  const model = fields && readText([{ fields, path: `${FIELD}.tools` }], 'model');
  if (model) readings.push({ model, counts: { output_image_tokens: counts.output_tokens, ...counts } });
  else {
    for (const name of ['input_tokens', 'output_tokens'])
      readings[0]!.counts[`${UNKNOWN_COUNT}image_gen.${name}`] = counts[name]!;
  }
}

/** OpenAI has a text model write an SVG image, and gives its usage beside the image's. */
function addDrawings(readings: Reading[], objects: readonly Located[]): void {
  const items = objects.flatMap(({ fields: { output }, path }) =>
    (Array.isArray(output) ? output.filter(isObject) : []).map((fields) => ({ fields, path: `${path}.output` })),
  );
  const drawings = within([...objects, ...items], 'svg_usage');
  if (drawings.length > MAX_ITERATIONS)
    throw fault(drawings.at(-1)!.path, `may be given at most ${MAX_ITERATIONS} times`);
  for (const used of drawings) readings.push({ model: readText([used], 'model'), counts: tally(used).counts });
}

function limitUnknownCounts(readings: readonly Reading[]): void {
  const named = new Set<string>();
  const others = `${UNKNOWN_COUNT}others`;
  for (const { counts } of readings) {
    for (const name of Object.keys(counts)) {
      if (!name.startsWith(UNKNOWN_COUNT) || name === others || named.has(name)) continue;
      if (named.size < MAX_UNKNOWN_COUNTS) named.add(name);
      else {
        counts[others] = Math.min((counts[others] ?? 0) + counts[name]!, MAX_COUNT);
        delete counts[name];
      }
    }
  }
}

/** Version 4 of the AI SDK keeps the cache's counts beside its usage, under the provider's name. */
function withCacheCounts(usage: Located, objects: readonly Located[]): Located {
  const { promptTokens: inputTokens, completionTokens: outputTokens } = usage.fields;
  if (inputTokens === undefined) return usage;
  const beside = originalsIn(objects).flatMap(({ fields }) => Object.entries(fields.usage ?? fields));
  const counts = beside.filter(([name]) => /^cache\w+Tokens$/.test(name));
  // Its total leaves out what the provider counts apart, so only the counts' own names tell whether they are.
  return counts.length === 0
    ? usage
    : { ...usage, fields: { inputTokens, outputTokens, ...Object.fromEntries(counts) } };
}

function read(objects: readonly Located[]): Report {
  const usage = objects[0]!;
  const labelled = [...objects, ...originalsIn(objects), ...within(objects, 'response')];
  const { counts, cost, serviceTier } = tally(withCacheCounts(usage, objects));
  const model = readText(labelled, 'model', 'modelVersion', 'model_version', 'model_name', 'modelId');
  return {
    serving: readServing(labelled, serviceTier),
    readings: withIterations({ model, counts }, usage),
    cost,
    responseId: readId(labelled),
  };
}

/** The provider's own usage, if a library kept it. It is no reason to refuse a charge that the library's counts can price. */
function readOriginal(objects: readonly Located[]): Report | undefined {
  const found = originalsIn(objects)
    .map((original) => locate(original, MAX_DEPTH - 1))
    .find(Boolean);
  try {
    return found && read([...found, ...objects]);
  } catch (error) {
    if (error instanceof Fault) return undefined;
    throw error;
  }
}

/** The provider's own usage tells more than a library's, but may be of only one step, or of a stream's start. */
function merged(library: Report, original: Report | undefined): Report {
  const { counts: given } = library.readings[0];
  // LangChain adds up a stream's chunks, even where each of them has the counts so far.
  if (!original || original.readings[0].counts.output_tokens! > given.output_tokens!) return library;
  const { readings } = original;
  const { counts } = readings[0];
  const lacks = (name: string): number => given[name]! - total(readings, name);
  const isWhole = lacks('input_tokens') <= 0 && lacks('output_tokens') <= 0;
  // A library may not tell one-hour writes from the others.
  const writes = lacks('cache_write_tokens') + Math.min(0, lacks('cache_write_1h_tokens'));
  for (const name in given)
    counts[name] = (counts[name] ?? 0) + Math.max(0, name === 'cache_write_tokens' ? writes : lacks(name));
  const cached = CACHE_RESOURCES.reduce((sum, name) => sum + counts[name]!, 0);
  raise(counts, { input_tokens: checkCount(cached, `${FIELD}.input_tokens`) });
  return { ...original, cost: library.cost ?? (isWhole ? original.cost : undefined) };
}

/**
 * Reads a response, a usage object or a stream's last event, with the counts that the caller gives `beside` it.
 * Throws a Fault that names the field at fault.
 */
export function readProviderUsage(body: Fields, beside: Usage): Report {
  const objects = locate({ fields: body, path: FIELD }, 0);
  if (!objects) {
    throw fault(
      FIELD,
      "holds no usage; send the provider's response, its usage object or the stream event that has it",
    );
  }
  const report = merged(read(objects), readOriginal(objects));
  const { readings } = report;
  const { counts } = readings[0];
  for (const { fields } of objects) if (fields.output ?? fields.candidates) raise(counts, hostedToolCounts(fields));
  for (const { fields } of originalsIn(objects)) raise(counts, hostedToolCounts({ candidates: [fields] }));
  for (const tools of within(objects, 'tool_usage')) raise(counts, tally(tools).counts);
  raise(counts, beside);
  addImageTool(readings, objects);
  addDrawings(readings, objects);
  // An image that is billed by its tokens has no price of its own.
  if (total(readings, 'output_image_tokens') > 0) delete counts.generated_images;
  limitUnknownCounts(readings);
  for (const name of new Set(readings.slice(1).flatMap((reading) => Object.keys(reading.counts))))
    checkCount(total(readings, name), `${objects[0]!.path}.${name}`);
  return report;
}
