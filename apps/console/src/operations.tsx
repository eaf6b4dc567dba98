import type { VNode } from 'preact';
import { Card } from './card.js';
import { useConsole } from './context.js';
import { money, timeOf, words } from './format.js';
import { Link } from './link.js';
import { useLoading } from './loading.js';
import { zoneOf } from './range.js';
import { type Charged, recentCharges } from './recent-charges.js';
import { cellsOf, type Column, Table } from './table.js';
import { Timeline } from './timeline.js';

const columnsIn = (zone: string): Column<Charged>[] => [
  {
    heading: 'Time',
    value: ({ time }) => time,
    show: ({ time }) => timeOf(time, zone, 'MMM d, HH:mm:ss'),
    minor: true,
  },
  {
    heading: 'Operation',
    value: ({ operation_id }) => operation_id,
    show: ({ operation_id, tenant_id }) => (
      <Link to={{ view: 'operations', operation: operation_id ?? '', of: tenant_id ?? '' }}>{operation_id}</Link>
    ),
  },
  { heading: 'Tenant', value: ({ tenant_id }) => tenant_id },
  { heading: 'User', value: ({ data }) => data.attributes.user_id, minor: true },
  { heading: 'Model', value: ({ data }) => data.attributes.model, minor: true },
  {
    heading: 'Outcome',
    value: ({ data }) => `${words(data.outcome)}${data.estimated ? ', estimated' : ''}`,
    minor: true,
  },
  { heading: 'Cost', value: ({ data }) => data.usage.cost, numeric: money },
];

function RecentCharges({ tenantId }: { tenantId: string | undefined }): VNode {
  const context = useConsole();
  const columns = columnsIn(zoneOf(context.viewState));
  return (
    <Card
      title="Latest charges"
      loading={useLoading([tenantId], () => recentCharges(context, tenantId))}
      csv={(events) => cellsOf(columns, events)}
      empty={['No recent charges', 'Older operations can still be found by their id.']}
    >
      {(events) => <Table columns={columns} rows={events} max={20} />}
    </Card>
  );
}

export function Operations(): VNode {
  const { viewState, me } = useConsole();
  const operationId = viewState.get('operation');
  const tenantId = viewState.get('of');
  const search = (event: SubmitEvent): void => {
    event.preventDefault();
    viewState.go(Object.fromEntries(new FormData(event.currentTarget as HTMLFormElement)) as Record<string, string>);
  };
  return (
    <>
      <form class="controls search" role="search" onSubmit={search} key={`${operationId} ${tenantId}`}>
        <input name="operation" aria-label="Operation id" placeholder="Operation id" defaultValue={operationId} />
        {!me.tenant_id && (
          <input
            name="of"
            aria-label="Tenant"
            placeholder={me.role === 'service' ? 'Tenant' : 'Any tenant'}
            required={me.role === 'service'}
            defaultValue={tenantId}
          />
        )}
        <button class="primary">Find</button>
      </form>
      {operationId && <Timeline operationId={operationId} tenantId={tenantId} />}
      {me.role !== 'service' && <RecentCharges tenantId={tenantId} />}
    </>
  );
}
