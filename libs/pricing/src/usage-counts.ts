import { BILLED_RESOURCES, UNKNOWN_COUNT } from '#contracts/hosted-tools';
import { isObject } from '#contracts/json';
import { MAX_MONEY, roundMoney } from '#contracts/money';
import { type Fault, invalid } from '#contracts/problem';
import { MAX_COUNT } from '#contracts/usage';
import { type Slot, slotOf, snakeCase } from './usage-fields.js';

export type Fields = Record<string, unknown>;

/** An object of the body, and the field at which it stands. */
export interface Located {
  readonly fields: Fields;
  readonly path: string;
}

/** Earmark's resources, and the finer classes of token that some models price apart. */
export type Counts = Record<string, number>;

export interface Tally {
  readonly counts: Counts;
  /** What the provider says that the call cost, in 10⁻¹² USD. */
  readonly cost: bigint | undefined;
  readonly serviceTier: string | undefined;
}

/** Real usage objects have under a hundred fields, with paths of under 90 characters. */
const MAX_FIELDS = 500;
const MAX_PATH_LENGTH = 200;
const MAX_NAME_LENGTH = 64;

/** Read elsewhere, or the content of a response that has its counts at the top. */
const NOT_COUNTS = new Set(['iterations', 'raw', 'image_gen', 'message', 'context', 'logprobs', 'embedding']);

const ITEM_COUNTS = ['tokenCount', 'token_count', 'tokens', 'inputTokens', 'input_tokens', 'count'];

export const fault = (field: string, message: string): Fault => invalid({ field, message });

export function checkCount(value: unknown, field: string, whole = true): number {
  if (typeof value === 'number' && value >= 0 && value <= MAX_COUNT && (!whole || Number.isInteger(value)))
    return value;
  throw fault(field, `must be a ${whole ? 'whole ' : ''}number from 0 to ${MAX_COUNT}`);
}

/** Visits each value with its path. A list of counts by modality or lifetime is read as an object with those names. */
function walk(fields: Fields, prefix: string, visit: (path: string, value: unknown) => void): void {
  for (const name in fields) {
    const value = fields[name];
    if (value === null || value === undefined || NOT_COUNTS.has(name)) continue;
    if (isObject(value)) walk(value, `${prefix}${name}.`, visit);
    else if (!Array.isArray(value)) visit(prefix + name, value);
    else {
      for (const item of value.filter(isObject)) {
        const label = item.modality ?? item.ttl ?? item.type;
        const count = item[ITEM_COUNTS.find((key) => (item[key] ?? null) !== null) ?? ''];
        if (typeof label === 'string' && count !== undefined) visit(`${prefix}${name}.${label}`, count);
        else walk(item, `${prefix}${name}.`, visit);
      }
    }
  }
}

const unknownName = (path: string): string =>
  (UNKNOWN_COUNT + snakeCase(path).replace(/[^a-z\d_.]/g, '_')).slice(0, MAX_NAME_LENGTH);

type Slots = Partial<Record<Slot, number>>;

/** Sorts an object's numbers into the slots that decide its totals, and the `counts` that need no more work. */
function sort({ fields, path }: Located): { slots: Slots; counts: Counts } {
  const slots: Slots = {};
  const counts: Counts = {};
  const byField = new Map<string, number>();
  let read = 0;
  walk(fields, '', (name, value) => {
    if (++read > MAX_FIELDS || name.length > MAX_PATH_LENGTH)
      throw fault(path, `must have at most ${MAX_FIELDS} fields, with paths of at most ${MAX_PATH_LENGTH} characters`);
    const slot = slotOf(name);
    if (slot === 'free') return;
    if (slot === undefined) {
      if (typeof value !== 'number' || value <= 0) return;
      const resource = unknownName(name);
      counts[resource] = Math.min((counts[resource] ?? 0) + Math.ceil(value), MAX_COUNT);
    } else if (slot.includes('cost')) {
      // The counts still price a call whose cost cannot be read.
      const cost = typeof value === 'string' && value !== '' ? Number(value) : value;
      if (typeof cost === 'number' && cost >= 0) slots[slot] ??= cost;
    } else {
      const count = Math.ceil(checkCount(value, `${path}.${name}`, slot !== 'audio_seconds'));
      if (slot.endsWith('_tokens')) counts[slot] = (counts[slot] ?? 0) + count;
      else {
        const sum = (byField.get(name) ?? 0) + count;
        byField.set(name, sum);
        slots[slot] = Math.max(slots[slot] ?? 0, sum);
      }
    }
  });
  for (const resource of BILLED_RESOURCES) if (slots[resource] !== undefined) counts[resource] = slots[resource];
  return { slots, counts };
}

