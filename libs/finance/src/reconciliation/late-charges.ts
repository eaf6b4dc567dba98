import { UNATTRIBUTED } from '#contracts/finance';
import { parseMoney } from '#contracts/money';
import { SEPARATOR } from '#contracts/text';
import { providerId } from '#domain/policy/provider-id';
import type { LedgerSpend } from './ledger-spend.js';
import { type Account, type Comparison, type Part, costOf } from './comparison.js';
import type { Total } from './bill-coverage.js';
import { share } from '../shares.js';

/**
 * Compares what later bills add to earlier days with only the adjustments posted for those additions. So each counts
 * once, on top of the day's own bill, whichever bill is applied first.
 */
export function compareLateCharges(totals: readonly Total[], ledgerSpend: LedgerSpend): Comparison[] {
  const { modelKey } = ledgerSpend;
  const booked = Map.groupBy(ledgerSpend.booked, ({ day }) => day);
  const posted = Map.groupBy(ledgerSpend.posted, ({ day }) => day);
  const comparisons = new Map<string, Comparison>();
  for (const { day, provider, model, key, cost, corrected_in: month = '' } of totals) {
    const id = [day, provider, key, month].join(SEPARATOR);
    const isOwn = (account: Account): boolean =>
      account.provider
        ? providerId(account.provider) === provider && (key === '' || modelKey(account.model) === key)
        : key !== '' && modelKey(account.model) === key;
    const parts = posted.get(day)?.filter(isOwn) ?? [];
    const accounts = [...(booked.get(day)?.filter(isOwn) ?? []), ...parts.filter(({ trace }) => !trace.corrected_in)];
    comparisons.set(id, {
      day,
      key,
      provider,
      model,
      cost: (comparisons.get(id)?.cost ?? 0n) + parseMoney(cost),
      rounding: 0n,
      classCosts: undefined,
      tokens: undefined,
      requests: undefined,
      booked: [],
      posted: parts.filter((part) => part.trace.corrected_in === month && modelKey(part.model) === key),
      correction: { month, accounts },
    });
  }
  return [...comparisons.values()];
}

/** A credit is split among the day's tenants by cost. A charge is unattributed unless it is known to be a price difference. */
export function explainLate({ model, provider, key, cost = 0n, correction }: Comparison, asPrice: boolean): Part[] {
  const tenants = Map.groupBy(correction?.accounts ?? [], ({ tenantId }) => tenantId);
  const shares = cost < 0n || asPrice ? share(cost, [...tenants.values()].map(costOf)) : undefined;
  const part = { cause: 'corrected', model, provider, tokens: {} } as const;
  if (!shares) return [{ ...part, tenantId: UNATTRIBUTED, cost }];
  return [...tenants].map(([tenantId, [own]], index) => ({
    ...part,
    ...(key !== '' && { model: own?.model, provider: own?.provider }),
    tenantId,
    cost: shares[index] ?? 0n,
  }));
}
