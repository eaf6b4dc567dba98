import type { Bill, TokenClass } from '#contracts/finance';
import { parseMoney } from '#contracts/money';
import { invalid } from '#contracts/problem';
import { SEPARATOR } from '#contracts/text';
import { max } from '#domain/amounts';
import { providerId } from '#domain/policy/provider-id';
import { addTokens } from '../bills/bill-entry.js';
import type { LedgerSpend } from './ledger-spend.js';
import { type Account, type Booked, type Comparison, costOf, hasTokens } from './comparison.js';
import type { BillCoverage, Scope, Total } from './bill-coverage.js';
import { compareLateCharges } from './late-charges.js';
import { productOf } from '../bills/model-names.js';
import { abs } from '../shares.js';

/** What Earmark's own FOCUS export calls a provider that the books do not name. */
const UNKNOWN = 'unknown';

interface DayAndModel {
  readonly day: string;
  readonly provider: string | undefined;
  readonly model?: string | undefined;
}

const isEarmarkExport = ({ format }: Bill): boolean => format === 'earmark-focus';

const noUsage = (): Omit<Booked, keyof Account | 'cost'> => ({
  estimatedCost: 0n,
  tokens: {},
  unpriced: { charges: 0, tokens: 0 },
  attempts: 0,
  listed: {},
});

const groupOf = ({ day, provider }: Omit<DayAndModel, 'model'>): string => [day, provider].join(SEPARATOR);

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

/** If a bill has amounts with no model, the day's models may have to be merged into one comparison. */
function mergeModelsIfNeeded(models: Map<string, Comparison>): Comparison[] {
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

/** Pairs the bills' totals with the ledger's spend, for the providers and days that the bills cover, in order of day. */
export function buildComparisons(
  coverages: readonly BillCoverage[],
  ledgerSpend: LedgerSpend,
  scope: Scope,
): Comparison[] {
  const { modelKey } = ledgerSpend;
  const isWanted = ({ model }: { model?: string | undefined }): boolean =>
    !scope.model || modelKey(model) === modelKey(scope.model);
  const products = new Map(
    coverages.map(({ bill }) => [
      bill,
      new Set(bill.totals.flatMap(({ model, tokens }) => (hasTokens(tokens) ? productOf(model) : []))),
    ]),
  );
  const counts = ({ bill }: BillCoverage, model: string | undefined): boolean =>
    bill.has_tokens && (bill.format !== 'openai-usage' || products.get(bill)?.has(productOf(model)) === true);
  const covering = ({ day, provider, model }: DayAndModel): BillCoverage[] =>
    coverages.filter((coverage) => coverage.has(day, provider, modelKey(model)));
  const groups = new Map<string, Map<string, Comparison>>();
  const comparisonAt = (target: DayAndModel): Comparison => {
    const { day, provider, model } = target;
    const models = groups.get(groupOf(target)) ?? new Map<string, Comparison>();
    const key = modelKey(model);
    const known = models.get(key);
    if (known) return known;
    const comparison: Comparison = {
      day,
      key,
      model: model?.includes(' ') ? key : model,
      provider,
      cost: covering(target).some(({ bill }) => bill.has_cost) ? 0n : undefined,
      rounding: 0n,
      classCosts: {},
      tokens: covering(target).some((coverage) => counts(coverage, model)) ? {} : undefined,
      requests: undefined,
      booked: [],
      posted: [],
    };
    groups.set(groupOf(target), models.set(key, comparison));
    return comparison;
  };
  /** Spend that has no provider is compared wherever a file names its model. */
  const targetOf = ({ day, model, provider }: Account & { day: string }): DayAndModel | undefined => {
    if (!isWanted({ model })) return undefined;
    const named = provider
      ? [providerId(provider)]
      : coverages.flatMap(({ models }) => [...(models.get(modelKey(model)) ?? [])]);
    const targets = [...new Set(named.includes(UNKNOWN) ? [UNKNOWN] : named)]
      .map((one) => ({ day, model, provider: one }))
      .filter((target) => covering(target).length > 0);
    if (targets.length < 2) return targets[0];
    const message = `is required, because the books name none for ${model} on ${day}, and the files name several`;
    throw invalid({ field: 'provider', message });
  };

  const late: Total[] = [];
  for (const { bill, totals } of coverages) {
    for (const total of totals.filter(isWanted)) {
      const { day, model, provider, cost, rounding, class_costs: classCosts, tokens, requests } = total;
      // The corrections in Earmark's own export are in the books already, as part of their day.
      if (
        total.corrected_in &&
        !(isEarmarkExport(bill) && covering({ day, provider, model }).some((one) => isEarmarkExport(one.bill)))
      ) {
        if (!isEarmarkExport(bill)) late.push(total);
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
  for (const line of ledgerSpend.booked) {
    const target = targetOf(line);
    if (!target) continue;
    // Providers bill searches apart from the model that made them.
    const unnamed = groups.get(groupOf(target))?.get('');
    const moved = unnamed?.cost && line.searchCost <= line.cost ? line.searchCost : 0n;
    if (moved > 0n) unnamed?.booked.push({ ...line, ...noUsage(), model: undefined, cost: moved });
    comparisonAt(target).booked.push({ ...line, cost: line.cost - moved });
  }
  for (const part of ledgerSpend.posted) {
    const target = targetOf(part);
    if (!target) continue;
    if (!part.trace.corrected_in) comparisonAt(target).posted.push(part);
    else if (covering(target).some(({ bill }) => isEarmarkExport(bill)))
      comparisonAt(target).booked.push({ ...part, ...noUsage() });
  }

  const comparisons = [...groups.keys()]
    .toSorted()
    .flatMap((group) => mergeModelsIfNeeded(groups.get(group) ?? new Map()))
    .filter(({ cost, tokens }) => cost !== undefined || tokens);
  for (const comparison of comparisons) {
    // A row that rounds to nothing may have been left out of the file.
    const least = covering(comparison).map(({ bill }) => (bill.has_cost ? parseMoney(bill.rounding) : 0n));
    comparison.rounding = least.reduce((most, one) => max(most, one), max(comparison.rounding, 1000n));
    // A model that was billed was used, so a usage file without it does not cover it.
    if (comparison.cost && !hasTokens(comparison.tokens)) comparison.tokens = undefined;
  }
  return [...comparisons, ...compareLateCharges(late, ledgerSpend)].toSorted(
    (a, b) => Number(a.day > b.day) - Number(a.day < b.day),
  );
}
