import type { VNode } from 'preact';
import type { ReconciliationSummary as Run } from '#contracts/finance';
import { Card } from './card.js';
import { useConsole } from './context.js';
import { money, timeOf, words } from './format.js';
import { useLoading } from './loading.js';
import { zoneOf } from './range.js';
import { Badge, cellsOf, type Column, Table } from './table.js';

const TONES = { agrees: 'good', differs: 'warn', applied: 'plain' } as const;

const columnsIn = (zone: string): Column<Run>[] => [
  { heading: 'Run', value: ({ time }) => time, show: ({ time }) => timeOf(time, zone) },
  { heading: 'Provider', value: ({ providers }) => providers.join(', ') },
  { heading: 'Files', value: ({ files }) => files.map(({ name }) => name).join(', ') },
  {
    heading: 'Days',
    value: (run) => `${run.first_day} to ${run.last_day}`,
    show: (run) => `${timeOf(run.first_day, 'UTC', 'MMM d')} to ${timeOf(run.last_day, 'UTC', 'MMM d')}`,
  },
  {
    heading: 'Result',
    value: ({ status }) => status,
    show: ({ status }) => <Badge tone={TONES[status]}>{words(status)}</Badge>,
  },
  { heading: 'Billed', value: (run) => run.provider_cost, numeric: money },
  { heading: 'In the ledger', value: (run) => run.ledger_cost, numeric: money },
  { heading: 'Difference', value: (run) => run.difference, numeric: money },
  {
    heading: 'Causes',
    value: ({ causes }) => causes.map(({ cause, amount }) => `${cause} ${amount}`).join(', '),
    show: ({ causes }) =>
      causes.map(({ cause, amount }) => (
        <div>
          {words(cause)} <span class="muted">{money(amount)}</span>
        </div>
      )),
  },
  { heading: 'Author', value: ({ author }) => author, fileOnly: true },
];

export function Reconciliations(): VNode {
  const { get, viewState } = useConsole();
  const columns = columnsIn(zoneOf(viewState));
  return (
    <Card
      title="Providers' bills against the ledger"
      loading={useLoading('', () => get<{ reconciliations: Run[] }>('v1/reconciliations', { limit: 1000 }))}
      csv={({ reconciliations }) => cellsOf(columns, reconciliations)}
      empty={[
        'No bill has been reconciled yet',
        <>
          Compare a provider's cost or usage export with <code>earmark reconcile FILE</code>
        </>,
      ]}
    >
      {({ reconciliations }) => <Table columns={columns} rows={reconciliations} />}
    </Card>
  );
}
