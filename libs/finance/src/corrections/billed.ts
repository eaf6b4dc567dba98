import type { Attributes } from '#contracts/attributes';
import { attributeOf } from '#domain/policy/pattern';
import type { SpendLine } from '#domain/spend/spend-lines';
import { DAY_MS, fixedPeriod, type Period } from '#domain/limits/window';
import type { Database } from '#postgres/database';
import { modelKey } from '../bills/model-names.js';
import { dayOf } from '../utc-calendar.js';
import { readAdjustments } from '#postgres/adjustments';

const keyOf = (timeMs: number, { model }: Attributes): string => `${dayOf(timeMs)} ${modelKey(model)}`;

/** Tells whether a line of the period is among the spend that was adjusted to a provider's bill. */
export async function readBilled(
  database: Database,
  period: Period,
  position: number,
): Promise<(tenantId: string, line: SpendLine) => boolean> {
  const days = {
    startMs: fixedPeriod(period.startMs, DAY_MS).startMs,
    endMs: fixedPeriod(period.endMs - 1, DAY_MS).endMs,
  };
  const bills = new Map<string, Map<string, { provider: string | undefined; match: [string, unknown][] }>>();
  for (const { tenantId, data } of await readAdjustments(database, 'reconcile', days, position)) {
    if (!data.details?.provider_cost) continue;
    const key = keyOf(data.used_at_ms, data.attributes);
    const provider = attributeOf('provider', tenantId, data.attributes);
    const bill = { provider, match: Object.entries(data.details.match ?? {}) };
    bills.set(key, (bills.get(key) ?? new Map()).set(JSON.stringify(bill), bill));
  }
  return (tenantId, { timeMs, attributes }) => {
    const onDay = bills.size > 0 && bills.get(keyOf(timeMs, attributes));
    if (!onDay) return false;
    const own = attributeOf('provider', tenantId, attributes);
    // Spend with no provider is compared with whichever bill names its model.
    return [...onDay.values()].some(
      ({ provider = own, match }) =>
        provider === (own ?? provider) &&
        match.every(([name, value]) => attributeOf(name, tenantId, attributes) === value),
    );
  };
}
