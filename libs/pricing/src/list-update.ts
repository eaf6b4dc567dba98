import { isDeepStrictEqual } from 'node:util';
import {
  type ListedModel,
  type ListedProvider,
  type ListedRates,
  listedModel,
  type PricesUpdated,
} from '#contracts/price-list';
import type { PriceUpdate } from '#domain/policy/prices';
import { Catalog, catalogOf } from './catalog.js';
import { isApplied, ratesAt } from './listed-prices.js';

/** A part is closed once it has this many bytes, so that no event comes near the limits of the log or of Kafka. */
const PART_BYTES = 48_000;

type Change = PricesUpdated['changes'][number];

/** An entry as an update would have it. The bundled ones have descriptions too. */
const trimmed = (model: ListedModel): ListedModel => listedModel.parse(model);

function written(price: ListedRates[string] | undefined): string | undefined {
  if (typeof price !== 'object') return price?.toString();
  return [price.base, ...price.tiers.map((tier) => `${tier.price} above ${tier.start}`)].join(', ');
}

function differences(was: ListedModel, now: ListedModel, timeMs: number): Pick<Change, 'field' | 'from' | 'to'>[] {
  const [before, after] = [ratesAt(was, timeMs), ratesAt(now, timeMs)];
  const rates = Object.keys({ ...before, ...after })
    .map((field) => ({ field, from: written(before[field]), to: written(after[field]) }))
    .filter(({ from, to }) => from !== to);
  const parts = (['prices', 'price_variants', 'match', 'context_window'] as const)
    .filter((field) => (field !== 'prices' || rates.length === 0) && !isDeepStrictEqual(was[field], now[field]))
    .map((field) => ({ field, from: JSON.stringify(was[field]), to: JSON.stringify(now[field]) }));
  return [...rates, ...parts];
}

/** How a list differs from the prices in force. */
export function changesOf(updates: readonly PriceUpdate[], list: readonly ListedProvider[], timeMs: number): Change[] {
  const catalog = catalogOf(updates);
  return list.flatMap(({ id: provider, models }) =>
    models.flatMap((model): Change[] => {
      const was = catalog.entry(provider, model.id)?.model;
      const named = { provider, model: model.id };
      if (was)
        return differences(trimmed(was), model, timeMs).map((each) => ({ ...named, change: 'changed', ...each }));
      return [{ ...named, change: 'added', field: 'prices', to: JSON.stringify(ratesAt(model, timeMs)) }];
    }),
  );
}

export function ignoredPrices(list: readonly ListedProvider[], timeMs: number): string[] {
  const keys = list.flatMap(({ models }) => models.flatMap((model) => Object.keys(ratesAt(model, timeMs))));
  return [...new Set(keys)].filter((key) => !isApplied(key));
}

/**
 * The entries of a list that the log does not have yet, in parts of one event each. They are not compared with the bundled
 * list, which another version of Earmark may not share. There is always a part, to record the list's date.
 */
export function partsToLog(updates: readonly PriceUpdate[], list: readonly ListedProvider[]): ListedProvider[][] {
  const logged = new Catalog(updates);
  const parts: ListedProvider[][] = [[]];
  let bytes = 0;
  const open = (header: Omit<ListedProvider, 'models'>): ListedProvider => {
    if (bytes >= PART_BYTES) {
      parts.push([]);
      bytes = 0;
    }
    const provider = { ...header, models: [] };
    parts.at(-1)!.push(provider);
    bytes += Buffer.byteLength(JSON.stringify(provider));
    return provider;
  };
  for (const { models, ...header } of list) {
    const was = logged.provider(header.id);
    const isSame = (['model_match', 'fallback_model_providers'] as const).every(
      (field) => !header[field] || isDeepStrictEqual(header[field], was?.[field]),
    );
    let provider = isSame ? undefined : open(header);
    for (const model of models) {
      if (isDeepStrictEqual(model, logged.entry(header.id, model.id)?.model)) continue;
      if (!provider || bytes >= PART_BYTES) provider = open({ id: header.id });
      provider.models.push(model);
      bytes += Buffer.byteLength(JSON.stringify(model));
    }
  }
  return parts;
}
