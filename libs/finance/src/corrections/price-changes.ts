import { stringify } from 'safe-stable-stringify';
import type { Attributes } from '#contracts/attributes';
import type { RepriceBody, Repricing } from '#contracts/finance';
import { SERVING_NAMES } from '#contracts/price';
import { Fault } from '#contracts/problem';
import { SEPARATOR } from '#contracts/text';
import { amountOf } from '#domain/amounts';
import { compileMatch } from '#domain/policy/pattern';
import type { Priced, Prices } from '#domain/policy/prices';
import { withProvider } from '#domain/operation/quote';
import { type SpendLine, spendLines, unpricedTokens } from '#domain/spend/spend-lines';
import type { Period } from '#domain/limits/window';
import type { Ledger } from '#ledger/ledger';
import { ROLLUP_READER } from '#postgres/projections';
import { type ReaderPosition, readerPositions } from '#postgres/readers';
import { scanSpendEvents } from '#postgres/spend-events';
import { readBilled } from './billed.js';

export type LeftAlone = keyof Repricing['left_alone'];

/** Every time zone's days begin on a quarter-hour, so a correction lands in the same day as its charges. */
const SLOT_MS = 900_000;
const MAX_SLOTS = 200_000;

/** The charges of one quarter-hour that have the same attributes. */
export interface Slot {
  readonly tenantId: string;
  readonly attributes: Attributes;
  readonly startMs: number;
  charges: number;
  oldCost: bigint;
  newCost: bigint;
  /** Charges that have a price now, and are still marked unpriced. */
  readonly priced: { charges: number; tokens: number };
  corrections: number;
}

/** The charge at today's prices, or why it has none. */
function priceAgain(prices: Prices, line: SpendLine): Priced | LeftAlone {
  const { timeMs, pricing = {}, unpriced } = line;
  const { rates } = pricing;
  const { cost, ...counts } = line.usage;
  // The measured charge may still arrive, and would reverse only the original estimate.
  if (line.estimated) return 'estimated';
  if (cost !== undefined && !rates && !unpriced) return 'given_cost';
  if (rates && Object.keys(rates).some((name) => name !== 'requests' && !(name in counts))) return 'counts_not_kept';
  const attributes = { ...line.attributes };
  for (const name of SERVING_NAMES) attributes[name] = pricing[name] ?? attributes[name];
  const priced = prices.charge(counts, withProvider(attributes, prices, timeMs), timeMs, pricing.served_model);
  return priced.unpriced || priced.usage.cost === undefined ? 'no_price' : priced;
}

export interface PriceChanges {
  readonly slots: Slot[];
  readonly leftAlone: Repricing['left_alone'];
  readonly position: number;
}

/** Undefined if the period has more slots than are held in memory at once. */
async function findPriceChanges(
  ledger: Ledger,
  { match }: RepriceBody,
  period: Period,
  prices: Prices,
): Promise<PriceChanges | undefined> {
  const { database } = ledger;
  const [{ head, position: indexed }] = (await readerPositions(database, [ROLLUP_READER])) as [ReaderPosition];
  const isBilled = await readBilled(database, period, head);
  const matches = compileMatch(match);
  const exact = Object.entries(match).filter(
    ([name, value]) => !value.includes('*') && (name === 'tenant_id' || name === 'model'),
  );
  const filters = Object.fromEntries(exact.map(([name, value]) => [name, [value]]));

  const slots = new Map<string, Slot>();
  const leftAlone: PriceChanges['leftAlone'] = {};
  const slotFor = (tenantId: string, { attributes, timeMs }: SpendLine): Slot => {
    const startMs = timeMs - (timeMs % SLOT_MS);
    const key = `${startMs}${SEPARATOR}${tenantId}${SEPARATOR}${stringify(attributes)}`;
    const priced = { charges: 0, tokens: 0 };
    const slot = slots.get(key) ?? {
      tenantId,
      attributes,
      startMs,
      charges: 0,
      oldCost: 0n,
      newCost: 0n,
      priced,
      corrections: 0,
    };
    slots.set(key, slot);
    return slot;
  };
  for await (const { events } of scanSpendEvents(database, 0, head, { filters, periods: [period], indexed })) {
    for (const event of events) {
      const { type, data, tenantId } = event;
      if (type === 'Adjusted' && data.kind !== 'reprice') continue;
      for (const line of spendLines(event).slice(0, type === 'Adjusted' ? 1 : undefined)) {
        if (line.timeMs < period.startMs || line.timeMs >= period.endMs || !matches(tenantId, line.attributes))
          continue;
        if (type === 'Adjusted') {
          const slot = slotFor(tenantId, line);
          slot.oldCost += amountOf(data.usage, 'cost');
          slot.priced.charges -= data.priced?.charges ?? 0;
          slot.priced.tokens -= data.priced?.tokens ?? 0;
          slot.corrections++;
          continue;
        }
        const priced = isBilled(tenantId, line) ? 'reconciled' : priceAgain(prices, line);
        if (typeof priced === 'string') {
          leftAlone[priced] = (leftAlone[priced] ?? 0) + line.sign;
          continue;
        }
        const slot = slotFor(tenantId, line);
        slot.charges += line.sign;
        slot.oldCost += BigInt(line.sign) * amountOf(line.usage, 'cost');
        slot.newCost += BigInt(line.sign) * amountOf(priced.usage, 'cost');
        if (!line.unpriced) continue;
        slot.priced.charges += line.sign;
        slot.priced.tokens += line.sign * Number(unpricedTokens(line));
      }
    }
    if (slots.size > MAX_SLOTS) return undefined;
  }
  const changed = ({ charges, oldCost, newCost, priced }: Slot): boolean =>
    charges > 0 && (oldCost !== newCost || priced.charges !== 0);
  return { slots: [...slots.values()].filter(changed), leftAlone, position: head };
}

/** The slots of a period whose cost has changed, in as many parts as keep memory flat. */
export async function* scanPriceChanges(
  ledger: Ledger,
  request: RepriceBody,
  period: Period,
  prices: Prices,
): AsyncGenerator<PriceChanges> {
  const whole = await findPriceChanges(ledger, request, period, prices);
  if (whole) return yield whole;
  const middleMs = period.startMs + Math.floor((period.endMs - period.startMs) / SLOT_MS / 2) * SLOT_MS;
  if (middleMs === period.startMs)
    throw new Fault('too_large', `One quarter-hour has over ${MAX_SLOTS} sets of attributes: narrow it with match.`);
  yield* scanPriceChanges(ledger, request, { ...period, endMs: middleMs }, prices);
  yield* scanPriceChanges(ledger, request, { ...period, startMs: middleMs }, prices);
}
