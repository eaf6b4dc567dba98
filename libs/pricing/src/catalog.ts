import { waitForUpdate } from '@pydantic/genai-prices';
import type { ListedModel, ListedProvider, NameMatch } from '#contracts/price-list';
import type { Origin, PriceUpdate } from '#domain/policy/prices';
import { providerId } from '#domain/policy/provider-id';
import { stem } from './model-name.js';
import { FACTS, MODEL_OWNERS, UNLISTED_MODELS } from './provider-facts.js';

/** The pinned version of the library, and the day on which it was published. */
export const BUNDLED: Required<Origin> = { source: 'genai-prices 0.1.13', date: '2026-10-15' };
// Nothing here asks the library to update, so this is its bundled data.
const BUNDLED_PROVIDERS = (await waitForUpdate()) as ListedProvider[];

export interface Listed {
  readonly model: ListedModel;
  readonly origin: Origin;
}

interface Provider extends Omit<ListedProvider, 'models'> {
  readonly models: ReadonlyMap<string, Listed>;
}

export interface Listing extends Listed {
  /** Who serves the model. It is `resold` if the entry is another provider's. */
  readonly provider: string;
  readonly resold: boolean;
  /** The entry matches only a part of the name. */
  readonly loose: boolean;
}

function matches(match: NameMatch, name: string): boolean {
  if ('or' in match) return match.or.some((part) => matches(part, name));
  if ('and' in match) return match.and.every((part) => matches(part, name));
  if ('equals' in match) return name === match.equals.toLowerCase();
  if ('starts_with' in match) return name.startsWith(match.starts_with.toLowerCase());
  if ('ends_with' in match) return name.endsWith(match.ends_with.toLowerCase());
  if ('contains' in match) return name.includes(match.contains.toLowerCase());
  return new RegExp(match.regex).test(name);
}

/** Whether the match spells out the whole name, apart from its vendor and date. */
function namesWhole(match: NameMatch, name: string): boolean {
  if ('or' in match) return match.or.some((part) => namesWhole(part, name));
  if ('and' in match) return false;
  if ('regex' in match) return /^\^.*\$$/.test(match.regex) && matches(match, name);
  return stem(Object.values(match)[0]!) === stem(name);
}

/** Price lists laid over one another. An entry that a later list lacks stays, since late usage still needs it. */
export class Catalog {
  private readonly providers = new Map<string, Provider>();

  constructor(lists: readonly PriceUpdate[]) {
    for (const { providers, source, date } of lists) {
      for (const given of providers) this.add(given, { source, date });
    }
  }

  entry(provider: string, id: string): Listed | undefined {
    return this.providers.get(provider)?.models.get(id);
  }

  provider(id: string): Omit<ListedProvider, 'models'> | undefined {
    return this.providers.get(id);
  }

  find(model: string, given: string | undefined): Listing | undefined {
    const name = model
      .replace(/^models\//, '')
      .toLowerCase()
      .trim();
    const owner = given ? providerId(given) : MODEL_OWNERS.find(([names]) => names.test(name))?.[1];
    const provider = owner
      ? this.providers.get(owner)
      : [...this.providers.values()].find(({ model_match }) => model_match && matches(model_match, name));
    if (!provider) return undefined;
    const dashed = name.replace(/-(20\d\d)(0[1-9]|1[0-2])([0-3]\d)(?=[-:]|$)/g, '-$1-$2-$3');
    for (const spelling of new Set([name, dashed])) {
      for (const id of [provider.id, ...(provider.fallback_model_providers ?? [])]) {
        const all = [...(this.providers.get(id)?.models.values() ?? [])].filter((each) =>
          matches(each.model.match, spelling),
        );
        const whole = all.find((each) => stem(each.model.id) === stem(name) || namesWhole(each.model.match, spelling));
        const listed = whole ?? all[0];
        if (listed) return { ...listed, provider: provider.id, resold: id !== provider.id, loose: !whole };
      }
    }
    return undefined;
  }

  private add({ id, model_match, fallback_model_providers, models }: ListedProvider, origin: Origin): void {
    const earlier = this.providers.get(id);
    const given = models.map((model): [string, Listed] => [model.id, { model, origin }]);
    // Of entries that match a name equally well, the first counts.
    const added = given.filter(([name]) => !earlier?.models.has(name));
    this.providers.set(id, {
      id,
      model_match: model_match ?? earlier?.model_match,
      fallback_model_providers: fallback_model_providers ?? earlier?.fallback_model_providers,
      models: new Map([...added, ...(earlier?.models ?? []), ...given]),
    });
  }
}

const catalogs = new WeakMap<readonly PriceUpdate[], Catalog>();

/** The bundled list under the updates that the log has. */
export function catalogOf(updates: readonly PriceUpdate[]): Catalog {
  let catalog = catalogs.get(updates);
  if (!catalog) {
    const bundled = [
      { ...BUNDLED, providers: BUNDLED_PROVIDERS },
      { ...FACTS, providers: UNLISTED_MODELS },
    ];
    catalogs.set(updates, (catalog = new Catalog([...bundled, ...updates])));
  }
  return catalog;
}
