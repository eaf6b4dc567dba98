import { parseMoney } from '#contracts/money';
import { type PriceSpec, type Serving, SERVING_NAMES } from '#contracts/price';
import { compilePatterns } from '#domain/policy/pattern';
import { providerId } from '#domain/policy/provider-id';
import { perMillion, perUnit, RateTable, type Rates } from './rate-table.js';

const POLICY = { source: 'policy' };

export interface Entry {
  readonly spec: PriceSpec;
  /** In the one spelling that `providerId` gives. */
  readonly provider: string | undefined;
  readonly tables: readonly RateTable[] | undefined;
  readonly units: Rates;
}

function ratesOf(prices: Record<string, string | undefined> = {}, rate: typeof perUnit): Rates {
  return new Map(
    Object.entries(prices).flatMap(([name, price]) => (price ? [[name, rate(parseMoney(price), POLICY)]] : [])),
  );
}

/** A tier keeps the rates that it does not name from the tier below. */
function tablesOf({ per_million, tiers = [] }: PriceSpec): RateTable[] | undefined {
  if (!per_million) return undefined;
  const tables = [new RateTable(0, ratesOf(per_million, perMillion))];
  for (const tier of tiers.toSorted((a, b) => a.above_input_tokens - b.above_input_tokens)) {
    const rates = new Map([...tables[0]!.rates, ...ratesOf(tier.per_million, perMillion)]);
    tables.unshift(new RateTable(tier.above_input_tokens, rates));
  }
  return tables;
}

function entryOf(spec: PriceSpec): Entry {
  const provider = spec.provider && providerId(spec.provider);
  return { spec, provider, tables: tablesOf(spec), units: ratesOf(spec.per_unit, perUnit) };
}

const settingsOf = ({ spec }: Entry): number => SERVING_NAMES.filter((name) => spec[name]).length;
const narrowness = (entry: Entry): number => (entry.provider ? 1 : 0) + 2 * settingsOf(entry);
const literalLength = ({ spec }: Entry): number => spec.model?.replaceAll('*', '').length ?? 0;

/** The `prices` of a policy, indexed by model. */
export class PolicyPrices {
  private readonly exact = new Map<string, Entry[]>();
  private readonly patterns: { entry: Entry; matches: (model: string) => boolean }[] = [];
  private readonly general: Entry[] = [];

  constructor(specs: readonly PriceSpec[]) {
    const entries = specs
      .map(entryOf)
      .sort((a, b) => literalLength(b) - literalLength(a) || narrowness(b) - narrowness(a));
    for (const entry of entries) {
      const { model } = entry.spec;
      if (model === undefined) this.general.push(entry);
      else if (model.includes('*')) this.patterns.push({ entry, matches: compilePatterns([model]) });
      else this.exact.set(model, [...(this.exact.get(model) ?? []), entry]);
    }
  }

  /** The entries that name a model, for any provider and tier, in order of precedence. */
  private naming(model: string): Entry[] {
    const matching = this.patterns.filter(({ matches }) => matches(model)).map(({ entry }) => entry);
    return [...(this.exact.get(model) ?? []), ...matching];
  }

  /** The entry that says which model a name stands for, unless a closer one gives the name its own prices. */
  aliasOf(model: string, given: string | undefined): Entry | undefined {
    const id = given && providerId(given);
    const first = this.naming(model).find(
      (entry) =>
        (entry.tables ?? entry.spec.same_as) && settingsOf(entry) === 0 && (!id || (entry.provider ?? id) === id),
    );
    return first?.spec.same_as ? first : undefined;
  }

  /** The provider of a model whose request names none. `listed` is the price list's. */
  providerOf(model: string, listed: string | undefined): string | undefined {
    // A pattern such as "* at ollama is free" must not claim a model that may be someone else's.
    const claims = this.naming(model).filter(
      ({ spec, provider }) =>
        spec.model === model || !provider || provider === listed || (!listed && spec.model !== '*'),
    );
    const standard = claims.filter((entry) => entry.tables && settingsOf(entry) === 0);
    if (standard.length === 0) return listed ?? claims.find(({ provider }) => provider)?.spec.provider;
    const closest = standard.filter(({ spec }) => spec.model === standard[0]!.spec.model);
    return closest.some(({ provider = listed }) => provider === listed) ? listed : closest[0]!.spec.provider;
  }

  /** In order of precedence: the exact name, patterns from the longest down, then entries without a model. */
  entriesFor(model: string | undefined, provider: string | undefined, serving: Serving): Entry[] {
    const id = provider && providerId(provider);
    return [...(model === undefined ? [] : this.naming(model)), ...this.general].filter(
      (entry) =>
        (entry.provider ?? id) === id &&
        SERVING_NAMES.every((name) => (entry.spec[name] ?? serving[name]) === serving[name]),
    );
  }
}
