import type { VNode } from 'preact';
import type { SpendRow } from '#contracts/spend';
import { Card } from './card.js';
import { useConsole } from './context.js';
import { AttributePicker } from './filters.js';
import { costOf, count, money, percent, share, words } from './format.js';
import { Link } from './link.js';
import { useLoading } from './loading.js';
import { filtering } from './view-state.js';
import { loadKeyOf, rangeOf } from './range.js';
import { NOT_SET, spendBy, totalSpend, valueOf } from './spend.js';
import { cellsOf, type Column, Table } from './table.js';

const MAX_ROWS = 1000;
const FILE_FIELDS = ['retry_cost', 'estimated_cost', 'unpriced', 'input_tokens', 'output_tokens'] as const;

function columnsOf(groups: readonly string[], total: SpendRow): Column<SpendRow>[] {
  const labels = groups.map((name, index): Column<SpendRow> => {
    const narrowed = (row: SpendRow): Record<string, string | undefined> =>
      Object.fromEntries(groups.slice(index).map((each) => [each, valueOf(row, each)]));
    return {
      heading: words(name),
      value: (row) => valueOf(row, name),
      show: (row) =>
        valueOf(row, name) ? (
          <Link to={filtering(narrowed(row))}>{valueOf(row, name)}</Link>
        ) : (
          <span class="muted">{NOT_SET}</span>
        ),
    };
  });
  return [
    ...labels,
    { heading: 'Requests', value: (row) => row.requests, numeric: count, minor: true },
    { heading: 'Cost', value: (row) => row.cost, show: (row) => costOf(row.cost, row.unpriced > 0), numeric: money },
    {
      heading: 'Share',
      value: (row) => share(row.cost, total.cost).toFixed(6),
      show: (row) => (
        <span class="share">
          <span class="bar">
            <i class="used" style={{ width: `${share(row.cost, total.cost) * 100}%` }} />
          </span>
          {percent(share(row.cost, total.cost))}
        </span>
      ),
      numeric: percent,
      minor: true,
    },
    ...FILE_FIELDS.map((field) => ({ heading: words(field), value: (row: SpendRow) => row[field], fileOnly: true })),
  ];
}

export function TopConsumers(): VNode {
  const context = useConsole();
  const { viewState, me } = context;
  const attribute = viewState.get('top') ?? 'team_id';
  // Each tenant names its own teams and users, so two tenants' "support" are two consumers.
  const ofTenant =
    attribute.endsWith('_id') && attribute !== 'tenant_id' && !me.tenant_id && !viewState.filters.tenant_id;
  const groups = ofTenant ? [attribute, 'tenant_id'] : [attribute];
  const loading = useLoading([loadKeyOf(viewState), attribute], async () => {
    const [{ rows }, total] = await Promise.all([
      spendBy(context, groups, MAX_ROWS),
      totalSpend(context, rangeOf(viewState)),
    ]);
    return { rows, columns: columnsOf(groups, total) };
  });
  return (
    <Card
      title="Top consumers"
      loading={loading}
      controls={<AttributePicker label="By" value={attribute} onPick={(top) => viewState.go({ top })} />}
      csv={({ columns, rows }) => cellsOf(columns, rows)}
      empty={['No spend in this period', 'Those who spend most will be listed here.']}
    >
      {({ columns, rows }) => <Table columns={columns} rows={rows} max={9} />}
    </Card>
  );
}