/** With the caller's own key at the provider behind it, OpenRouter's `cost` is only its fee. */
function statedCost({ cost, cost_ticks: ticks, upstream_cost: upstream }: Slots, fields: Fields): bigint | undefined {
  const isFee = fields.is_byok ?? fields.isByok ?? (cost ?? 0) < (upstream ?? 0);
  const parts = ticks !== undefined ? [ticks / 1e10] : isFee ? [cost, upstream] : [cost];
  let sum = 0n;
  for (const part of parts) {
    const money = roundMoney(String(part));
    if (money === undefined) return undefined;
    sum += money;
  }
  return sum <= MAX_MONEY ? sum : undefined;
}

/** Providers differ in whether input and output include their parts. The names tell, or else the arithmetic does. */
function tokensOf(slots: Slots): Counts {
  const { prompt, reasoning = 0, thoughts = 0, citations = 0, writes_1h: long = 0 } = slots;
  const reads = Math.max(slots.reads ?? 0, slots.reads_apart ?? 0);
  const writes = Math.max(slots.writes ?? 0, slots.writes_apart ?? 0, (slots.writes_5m ?? 0) + long);
  const cached = reads + writes;
  let input = (prompt ?? slots.input ?? 0) + (slots.tool_input ?? 0);
  let output = (slots.output ?? 0) + thoughts;
  // Some Gemini models count their thoughts among the candidates' tokens too.
  if (slots.total === input + output - thoughts && output >= 2 * thoughts) output -= thoughts;
  const gap = (slots.total ?? 0) - input - output;

  const hasWithin = (slots.reads ?? slots.writes) !== undefined;
  const namedApart =
    prompt === undefined && (!hasWithin || (slots.reads_apart !== undefined && slots.total === undefined));
  const totalAddsCache = gap !== reasoning && (gap === cached || gap === cached + reasoning);
  if (namedApart || totalAddsCache || cached > input) input += cached;
  input = Math.max(input, (slots.uncached ?? 0) + cached);
  // Perplexity bills reasoning and citations on top of output, and leaves them out of its total.
  if (slots.citations !== undefined || reasoning > output) output += reasoning + citations;

  // What only the total counts is thinking, unless the call took audio or has no other count.
  const rest = Math.max(0, (slots.total ?? 0) - input - output);
  if (slots.audio_seconds || input + output === 0) input += rest;
  else output += rest;
  return {
    input_tokens: input,
    output_tokens: output,
    cache_read_tokens: reads,
    // Providers count one-hour writes among all writes; Earmark's cache classes are disjoint.
    cache_write_tokens: writes - long,
    cache_write_1h_tokens: long,
    output_reasoning_tokens: Math.max(reasoning, thoughts),
    output_citation_tokens: citations,
  };
}

const MEASURES = new Set<Slot | undefined>(['prompt', 'input', 'output', 'audio_seconds', 'input_document_pages']);

/** Whether an object is a usage object: it has a usual measure, or one of the others that suffice where it stands. */
export function isUsage(fields: Fields, others: readonly (Slot | undefined)[] = []): boolean {
  return Object.keys(fields)
    .slice(0, MAX_FIELDS)
    .some((name) => {
      const value = fields[name] ?? null;
      if (value === null || name.length > MAX_PATH_LENGTH) return false;
      const slot = slotOf(typeof value === 'object' ? `${name}.total` : name);
      return MEASURES.has(slot) || others.includes(slot);
    });
}

/** Reads every number of a usage object. One that is not known is kept, as a resource named after its field. */
export function tally(usage: Located): Tally {
  const { slots, counts } = sort(usage);
  if (slots.output !== undefined && (slots.prompt ?? slots.input ?? slots.total) === undefined)
    throw fault(`${usage.path}.input_tokens`, 'is required beside the output');
  Object.assign(counts, tokensOf(slots));
  for (const name in counts) checkCount(counts[name], `${usage.path}.${name}`);
  const serviceTier = (['flex', 'priority'] as const).find((tier) => slots[tier] !== undefined);
  return { counts, cost: statedCost(slots, usage.fields), serviceTier };
}
