import type { Attributes } from '#contracts/attributes';
import type { AskedBound } from '#contracts/events';
import { formatMoney } from '#contracts/money';
import { invalid } from '#contracts/problem';
import type { Usage } from '#contracts/usage';
import { amountOf, combine, max, min } from '../amounts.js';
import type { Draft } from './draft.js';
import { type Amounts, type Room, withEnvelopes } from './room.js';

/** Stand in for what the price list does not say of a model. */
const ASSUMED = { maxOutputTokens: 128_000, contextWindow: 1_000_000 };

/** A call that cannot go uncapped is given at most this many tokens for each answer, and is refused rather than given fewer than that. */
const USUAL_CAP = 16_384;
const LEAST_CAP = 1024;

/** A call goes uncapped only while its worst case fits this many times into the free room. */
const SPARE_FACTOR = 4n;

/** A call that asks for a bound. */
export interface MeteredCall {
  readonly asked: AskedBound;
  readonly attributes: Attributes;
  /** Its attributes with each model that may serve it. */
  readonly options: readonly Attributes[];
  readonly degradable: boolean;
  /** What its attempt holds already, and gives up for the new bound. */
  readonly freed: Usage;
  /** Adds the cost, if there is none and it can be told. */
  readonly price: (counts: Usage) => Usage;
}

export interface Bound {
  readonly usage: Usage;
  /** The limit on each answer's output that the caller must set. */
  readonly cap: number | undefined;
  /** The bound stands only if the free room is this many times as large. */
  readonly factor: bigint;
}

const fitsIn = (limits: Amounts, usage: Usage, factor = 1n): boolean =>
  [...limits].every(([resource, limit]) => amountOf(usage, resource) * factor <= max(0n, limit));

/** The lowest enforcing ceiling on each resource. */
export function ceilingsOf({ tenant, command }: Draft, attributes: Attributes): Amounts {
  const ceilings = new Map<string, bigint>();
  for (const { shape, limit, enforcing } of tenant.rules) {
    if (enforcing && shape.kind === 'ceiling' && shape.matches(command.tenantId, attributes))
      ceilings.set(shape.counts, min(limit, ceilings.get(shape.counts) ?? limit));
  }
  return ceilings;
}

/** The largest whole number from `least` to `most` that passes, or `least` if none does. */
function largest(least: number, most: number, passes: (count: number) => boolean): number {
  if (passes(most)) return most;
  let [low, high] = [least, most];
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (passes(middle)) low = middle;
    else high = middle;
  }
  return low;
}

/** Takes a bound as far towards `full` as each resource has free room. */
function filling(seen: Usage, full: Usage, free: Amounts): Usage {
  const within = (resource: string, extra = amountOf(full, resource)): bigint =>
    max(amountOf(seen, resource), min(extra, free.get(resource) ?? extra));
  const input = within('input_tokens', within('tokens') - amountOf(seen, 'output_tokens'));
  return { ...seen, input_tokens: Number(input), ...(full.cost && { cost: formatMoney(within('cost')) }) };
}

/** Output may be free or have no known price, but a model that has a price for its input alone has none. */
function hasOutput({ situation: { control, nowMs } }: Draft, { asked, options, price }: MeteredCall): boolean {
  if (options.some((each) => control.prices.chargesForOutput(each, nowMs))) return true;
  const isPriced = (resource: string): boolean => price({ [resource]: 1 }).cost !== undefined;
  return asked.bound.input_tokens !== undefined && (isPriced('output_tokens') || !isPriced('input_tokens'));
}

/**
 * Works out what a call holds, and whether its output must be capped. Until the totals have been read, `room` is undefined
 * and the worst case is asked for.
 */
