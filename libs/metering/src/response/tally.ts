import { countOf, type Fields, fieldsOf, isFields } from '../fields.js';
import { promptSize } from '../request/prompt-size.js';
import { textSize } from '../request/text-size.js';

const USAGE_FIELDS = ['usage', 'usageMetadata', 'amazon-bedrock-invocationMetrics'];

/** All that is kept of a response. Its content is not among them, so it cannot reach Earmark. */
export const BILLING_FIELDS = [
  ...USAGE_FIELDS,
  'tool_usage',
  'svg_usage',
  'model',
  'modelVersion',
  'service_tier',
  'serviceTier',
  'performanceConfig',
  'id',
  'responseId',
];

/** Each protocol's names for the parts of the input and of the output. */
const INPUT_COUNTS = [
  'prompt_tokens',
  'input_tokens',
  'cache_read_input_tokens',
  'cache_creation_input_tokens',
  'promptTokenCount',
  'inputTokens',
  'cacheReadInputTokens',
  'cacheWriteInputTokens',
];
const OUTPUT_COUNTS = ['completion_tokens', 'output_tokens', 'candidatesTokenCount', 'outputTokens'];

/** The errors with which a provider turns a call away before it does any work. */
const TURNED_AWAY =
  /overloaded|rate_?limit|throttl|quota|unavailable|exhausted|invalid_|validation|context_length|\b(4(?!08)\d\d|503|529)\b/i;

/** Deeper than any usage object. */
const MAX_DEPTH = 6;

/** Counts are cumulative, so a later one replaces an earlier one. Null, zero and empty say nothing new. */
function merge(known: unknown, later: unknown, depth: number): unknown {
  if (!isFields(known) || !isFields(later) || depth === 0) return later || (known ?? later);
  const merged = Object.entries(later).map(([name, value]) => [name, merge(fieldOf(known, name), value, depth - 1)]);
  return { ...known, ...Object.fromEntries(merged) };
}

const fieldOf = (fields: Fields, name: string): unknown => (Object.hasOwn(fields, name) ? fields[name] : undefined);

/** Servers that do not count send zeros. A cost of zero is a statement, though. */
const statesUsage = (usage: unknown): boolean =>
  Object.entries(fieldsOf(usage)).some(([name, value]) => typeof value === 'number' && (value > 0 || name === 'cost'));

/** What a response has shown so far. */
export class Tally {
  readonly billing: Record<string, unknown> = {};
  /** What is billed by the unit, and shows only in the content. */
  readonly counts: Record<string, number> = {};
  /** The parts of the content that show hosted tools at work, for `hostedToolCounts`. */
  readonly tools: { output: Fields[]; candidates: Fields[] } = { output: [], candidates: [] };
  /** The tokens of the output that was seen. */
  outputSeen = 0;
  /** The answers that have stopped, by their index. */
  private readonly stopped = new Set<unknown>();
  /** The usage is the provider's last word, not a running count. */
  usageIsFinal = false;
  /** The provider has said that nothing follows. */
  ended = false;
  /** The provider is still working on it. */
  unfinished = false;
  outcome: 'rejected' | 'failed' | 'declined' | 'cancelled' | undefined;

  constructor(private answers: number) {}

  get hasUsage(): boolean {
    return USAGE_FIELDS.some((name) => statesUsage(this.billing[name]));
  }

  get allStopped(): boolean {
    return this.stopped.size >= this.answers;
  }

  /** The input and the output that the provider has reported, roughly: exact counts are the price list's work. */
  get reported(): { input: number; output: number } {
    const usage = fieldsOf(this.billing.usage ?? this.billing.usageMetadata);
    const sum = (names: string[]): number => names.reduce((count, name) => count + (countOf(usage[name]) ?? 0), 0);
    return { input: sum(INPUT_COUNTS), output: sum(OUTPUT_COUNTS) };
  }

  /** Some servers give zero for the input, or for output that was seen. A stated cost or a higher total makes up for it. */
  get countsOneSide(): boolean {
    const { input, output } = this.reported;
    const { cost, total_tokens: total, totalTokenCount } = fieldsOf(this.billing.usage ?? this.billing.usageMetadata);
    if (input === 0) return output > 0 && cost === undefined;
    return output === 0 && this.outputSeen > 0 && cost === undefined && !(Number(total ?? totalTokenCount) > input);
  }

  /** Keeps a message's billing fields. Usage that comes once every answer has stopped is final. */
  keep(message: Fields): void {
    for (const name of BILLING_FIELDS) {
      const value = message[name];
      if (!value) continue;
      this.billing[name] = merge(this.billing[name], value, MAX_DEPTH);
      if (this.allStopped && USAGE_FIELDS.includes(name) && statesUsage(value)) this.usageIsFinal = true;
    }
  }

  /** Counts pieces of output. Each is at least a token. */
  see(...pieces: unknown[]): void {
    for (const piece of pieces) {
      if (!piece) continue;
      this.outputSeen += Math.max(1, (typeof piece === 'string' ? textSize([piece]) : promptSize({ piece })).likely);
    }
  }

  stop(answer: unknown = 0, blocked = false): void {
    if (!this.allStopped) this.stopped.add(answer);
    if (blocked) this.outcome = 'rejected';
  }

  /** Stops a response that has no other answer to come. */
  stopAll(blocked = false): void {
    this.answers = 1;
    this.stop(0, blocked);
  }

  /** An error inside a response whose status was a success. Does nothing if there is none. */
  fail(error: unknown): void {
    if (!error) return;
    const { type, code, status } = fieldsOf(error);
    const untouched = this.outputSeen === 0 && !this.hasUsage && this.tools.output.length === 0;
    const turnedAway = this.outcome === 'declined' || TURNED_AWAY.test(JSON.stringify([type, code, status]));
    this.outcome = untouched && turnedAway ? 'declined' : 'failed';
  }
}
