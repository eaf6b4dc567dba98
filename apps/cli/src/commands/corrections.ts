import { randomUUID } from 'node:crypto';
import type { Command } from 'commander';
import type { Adjustment, Repricing } from '#contracts/finance';
import { addCommand, pairs } from '../options.js';
import { print, table } from '../output.js';
import { Service } from '../service.js';

const LEFT_ALONE: Record<keyof Repricing['left_alone'], string> = {
  given_cost: 'because their cost was given',
  estimated: 'as estimates',
  counts_not_kept: 'because their audio or image counts are not kept',
  no_price: 'because they have no price now',
  reconciled: "on days that were adjusted to the provider's bill",
};

export function addAdjust(program: Command): void {
  addCommand(program, 'adjust', 'append a correction to the books')
    .requiredOption('--tenant <id>', 'whose books')
    .requiredOption('--reason <text>', 'recorded with it')
    .option('--amount <usd>', 'added to the cost; negative for a credit')
    .option('--usage <name=count>', 'added to another resource; may be repeated', pairs)
    .option('--date <day>', 'the UTC day or the time that it corrects (default: now)')
    .option('--model <name>', 'the model that it is booked to')
    .option('--attribute <name=value>', 'another attribute that it is booked to; may be repeated', pairs)
    .option('--id <id>', 'with an id, running the command again posts nothing more')
    .option('--move-budgets', 'count it against budgets too')
    .action(async (options) => {
      const { amount, tenant, model, reason, date, id = randomUUID() } = options;
      if (amount === undefined && !options.usage) throw new Error('Give --amount, or --usage name=count.');
      const { isSubjectName } = await import('#contracts/attributes');
      const attributes = Object.entries({ ...options.attribute, ...(model !== undefined && { model }) });
      const counts = Object.entries(options.usage ?? {}).map(([name, count]): [string, unknown] => [
        name,
        name === 'cost' ? count : Number(count),
      ]);
      const body = {
        adjustment_id: id,
        tenant_id: tenant,
        usage: { cost: amount?.replace(/^\+/, ''), ...Object.fromEntries(counts) },
        time: date,
        subject: Object.fromEntries(attributes.filter(([name]) => isSubjectName(name))),
        dimensions: Object.fromEntries(attributes.filter(([name]) => !isSubjectName(name))),
        reason,
        moves_budgets: options.moveBudgets,
      };
      const posted = await new Service(options).call<Adjustment>('POST', '/v1/adjustments', { body });
      await print(
        options,
        posted,
        () => `${posted.replayed ? 'Already posted' : 'Posted'} ${id} at position ${posted.position}.`,
      );
    });
}

export function addReprice(program: Command): void {
  addCommand(program, 'reprice', 'preview or apply the current prices over past days')
    .option('--from <day>', 'the first UTC day (default: all time)')
    .option('--to <day>', 'the day after the last (default: tomorrow)')
    .option('--model <name>', 'only this model, or a * pattern')
    .option('--tenant <id>', 'only this tenant')
    .option('--match <name=value>', 'only charges with this attribute; may be repeated', pairs)
    .option('--apply', 'post the differences as adjustments')
    .option('--reason <text>', 'recorded with them; required to apply')
    .option('--move-budgets', 'count them against budgets too')
    .action(async (options) => {
      const tomorrow = new Date(Date.now() + 86_400_000).toISOString().slice(0, 10);
      const { from = '1970-01-01', to = tomorrow, tenant, model, apply, reason } = options;
      const match = {
        ...options.match,
        ...(tenant !== undefined && { tenant_id: tenant }),
        ...(model !== undefined && { model }),
      };
      const body = { from, to, match, apply, reason, moves_budgets: options.moveBudgets };
      const result = await new Service(options).call<Repricing>('POST', '/v1/repricings', { body });
      const left = Object.entries(result.left_alone).map(
        ([cause, count]) => `Charges left alone ${LEFT_ALONE[cause as keyof typeof LEFT_ALONE]}: ${count}`,
      );
      const ending = result.applied
        ? `Posted ${result.difference} USD.`
        : `The books are unchanged. To post ${result.difference} USD, add --apply and --reason.`;
      const fields = ['tenant_id', 'model', 'charges', 'old_cost', 'new_cost', 'difference'] as const;
      await print(options, result, () =>
        result.rows.length === 0
          ? [...left, 'Nothing to reprice.']
          : [...table(result.rows, fields), '', ...left, ending],
      );
    });
}
