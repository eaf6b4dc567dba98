import { randomUUID } from 'node:crypto';
import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import { cause as causes, type Difference, type ReconcileBody, type Reconciliation } from '#contracts/finance';
import { formatMoney, parseMoney } from '#contracts/money';
import { invalid } from '#contracts/problem';
import { authorOf, type Caller } from '#domain/policy/caller';
import { digest } from '#domain/digest';
import { DAY_MS } from '#domain/limits/window';
import type { Ledger } from '#ledger/ledger';
import { BEFORE_BOOKS } from '../bills/bill-entry.js';
import { CORRECTIONS_LOCK } from '#postgres/long-job';
import { postAll, type Posting } from '../corrections/adjustments.js';
import { readLedgerSpend } from './ledger-spend.js';
import { type Comparison, costOf, type Part, type AdjustmentDetails, usageOf } from './comparison.js';
import { coverageOf, requireCompleteBillForCredit } from './bill-coverage.js';
import { buildComparisons } from './build-comparisons.js';
import { requireOwnScope } from './other-scopes.js';
import { differencesOf, outstanding, correctionKey } from './outstanding.js';
import { priceRuns } from './price-runs.js';
import { saveReconciliation } from '#postgres/reconciliations';
import { requireAllPages, requireNoRepeats, toCompare } from './validate-bill-set.js';
import { sum } from '../shares.js';
import { dayOf, timeWithin } from '../utc-calendar.js';

interface Run {
  readonly id: string;
  readonly request: ReconcileBody;
  /** Without `provider` and `model`, which are matched however they are spelt. */
  readonly match: Record<string, string>;
  readonly nowMs: number;
}

function postingsOf({ id, request, match, nowMs }: Run, comparison: Comparison, parts: readonly Part[]): Posting[] {
  const { day, cost, tokens, posted, correction } = comparison;
  if (day > dayOf(nowMs))
    throw invalid({ field: 'apply', message: `the file has spend on ${day}, which is still to come` });
  if (Date.parse(day) < 0) throw invalid({ field: 'apply', message: `${day} ${BEFORE_BOOKS}` });
  const { tenant_id: _, ...matched } = match;
  const files = request.bills.slice(0, 10).map(({ name }) => name);
  const earlier = new Map<string, number>();
  for (const part of posted) earlier.set(correctionKey(part), (earlier.get(correctionKey(part)) ?? 0) + 1);
  const billed = correction
    ? { corrected_in: correction.month }
    : { provider_cost: cost === undefined ? undefined : formatMoney(cost), provider_tokens: tokens };
  return parts.map((part) => {
    const { tenantId, model, provider, cause, priced } = part;
    const details: AdjustmentDetails = { cause, reconciliation_id: id, files, match, parts: parts.length, ...billed };
    return {
      tenantId,
      body: {
        // The id is deterministic, so an adjustment still in flight from another run is not recorded twice.
        adjustment_id: `reconcile-${digest([day, correction?.month, match, correctionKey(part), earlier.get(correctionKey(part)) ?? 0], 22)}`,
        kind: 'reconcile',
        attributes: { ...matched, model, provider },
        usage: { cost: formatMoney(part.cost), ...usageOf(part.tokens) },
        priced,
        used_at_ms: timeWithin(day, nowMs),
        moves_budgets: request.moves_budgets,
        reason: request.reason ?? `Reconciled with ${files[0]}`,
        details,
      },
    };
  });
}

const totalOf = (differences: readonly Difference[]): string =>
  formatMoney(sum(differences, ({ amount }) => parseMoney(amount)));

async function compare(ledger: Ledger, caller: Caller, request: ReconcileBody): Promise<Reconciliation> {
  const { apply, as_price: asPrice } = request;
  const bills = toCompare(request.bills);
  const { provider = request.provider, model, ...match } = request.match;
  const run: Run = { id: randomUUID(), request, match, nowMs: ledger.log.clock() };
  const ends = bills.flatMap((bill) => [bill.first_day, bill.last_day]).toSorted();
  const [firstDay = '', lastDay = ''] = [ends[0], ends.at(-1)];
  // Corrections lie outside the days that a file covers.
  const days = [firstDay, lastDay, ...new Set(bills.flatMap(({ totals }) => totals.map(({ day }) => day)))].toSorted();
  const period = { startMs: Date.parse(days[0] ?? ''), endMs: Date.parse(days.at(-1) ?? '') + DAY_MS };
  const ledgerSpend = await readLedgerSpend(ledger, period, match);
  const { prices } = ledger.log.control;
  const scope = { provider, model };
  const coverages = bills.map((bill) => coverageOf(bill, scope, ledgerSpend, prices));
  requireNoRepeats(coverages);
  const comparisons = buildComparisons(coverages, ledgerSpend, scope);
  const runs = priceRuns(comparisons);

  const differences: Difference[] = [];
  const postings: Posting[] = [];
  for (const [index, comparison] of comparisons.entries()) {
    // Admissions share this event loop.
    if (index % 500 === 0) await yieldToEventLoop();
    const parts = outstanding(comparison, { prices, ratios: runs.get(comparison), asPrice });
    if (parts.length === 0) continue;
    requireOwnScope(comparison, ledgerSpend);
    requireCompleteBillForCredit(coverages, comparison, apply);
    differences.push(...differencesOf(comparison, parts));
    if (apply) for (const posting of postingsOf(run, comparison, parts)) postings.push(posting);
  }
  const position = Math.max(ledgerSpend.position, await postAll(ledger, caller, postings));

  const summary = {
    reconciliation_id: run.id,
    time: new Date(run.nowMs).toISOString(),
    author: authorOf(caller),
    files: request.bills.map(({ name, format, rows, skipped_rows: skipped, partial_days: partial }) => ({
      name,
      format,
      rows,
      skipped_rows: skipped,
      partial_days: partial,
    })),
    providers: [...new Set(coverages.flatMap(({ providers }) => [...providers]))].filter((one) => one !== undefined),
    first_day: firstDay,
    last_day: lastDay,
    match: request.match,
    status: differences.length === 0 ? 'agrees' : apply ? 'applied' : 'differs',
    provider_cost: bills.some((bill) => bill.has_cost) ? formatMoney(sum(comparisons, ({ cost = 0n }) => cost)) : null,
    ledger_cost: formatMoney(sum(comparisons, ({ booked, posted }) => costOf(booked) + costOf(posted))),
    difference: totalOf(differences),
    causes: causes.options.flatMap((cause) => {
      const own = differences.filter((difference) => difference.cause === cause);
      return own.length === 0 ? [] : { cause, count: own.length, amount: totalOf(own) };
    }),
    adjustments: postings.length,
    position,
  } as const;
  await saveReconciliation(ledger.database, summary);
  return { ...summary, differences };
}

/** Compares providers' files with the books, and with `apply` posts the differences. */
export function reconcile(ledger: Ledger, caller: Caller, request: ReconcileBody): Promise<Reconciliation> {
  requireAllPages(request.bills);
  return request.apply
    ? ledger.longJobs.run(CORRECTIONS_LOCK, () => compare(ledger, caller, request))
    : compare(ledger, caller, request);
}
