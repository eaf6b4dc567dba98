import { type Command, Option } from 'commander';
import type { SpendAnswer, SpendRow } from '#contracts/spend';
import { addCommand, type CommonOptions, joined, pairs, queryOf, single, wholeNumber } from '../options.js';
import { print, remark, table, write } from '../output.js';
import { Service } from '../service.js';

interface SpendOptions extends CommonOptions {
  readonly tenant?: string;
  readonly from?: string;
  readonly to?: string;
  readonly groupBy?: string;
  readonly interval?: string;
  readonly timezone?: string;
  readonly top?: number;
  readonly asOf?: string;
  readonly csv?: boolean;
  readonly format?: 'table' | 'json' | 'csv';
}

const PAGE_ROWS = 100_000;

async function readAll(options: SpendOptions, filters: Record<string, string>): Promise<SpendAnswer> {
  const { tenant, from, to, groupBy, interval, timezone, top, asOf } = options;
  const given = {
    tenant_id: tenant,
    from,
    to,
    group_by: groupBy,
    interval,
    timezone,
    top,
    as_of: asOf,
    limit: PAGE_ROWS,
  };
  const query = queryOf(filters, given);
  const service = new Service(options);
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
    .action(async (filters: Record<string, string> | undefined, options: SpendOptions) => {
      const answer = await readAll(options, { ...filters });
      if (options.csv || options.format === 'csv')
        return write((await import('#contracts/csv')).csvTable(answer.rows, answer.columns));
      if (answer.rows.length === 0) remark('No spend matches.');
      await print({ json: options.json ?? options.format === 'json' }, answer, () => spendTable(answer));
    });
}
