import type { RepriceBody, Repricing } from '#contracts/finance';
import { formatMoney } from '#contracts/money';
import { SEPARATOR } from '#contracts/text';
import type { Caller } from '#domain/policy/caller';
import { digest } from '#domain/digest';
import type { Ledger } from '#ledger/ledger';
import { CORRECTIONS_LOCK } from '#postgres/long-job';
import { postAll, type Posting } from './adjustments.js';
import { type LeftAlone, type Slot, type PriceChanges, scanPriceChanges } from './price-changes.js';
import { sum } from '../shares.js';

function postingOf(
  slot: Slot,
  { reason = '', moves_budgets: movesBudgets }: RepriceBody,
  policyVersion: number,
): Posting {
  const { tenantId, attributes, startMs, charges, oldCost, newCost, priced, corrections } = slot;
  return {
    tenantId,
    body: {
      adjustment_id: `reprice-${digest([startMs, attributes, corrections], 22)}`,
      kind: 'reprice',
      attributes,
      usage: { cost: formatMoney(newCost - oldCost) },
      priced: priced.charges === 0 ? undefined : priced,
      used_at_ms: startMs,
      moves_budgets: movesBudgets,
      reason,
      details: {
        charges,
        old_cost: formatMoney(oldCost),
        new_cost: formatMoney(newCost),
        policy_version: policyVersion,
      },
    },
  };
}

async function run(ledger: Ledger, caller: Caller, request: RepriceBody): Promise<Repricing> {
  // The policy may have changed while this run waited for its turn.
  await ledger.log.sync();
  const { prices, policyVersion } = ledger.log.control;
  const period = { startMs: Date.parse(request.from), endMs: Date.parse(request.to) };
  const rows = new Map<string, Pick<Slot, 'tenantId' | 'attributes' | 'charges' | 'oldCost' | 'newCost'>>();
  const leftAlone: PriceChanges['leftAlone'] = {};
  let [adjustments, position] = [0, 0];
  for await (const found of scanPriceChanges(ledger, request, period, prices)) {
    const postings = request.apply ? found.slots.map((slot) => postingOf(slot, request, policyVersion)) : [];
    position = Math.max(found.position, await postAll(ledger, caller, postings));
    adjustments += postings.length;
    for (const [cause, count] of Object.entries(found.leftAlone) as [LeftAlone, number][])
      if (count !== 0) leftAlone[cause] = (leftAlone[cause] ?? 0) + count;
    for (const { tenantId, attributes, charges, oldCost, newCost } of found.slots) {
      const key = `${tenantId}${SEPARATOR}${attributes.model ?? ''}`;
      const row = rows.get(key) ?? { tenantId, attributes, charges: 0, oldCost: 0n, newCost: 0n };
      rows.set(key, {
        ...row,
        charges: row.charges + charges,
        oldCost: row.oldCost + oldCost,
        newCost: row.newCost + newCost,
      });
    }
  }
  return {
    applied: request.apply,
    difference: formatMoney(sum(rows.values(), ({ oldCost, newCost }) => newCost - oldCost)),
    rows: [...rows]
      .toSorted(([a], [b]) => (a < b ? -1 : 1))
      .map(([, { tenantId, attributes, charges, oldCost, newCost }]) => ({
        tenant_id: tenantId,
        model: attributes.model ?? null,
        charges,
        old_cost: formatMoney(oldCost),
        new_cost: formatMoney(newCost),
        difference: formatMoney(newCost - oldCost),
      })),
    left_alone: leftAlone,
    adjustments,
    position,
  };
}

/** Prices a range of days again under the current policy. What earlier runs posted counts, so a repeat changes nothing. */
export function reprice(ledger: Ledger, caller: Caller, request: RepriceBody): Promise<Repricing> {
  return request.apply
    ? ledger.longJobs.run(CORRECTIONS_LOCK, () => run(ledger, caller, request))
    : run(ledger, caller, request);
}
