import type { Bill } from '#contracts/finance';
import { type Fault, invalid } from '#contracts/problem';
import type { Prices } from '#domain/policy/prices';
import { providerId } from '#domain/policy/provider-id';
import type { LedgerSpend } from './ledger-spend.js';
import { type Comparison, CLASSES, costOf, countOf, inAllClasses } from './comparison.js';

export interface Scope {
  readonly provider: string | undefined;
  readonly model: string | undefined;
}

export type Total = Bill['totals'][number] & { readonly key: string };

/** The days, providers and models for which one bill gives the complete spend. */
export interface BillCoverage {
  readonly bill: Bill;
  /** The bill's totals, each with the ledger's name for its provider. */
  readonly totals: readonly Total[];
  readonly providers: ReadonlySet<string | undefined>;
  /** The providers under which the file names each model. */
  readonly models: ReadonlyMap<string, ReadonlySet<string | undefined>>;
  /** Whether the bill gives all the spend of this day, provider and model. */
  has(day: string, provider: string | undefined, key: string): boolean;
}

const providerNeeded = (because: string): Fault =>
  invalid({ field: 'provider', message: `is required, because ${because}` });

/** A plain table may name no provider. Its model's is then the one that the books have for it, or else the price list's. */
function providerFinder(
  bill: Bill,
  ledgerSpend: LedgerSpend,
  prices: Prices,
): (model: string | undefined) => string | undefined {
  const { modelKey } = ledgerSpend;
  const inLedger = new Map<string, Set<string>>();
  for (const [key, lines] of Map.groupBy(ledgerSpend.booked, ({ model }) => modelKey(model)))
    inLedger.set(key, new Set(lines.flatMap(({ provider }) => (provider ? providerId(provider) : []))));
  const timeMs = Date.parse(bill.last_day);
  return (model) => {
    if (model === undefined) return undefined;
    const booked = inLedger.get(modelKey(model));
    if (booked && booked.size > 1)
      throw providerNeeded(
        `${bill.name} names none for ${model}, which the books have at ${[...booked].toSorted().join(' and ')}`,
      );
    if (booked) return [...booked][0];
    const listed = prices.describe(modelKey(model), timeMs)?.provider ?? prices.describe(model, timeMs)?.provider;
    return listed && providerId(listed);
  };
}

/** If the bill has one provider, the scope's provider renames it. If it has several, the scope selects one. */
function totalsOf(bill: Bill, scope: Scope, ledgerSpend: LedgerSpend, prices: Prices): Total[] {
  const chosen = scope.provider && providerId(scope.provider);
  const chooses = chosen && bill.providers.length > 1;
  if (chooses && !bill.providers.includes(chosen))
    throw invalid({ field: 'provider', message: `must be one of those in ${bill.name}: ${bill.providers.join(', ')}` });
  const find = providerFinder(bill, ledgerSpend, prices);
  const isOfOneModel = bill.totals.every(({ model }) => model === undefined);
  return bill.totals
    .filter(({ provider = chosen }) => !chooses || provider === chosen)
    .map((total) => {
      const model = isOfOneModel ? scope.model : total.model;
      return { ...total, model, key: ledgerSpend.modelKey(model), provider: chosen ?? total.provider ?? find(model) };
    });
}

export function coverageOf(bill: Bill, scope: Scope, ledgerSpend: LedgerSpend, prices: Prices): BillCoverage {
  const totals = totalsOf(bill, scope, ledgerSpend, prices);
  const providers = new Set<string | undefined>(scope.provider ? [providerId(scope.provider)] : bill.providers);
  const models = new Map<string, Set<string | undefined>>();
  for (const { key, provider } of totals) {
    if (key === '') continue;
    providers.add(provider);
    models.set(key, (models.get(key) ?? new Set<string | undefined>()).add(provider));
  }
  for (const total of totals) {
    if (total.key !== '' || total.provider) continue;
    if (providers.size !== 1) throw providerNeeded(`${bill.name} names no provider and no model on ${total.day}`);
    [total.provider] = providers;
  }
  const days = new Set(bill.days);
  // A bill with several providers covers each only in the months in which that provider has rows.
  const monthAt = (day: string, provider: string | undefined): string => `${day.slice(0, 7)} ${provider ?? ''}`;
  const months = new Set(totals.flatMap((total) => (total.corrected_in ? [] : monthAt(total.day, total.provider))));
  const isOfOneProvider = providers.size === 1 && bill.providers.length <= 1;
  const has: BillCoverage['has'] = (day, provider, key) =>
    days.has(day) &&
    (provider ? providers.has(provider) : models.get(key)?.has(undefined) === true) &&
    (isOfOneProvider || months.has(monthAt(day, provider)));
  return { bill, totals, providers, models, has };
}

function fallsShort({ cost, tokens, rounding, booked, posted }: Comparison): boolean {
  const ledgerSpend = [...booked, ...posted];
  const counted = tokens && inAllClasses(tokens, ledgerSpend);
  if (counted && CLASSES.some((name) => counted[name] < countOf(ledgerSpend, name))) return true;
  return cost !== undefined && cost + rounding < costOf(ledgerSpend);
}

/** Refuses to reduce the ledger's spend on the evidence of a partial day or an empty API response. */
export function requireCompleteBillForCredit(
  coverages: readonly BillCoverage[],
  comparison: Comparison,
  apply: boolean,
): void {
  if (comparison.correction || !fallsShort(comparison)) return;
  const { day, provider, key } = comparison;
  const bills = coverages.filter((coverage) => coverage.has(day, provider, key)).map(({ bill }) => bill);
  const partial = bills.find((bill) => bill.partial_days.includes(day));
  if (partial) {
    const message = `${partial.name} covers only part of ${day}, and the books have more: give whole UTC days, with all of a day's pages in one list`;
    throw invalid({ field: 'bills', message });
  }
  const [first, ...others] = bills.filter((bill) => bill.has_cost);
  if (apply && first?.empty_answer && others.every((bill) => bill.empty_answer)) {
    const message = `${first.name} has only empty buckets, which could be of one kind of usage, and would take off the spend of ${day}: list it with the other pages, or give the cost CSV`;
    throw invalid({ field: 'apply', message });
  }
}