export function boundOf(draft: Draft, call: MeteredCall, room: Room | undefined): Bound {
  const { asked, options, price } = call;
  const { bound: given, answers = 1 } = asked;
  if (given.cost !== undefined) return { usage: given, cap: undefined, factor: 1n };
  const { control, nowMs } = draft.situation;
  const described = options.map(({ model, provider }) => control.prices.describe(model ?? '', nowMs, provider));
  const most = (fact: keyof typeof ASSUMED): number =>
    Math.max(...described.map((description) => description?.[fact] ?? ASSUMED[fact]));
  const ceilings = ceilingsOf(draft, call.attributes);
  const { unspent, free } = withEnvelopes(draft.situation.ancestors, call.freed, room);

  const withOutput = (each: number): Usage => ({ ...given, output_tokens: each * answers });
  const withUnseen = (counts: Usage): Usage => {
    if (!asked.unseen_input) return price(counts);
    const seen = Number(counts.input_tokens ?? 0);
    const withInput = (input: number): Usage => price({ ...counts, input_tokens: input });
    return withInput(largest(seen, Math.max(seen, most('contextWindow')), (each) => fitsIn(ceilings, withInput(each))));
  };
  const holding = (counts: Usage, cap?: number): Bound => {
    const full = withUnseen(counts);
    return { usage: fitsIn(unspent, full) ? full : filling(price(counts), full, free), cap, factor: 1n };
  };

  const stated = given.output_tokens === undefined ? undefined : Math.ceil(Number(given.output_tokens) / answers);
  if (stated === undefined ? !hasOutput(draft, call) : !call.degradable) return holding(given);

  const policyCap = stated === undefined ? draft.tenant.outputCap : undefined;
  const uncapped = stated ?? most('maxOutputTokens');
  const worst = withUnseen(stated === undefined ? withOutput(uncapped) : given);
  if (policyCap === undefined && fitsIn(ceilings, worst) && fitsIn(free, worst, SPARE_FACTOR))
    return { usage: worst, cap: undefined, factor: room ? 1n : SPARE_FACTOR };

  // Servers refuse a limit that does not fit the context window. An input that seems to fill it is an overestimate.
  const windowLeft = most('contextWindow') - Number(given.input_tokens ?? 0);
  const highest = Math.min(policyCap ?? USUAL_CAP, uncapped, windowLeft < LEAST_CAP ? Infinity : windowLeft);
  const allowed = largest(1, highest, (each) => fitsIn(ceilings, price(withOutput(each))));
  const cap = largest(Math.min(LEAST_CAP, allowed), allowed, (each) => fitsIn(unspent, price(withOutput(each))));
  return cap === stated ? holding(given) : holding(withOutput(cap), cap);
}

/** Fills in what an estimate leaves out: the input that was seen, and the usual output. No estimate is above its bound. */
export function likelyCounts(draft: Draft, estimate: Usage, call: MeteredCall, { usage: bound }: Bound): Usage {
  const { bound: given, answers = 1 } = call.asked;
  const counts = given.input_tokens === undefined ? estimate : { input_tokens: given.input_tokens, ...estimate };
  const likely = Number(estimate.output_tokens ?? draft.tenant.defaultOutputTokens * answers);
  const withOutput = (output: number): Usage => ({ ...counts, output_tokens: output });
  if (bound.output_tokens !== undefined) return withOutput(Math.min(likely, Number(bound.output_tokens)));
  if (given.cost === undefined || estimate.cost !== undefined || !hasOutput(draft, call)) return counts;
  const isWithin = (output: number): boolean =>
    amountOf(call.price(withOutput(output)), 'cost') <= amountOf(given, 'cost');
  return withOutput(largest(0, likely, isWithin));
}

/** The bound that a request asks for, raised to its estimate. */
export function askedBound(body: Partial<AskedBound> & { estimate?: Usage | undefined }): AskedBound | undefined {
  const { bound, estimate = {}, answers, unseen_input: unseen } = body;
  if (!bound && (answers ?? unseen))
    throw invalid({ field: answers ? 'answers' : 'unseen_input', message: 'needs a bound' });
  if (!bound) return undefined;
  const { cost: _, ...counts } = estimate;
  // A cost in the estimate alone says nothing of what a bound in tokens costs.
  const floor = bound.cost === undefined && Object.keys(bound).length > 0 ? counts : estimate;
  return { bound: combine(bound, floor, max), answers, unseen_input: unseen || undefined };
}
