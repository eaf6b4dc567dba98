import { Readable } from 'node:stream';
import { csvLines } from '#contracts/csv';
import { reconcileBody } from '#contracts/finance';
import { parse } from '#contracts/problem';
import type { Caller } from '#domain/policy/caller';
import { DAY_MS } from '#domain/limits/window';
import { readBill } from '#finance/bills/bill';
import { reconcile } from '#finance/reconciliation/reconcile';
import type { Ledger } from '#ledger/ledger';

const BILLED_DAYS = 5;

/** Reconciles a made-up bill from each provider. One of them has calls that never reached the ledger. */
export async function reconcileBills(ledger: Ledger, caller: Caller): Promise<void> {
  const toMs = Math.floor(Date.now() / DAY_MS) * DAY_MS;
  const query = { fromMs: toMs - BILLED_DAYS * DAY_MS, toMs, interval: 'day', groupBy: ['provider', 'model'] } as const;
  const rows = [...(await ledger.spend.query({ caller, party: caller.keyId, gone: () => false }, query)).rows];
  for (const provider of new Set(rows.map((row) => String(row.provider)))) {
    const lines = rows
      .filter((row) => row.provider === provider)
      .map(({ period, model, cost }) => [String(period).slice(0, 10), model, cost]);
    if (provider === 'openai') lines.push([lines[0]?.[0], 'gpt-4.1', '18.42']);
    const file = Buffer.from(csvLines([['date', 'model', 'cost'], ...lines]));
    const bill = await readBill(`${provider}-costs.csv`, Readable.from([file]));
    await reconcile(ledger, caller, parse(reconcileBody, { provider, bills: [bill] }));
  }
}
