import type { Bill, TokenClass } from '#contracts/finance';
import { parseMoney } from '#contracts/money';
import { invalid } from '#contracts/problem';
import { SEPARATOR } from '#contracts/text';
import { max } from '#domain/amounts';
import { providerId } from '#domain/policy/provider-id';
import { addTokens } from '../bills/bill-entry.js';
import type { Books } from './books.js';
import { type Account, type Booked, type Comparison, costOf, hasTokens } from './comparison.js';
import type { Cover, Scope, Total } from './bill-coverage.js';
import { lineUpLate } from './late-charges.js';
import { modelKey, productOf } from '../bills/model-names.js';
import { remembered } from './remembered.js';
import { abs } from '../shares.js';

/** What Earmark's own FOCUS export calls a provider that the books do not name. */
const UNKNOWN = 'unknown';

interface Place {
  readonly day: string;
  readonly provider: string | undefined;
  readonly model?: string | undefined;
}

const isOwn = ({ format }: Bill): boolean => format === 'earmark-focus';

const noUsage = (): Omit<Booked, keyof Account | 'cost'> => ({
  estimatedCost: 0n,
  tokens: {},
  unpriced: { charges: 0, tokens: 0 },
  attempts: 0,
  listed: {},
});

const groupOf = ({ day, provider }: Omit<Place, 'model'>): string => [day, provider].join(SEPARATOR);

function merge(into: Comparison, from: Omit<Comparison, 'day' | 'key' | 'model' | 'provider'>): void {
  if (from.cost !== undefined) {
    if (!from.classCosts) into.classCosts = undefined;
    for (const [name, amount] of Object.entries(from.classCosts ?? {}) as [TokenClass, bigint][])
      if (into.classCosts) into.classCosts[name] = (into.classCosts[name] ?? 0n) + amount;
    into.cost = (into.cost ?? 0n) + from.cost;
    into.rounding += from.rounding;
  }
  if (from.tokens) into.tokens = addTokens(into.tokens ?? {}, from.tokens);
  if (from.requests !== undefined) into.requests = (into.requests ?? 0) + from.requests;
  for (const line of from.booked) into.booked.push(line);
  for (const part of from.posted) into.posted.push(part);
}

/** Amounts that name no model cannot be told from the models' own, so such a day may have to be compared whole. */
function foldedIfNeeded(models: Map<string, Comparison>): Comparison[] {
  const all = [...models.values()];
  const unnamed = models.get('');
  if (!unnamed || (!unnamed.cost && !hasTokens(unnamed.tokens))) return all;
  const named = all.filter((one) => one !== unnamed);
  const gap = all.reduce((sum, { cost = 0n, booked, posted }) => sum + cost - costOf(booked) - costOf(posted), 0n);
  const isWhole =
    (unnamed.cost ? !named.some(({ cost }) => cost) : !named.some(({ tokens }) => hasTokens(tokens))) ||
    (unnamed.cost !== undefined && abs(gap) <= all.reduce((sum, { rounding }) => sum + rounding, 0n));
  if (!isWhole) return all;
  for (const one of named) merge(unnamed, one);
  return [unnamed];
}

