import { cause as causes, type Difference } from '#contracts/finance';
import { formatMoney } from '#contracts/money';
import { SEPARATOR } from '#contracts/text';
import { addTokens } from '../bills/bill-entry.js';
import {
  CLASSES,
  type Comparison,
  costOf,
  countOf,
  hasClassCosts,
  hasTokens,
  inAllClasses,
  listedCost,
  type Part,
} from './comparison.js';
import { type Evidence, explain } from './explain.js';
import { explainLate } from './late-charges.js';
import { abs } from '../shares.js';

export const correctionKey = ({ cause, tenantId, model, provider }: Part): string =>
  [cause, tenantId, model, provider].join(SEPARATOR);

function differs({ cost, tokens, rounding, booked, posted }: Comparison): boolean {
  const ledgerSpend = [...booked, ...posted];
  if (cost !== undefined && abs(cost - costOf(ledgerSpend)) > rounding) return true;
  const counted = tokens && inAllClasses(tokens, ledgerSpend);
  if (counted && CLASSES.some((name) => counted[name] !== countOf(ledgerSpend, name))) return true;
  const last = posted.at(-1)?.trace;
  return !!last && posted.filter(({ trace }) => trace.reconciliation_id === last.reconciliation_id).length < last.parts;
}

/**
 * What is still to be posted: the corrections that the file calls for, less those in the books. So a second run finds
 * nothing, a run that was cut short is completed, and a correction that late usage has made wrong is taken back.
 */
export function outstanding(comparison: Comparison, evidence: Evidence): Part[] {
  if (!differs(comparison)) return [];
  const { cost, tokens, posted } = comparison;
  // A cost worked out from tokens never overrides one that the provider has billed.
  const setsCost = cost !== undefined || posted.every(({ trace }) => trace.provider_cost === undefined);
  const slots = new Map<string, Part>();
  const enter = (part: Part, sign: 1 | -1): void => {
    const { cause, tenantId, model, provider } = part;
    const slot: Part = slots.get(correctionKey(part)) ?? { cause, tenantId, model, provider, cost: 0n, tokens: {} };
    slots.set(correctionKey(part), slot);
    if (setsCost) slot.cost += BigInt(sign) * part.cost;
    if (setsCost && part.priced) {
      const { charges, tokens: count } = slot.priced ?? { charges: 0, tokens: 0 };
      slot.priced = { charges: charges + sign * part.priced.charges, tokens: count + sign * part.priced.tokens };
    }
    if (tokens) addTokens(slot.tokens, part.tokens, sign);
  };
  const due = comparison.correction ? explainLate(comparison, evidence.asPrice) : explain(comparison, evidence);
  for (const part of due) enter(part, 1);
  for (const part of posted) enter(part, -1);
  return [...slots.values()].filter((part) => part.cost !== 0n || hasTokens(part.tokens) || part.priced?.charges);
}

function classesOf(comparison: Comparison): Difference['classes'] {
  const { classCosts, tokens, booked, posted } = comparison;
  if (!tokens && Object.keys(classCosts ?? {}).length === 0) return [];
  const ledgerSpend = [...booked, ...posted];
  const counted = tokens && inAllClasses(tokens, ledgerSpend);
  const isKnown = hasClassCosts(comparison) && posted.length === 0;
  return CLASSES.filter((name) => classCosts?.[name] || counted?.[name] || countOf(ledgerSpend, name)).map((name) => ({
    class: name,
    provider_cost: classCosts && formatMoney(classCosts[name] ?? 0n),
    ledger_cost: isKnown ? formatMoney(listedCost(comparison, name)) : undefined,
    provider_tokens: counted?.[name],
    ledger_tokens: countOf(ledgerSpend, name),
  }));
}

/** One difference for each cause. */
export function differencesOf(comparison: Comparison, parts: readonly Part[]): Difference[] {
  const { day, key, provider, model, cost, booked, posted } = comparison;
  return causes.options.flatMap((cause) => {
    const own = parts.filter((part) => part.cause === cause);
    if (own.length === 0) return [];
    const shares = new Map<string, bigint>();
    for (const part of own) shares.set(part.tenantId, (shares.get(part.tenantId) ?? 0n) + part.cost);
    return {
      day,
      provider: provider ?? null,
      model: key === '' ? null : (booked[0]?.model ?? model ?? key),
      cause,
      amount: formatMoney(costOf(own)),
      provider_cost: cost === undefined ? null : formatMoney(cost),
      ledger_cost: formatMoney(costOf(booked) + costOf(posted)),
      classes: classesOf(comparison),
      shares: [...shares].map(([tenantId, amount]) => ({ tenant_id: tenantId, amount: formatMoney(amount) })),
    };
  });
}
