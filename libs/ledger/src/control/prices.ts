import type { Attributes } from '#contracts/attributes';
import { PLATFORM } from '#contracts/events';
import type { ModelPrices, PricesUpdated, PriceUpdateBody } from '#contracts/price-list';
import { Fault, invalid } from '#contracts/problem';
import { providerId } from '#domain/policy/provider-id';
import { timestamp } from '#domain/timestamp';
import { changesOf, ignoredPrices, partsToLog } from '#pricing/list-update';
import type { Ledger } from '../ledger.js';

const DAY_MS = 86_400_000;

const dayOf = (timeMs: number): string => timestamp(timeMs).slice(0, 10);

/** Shows the prices in force, and records newer price lists in the log. */
export class PriceService {
  constructor(private readonly ledger: Ledger) {}

  show(attributes: Attributes & { model: string }, timeMs = this.ledger.clock()): ModelPrices {
    const { prices, sharedAtMs } = this.ledger.log.control;
    const shown = prices.show(attributes, timeMs);
    if (shown.rates.length === 0) {
      const at = attributes.provider === undefined ? '' : ` at "${attributes.provider}"`;
      throw new Fault(
        'not_found',
        `"${attributes.model}" has no price${at}. Name its provider, update the list, or add a price to the policy.`,
      );
    }
    return { ...shown, rates: shown.rates.map((rate) => ({ ...rate, date: rate.date ?? dayOf(sharedAtMs) })) };
  }

  /** All of a list is recorded in one append. The same list with the same date is recorded once. */
  async update(body: PriceUpdateBody, author: string, dryRun: boolean): Promise<PricesUpdated> {
    const { log } = this.ledger;
    const nowMs = log.clock();
    const { source, providers, date = dayOf(nowMs) } = body;
    const list = providers.map((provider) => ({ ...provider, id: providerId(provider.id) }));
    if (date > dayOf(nowMs + DAY_MS)) throw invalid({ field: 'date', message: 'must not be in the future' });
    let changes: PricesUpdated['changes'] = [];
    await log.changeControl(({ priceUpdates }) => {
      changes = changesOf(priceUpdates, list, nowMs);
      const parts = partsToLog(priceUpdates, list);
      if (dryRun || (parts.flat().length === 0 && priceUpdates.at(-1)?.date === date)) return [];
      return parts.map((part) => ({
        owner: PLATFORM,
        type: 'PricesUpdated',
        data: { author, source, date, providers: part },
      }));
    });
    const models = list.reduce((sum, provider) => sum + provider.models.length, 0);
    return { source, date, applied: !dryRun, models, changes, ignored: ignoredPrices(list, nowMs) };
  }
}