/** Sets the files beside the books, for the files' providers and days alone. The comparisons are in order of day. */
export function lineUp(covers: readonly Cover[], books: Books, scope: Scope): Comparison[] {
  const keyOf = remembered(modelKey);
  const isWanted = ({ model }: { model?: string | undefined }): boolean =>
    !scope.model || keyOf(model) === keyOf(scope.model);
  const products = new Map(
    covers.map(({ bill }) => [
      bill,
      new Set(bill.totals.flatMap(({ model, tokens }) => (hasTokens(tokens) ? productOf(model) : []))),
    ]),
  );
  const counts = ({ bill }: Cover, model: string | undefined): boolean =>
    bill.has_tokens && (bill.format !== 'openai-usage' || products.get(bill)?.has(productOf(model)) === true);
  const covering = ({ day, provider, model }: Place): Cover[] =>
    covers.filter((cover) => cover.has(day, provider, keyOf(model)));
  const groups = new Map<string, Map<string, Comparison>>();
  const comparisonAt = (place: Place): Comparison => {
    const { day, provider, model } = place;
    const models = groups.get(groupOf(place)) ?? new Map<string, Comparison>();
    const key = keyOf(model);
    const known = models.get(key);
    if (known) return known;
    const comparison: Comparison = {
      day,
      key,
      model: model?.includes(' ') ? key : model,
      provider,
      cost: covering(place).some(({ bill }) => bill.has_cost) ? 0n : undefined,
      rounding: 0n,
      classCosts: {},
      tokens: covering(place).some((cover) => counts(cover, model)) ? {} : undefined,
      requests: undefined,
      booked: [],
      posted: [],
    };
    groups.set(groupOf(place), models.set(key, comparison));
    return comparison;
  };
  /** Spend that has no provider is compared wherever a file names its model. */
  const placeOf = ({ day, model, provider }: Account & { day: string }): Place | undefined => {
    if (!isWanted({ model })) return undefined;
    const named = provider
      ? [providerId(provider)]
      : covers.flatMap(({ models }) => [...(models.get(keyOf(model)) ?? [])]);
    const places = [...new Set(named.includes(UNKNOWN) ? [UNKNOWN] : named)]
      .map((one) => ({ day, model, provider: one }))
      .filter((place) => covering(place).length > 0);
    if (places.length < 2) return places[0];
    const message = `is required, because the books name none for ${model} on ${day}, and the files name several`;
    throw invalid({ field: 'provider', message });
  };

  const late: Total[] = [];
  for (const { bill, totals } of covers) {
    for (const total of totals.filter(isWanted)) {
      const { day, model, provider, cost, rounding, class_costs: classCosts, tokens, requests } = total;
      // The corrections in Earmark's own export are in the books already, as part of their day.
      if (total.corrected_in && !(isOwn(bill) && covering({ day, provider, model }).some((one) => isOwn(one.bill)))) {
        if (!isOwn(bill)) late.push(total);
        continue;
      }
      const amounts = classCosts && Object.entries(classCosts).map(([name, amount]) => [name, parseMoney(amount)]);
      const side = {
        cost: bill.has_cost ? parseMoney(cost) : undefined,
        rounding: parseMoney(rounding),
        tokens,
        requests,
      };
      const classes = amounts && (Object.fromEntries(amounts) as Comparison['classCosts']);
      merge(comparisonAt({ day, provider, model }), { ...side, classCosts: classes, booked: [], posted: [] });
    }
  }
  for (const line of books.booked) {
    const place = placeOf(line);
    if (!place) continue;
    // Providers bill searches apart from the model that made them.
    const unnamed = groups.get(groupOf(place))?.get('');
    const moved = unnamed?.cost && line.searchCost <= line.cost ? line.searchCost : 0n;
    if (moved > 0n) unnamed?.booked.push({ ...line, ...noUsage(), model: undefined, cost: moved });
    comparisonAt(place).booked.push({ ...line, cost: line.cost - moved });
  }
  for (const part of books.posted) {
    const place = placeOf(part);
    if (!place) continue;
    if (!part.trace.corrected_in) comparisonAt(place).posted.push(part);
    else if (covering(place).some(({ bill }) => isOwn(bill)))
      comparisonAt(place).booked.push({ ...part, ...noUsage() });
  }

  const comparisons = [...groups.keys()]
    .toSorted()
    .flatMap((group) => foldedIfNeeded(groups.get(group) ?? new Map()))
    .filter(({ cost, tokens }) => cost !== undefined || tokens);
  for (const comparison of comparisons) {
    // A row that rounds to nothing may have been left out of the file.
    const least = covering(comparison).map(({ bill }) => (bill.has_cost ? parseMoney(bill.rounding) : 0n));
    comparison.rounding = least.reduce((most, one) => max(most, one), max(comparison.rounding, 1000n));
    // A model that was billed was used, so a usage file without it does not cover it.
    if (comparison.cost && !hasTokens(comparison.tokens)) comparison.tokens = undefined;
  }
  return [...comparisons, ...lineUpLate(late, books)].toSorted((a, b) => Number(a.day > b.day) - Number(a.day < b.day));
}
