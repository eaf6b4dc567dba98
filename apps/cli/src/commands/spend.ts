import { type Command, Option } from 'commander';
import type { SpendAnswer, SpendRow } from '#contracts/spend';
import { addCommand, joined, pairs, queryOf, single, wholeNumber } from '../options.js';
import { print, remark, table, write } from '../output.js';
import { type Request, Service } from '../service.js';

const PAGE_ROWS = 100_000;

async function readAll(service: Service, query: Request['query']): Promise<SpendAnswer> {
  const pages: SpendAnswer[] = [];
  do {
    pages.push(
      await service.call<SpendAnswer>('GET', '/v1/spend', { query: { ...query, cursor: pages.at(-1)?.next } }),
    );
  } while (pages.at(-1)?.next);
  // A page lists only the custom resources that its own rows have.
  const columns = [...new Set(pages.flatMap((page) => page.columns))];
  for (const { rows, more_resources: cut } of pages)
    for (const row of rows) for (const column of columns) if (!(column in row)) row[column] = cut ? null : 0;
  const cut = pages.some((page) => page.more_resources) || undefined;
  if (cut) remark('Some rows have too many custom resources to show them all. Filter or group the spend more finely.');
  const rows = pages.flatMap((page) => page.rows);
  return { rows, columns, position: (pages[0] as SpendAnswer).position, more_resources: cut };
}

/** Figures that are zero in every row are left out, and a cost that lacks something says so. */
function spendTable({ rows, columns }: SpendAnswer): string[] {
  const first = columns.indexOf('cost');
  const tells = (column: string, index: number): boolean =>
    index <= first || column === 'requests' || rows.some((row) => Number(row[column]) !== 0);
  const derived = ['period', 'measured_cost', 'tokens', 'estimated_attempts'];
  const marked = (row: SpendRow): SpendRow =>
    row.unpriced === 0 ? row : { ...row, cost: row.cost === '0' ? 'unpriced' : `${row.cost} + unpriced` };
  return table(
    rows.map(marked),
    columns.filter((column, index) => tells(column, index) && !derived.includes(column)),
  );
}

export function addSpend(program: Command): void {
  addCommand(program, 'spend', 'show what was spent')
    .argument('[name=value...]', 'only spend with these attributes, outcome or attempt', pairs)
    .option('--tenant <id>', 'only this tenant', single)
    .option('--from <time>', 'an RFC 3339 time or a date; all time by default')
    .option('--to <time>', 'exclusive; now by default')
    .option('--group-by <names>', 'attributes, operation_id, outcome or attempt, separated by commas', joined)
    .addOption(new Option('--interval <unit>', 'a row for each period').choices(['hour', 'day', 'week', 'month']))
    .option('--timezone <zone>', 'for periods and dates; UTC by default')
    .option('--top <count>', 'only the dearest rows', wholeNumber(1))
    .option('--as-of <position or time>', 'the books as they stood then')
    .addOption(new Option('--csv', 'print CSV instead of a table').conflicts(['json', 'format']))
    .addOption(
      new Option('--format <format>', 'the same choice by name').choices(['table', 'json', 'csv']).conflicts('json'),
    )
    .action(async (filters, options) => {
      const { tenant: tenant_id, from, to, groupBy: group_by, interval, timezone, top, asOf: as_of } = options;
      const given = { tenant_id, from, to, group_by, interval, timezone, top, as_of, limit: PAGE_ROWS };
      const answer = await readAll(new Service(options), queryOf(filters, given));
      if (options.csv || options.format === 'csv')
        return write((await import('#contracts/csv')).csvTable(answer.rows, answer.columns));
      if (answer.rows.length === 0) remark('No spend matches.');
      await print({ json: options.json ?? options.format === 'json' }, answer, () => spendTable(answer));
    });
}
