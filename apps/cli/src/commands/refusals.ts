import { type Command, Option } from 'commander';
import type { Refusals } from '#contracts/refusals';
import { addCommand, joined, pairs, queryOf, single, wholeNumber } from '../options.js';
import { print, remark, table } from '../output.js';
import { Service } from '../service.js';

function refusalTable({ rows }: Refusals): string[] {
  if (rows.length === 0) return ['Nothing was refused.'];
  const shown = rows.map(({ shadow, count, ...groups }): Record<string, unknown> => ({
    ...groups,
    refused: shadow ? undefined : count,
    would_refuse: shadow ? count : undefined,
  }));
  return table(shown, Object.keys(shown[0] ?? {}));
}

export function addRefusals(program: Command): void {
  addCommand(program, 'refusals', 'count refused requests by rule, scope and reason')
    .argument('[name=value...]', 'attributes to filter by', pairs)
    .option('--tenant <id>', 'only this tenant', single)
    .option('--rule <id>', 'only this rule', single)
    .option('--reason <code>', 'only this reason_code', single)
    .option('--from <time>', 'start of the period')
    .option('--to <time>', 'end of the period, exclusive')
    .option('--group-by <names>', 'tenant_id, rule_id, scope, reason_code or attributes, with commas between', joined)
    .addOption(new Option('--interval <unit>', 'a row for each').choices(['hour', 'day', 'week', 'month']))
    .option('--timezone <zone>', 'where days start (default: UTC)')
    .option('--limit <rows>', 'the most rows to show (default: 1000)', wholeNumber(1, 10_000))
    .action(async (attributes, options) => {
      const { tenant: tenant_id, rule: rule_id, reason: reason_code, groupBy: group_by } = options;
      const { from, to, interval, timezone, limit } = options;
      const given = { tenant_id, rule_id, reason_code, from, to, group_by, interval, timezone, limit };
      const query = queryOf(attributes, given);
      const answer = await new Service(options).call<Refusals>('GET', '/v1/refusals', { query });
      await print(options, answer, () => refusalTable(answer));
      if (answer.truncated) remark('There are more rows: raise --limit, or narrow the question.');
    });
}
