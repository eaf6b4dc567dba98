import { createReadStream } from 'node:fs';
import { basename } from 'node:path';
import type { Command } from 'commander';
import type { Bill, Difference, Reconciliation } from '#contracts/finance';
import { addCommand, pairs } from '../options.js';
import { exitWithFinding, print, table } from '../output.js';
import { Service } from '../service.js';

const SHOWN_DIFFERENCES = 200;
const SHOWN_SHARES = 3;

async function billIn(file: string): Promise<Bill> {
  const { readBill } = await import('#finance/bills/bill');
  return readBill(basename(file), file === '-' ? process.stdin : createReadStream(file)).catch((error: Error) => {
    throw new Error(`${file}: ${error.message}`);
  });
}

function rowOf(difference: Difference): Record<string, unknown> {
  const { day, model, cause, amount, provider_cost: provider, ledger_cost: ledger, classes, shares } = difference;
  const tokens = classes.flatMap(({ class: name, provider_tokens: theirs, ledger_tokens: ours }) =>
    theirs === undefined || theirs === ours ? [] : `${name}=${theirs > ours ? '+' : ''}${theirs - ours}`,
  );
  const tenants = shares.length > SHOWN_SHARES ? `${shares.length} tenants` : shares.map((one) => one.tenant_id);
  return { day, model, provider, ledger, cause, amount, tokens: tokens.join(' '), booked_to: tenants };
}

function report(result: Reconciliation): string[] {
  const { files, differences, providers, provider_cost: billed } = result;
  const heading = [
    ...files.map(
      ({ name, format, rows, skipped_rows: skipped, partial_days: partial }) =>
        `${name}: ${format}, ${rows} rows${skipped > 0 ? `, of which ${skipped} are not charges for models` : ''}` +
        (partial.length > 0 ? `; only some hours of ${partial.join(', ')}` : ''),
    ),
    `${providers.join(', ') || 'No provider'}, ${result.first_day} to ${result.last_day} (UTC): ` +
      `${billed === null ? '' : `provider $${billed}, `}ledger $${result.ledger_cost}`,
  ];
  if (differences.length === 0) return [...heading, 'No differences.'];
  const hidden = differences.length - SHOWN_DIFFERENCES;
  const rows = differences.slice(0, SHOWN_DIFFERENCES).map((one): Record<string, unknown> => ({
    ...rowOf(one),
    ...(providers.length > 1 && { model: [one.provider, one.model].filter(Boolean).join('/') }),
  }));
  const fields = ['day', 'model', 'provider', 'ledger', 'cause', 'amount', 'tokens', 'booked_to'];
  return [
    ...heading,
    '',
    ...table(rows, fields),
    ...(hidden > 0 ? [`and ${hidden} more, which --json lists`] : []),
    '',
    ...table(
      [...result.causes, { cause: 'total', count: differences.length, amount: result.difference }],
      ['cause', 'count', 'amount'],
    ),
    '',
    result.status === 'applied'
      ? `Adjustments posted: ${result.adjustments}`
      : 'The books are unchanged. To post the differences, add --apply.',
  ];
}

export function addReconcile(program: Command): void {
  addCommand(program, 'reconcile <files...>', "compare a provider's cost or usage export with the books")
    .option('--match <name=value>', 'compare only spend with this attribute; may be repeated', pairs)
    .option('--provider <name>', "the ledger's name for the provider, if it is not the file's")
    .option('--as-price', 'take what the files cannot explain for a difference in price')
    .option('--apply', 'post the differences as adjustments')
    .option('--move-budgets', 'count the adjustments against budgets too')
    .option('--reason <text>', 'recorded with the adjustments')
    .action(async (files, options) => {
      const { provider, match, asPrice, apply, moveBudgets, reason } = options;
      const bills: Bill[] = [];
      for (const file of files) bills.push(await billIn(file));
      const body = { bills, provider, match, as_price: asPrice, apply, moves_budgets: moveBudgets, reason };
      const result = await new Service(options).call<Reconciliation>('POST', '/v1/reconciliations/totals', { body });
      if (result.status === 'differs') exitWithFinding();
      await print(options, result, () => report(result));
    });
}
