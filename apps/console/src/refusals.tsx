import type { VNode } from 'preact';
import type { RefusalRow, Refusals as Answer } from '#contracts/refusals';
import { Card } from './card.js';
import { useConsole } from './context.js';
import { count, scopeText, shortCount, words } from './format.js';
import { type Loading, useLoading } from './loading.js';
import { periodQuery, loadKeyOf, type Range, rangeOf } from './range.js';
import { StackedChart } from './stacked-chart.js';
import { Badge, cellsOf, type Column, Table } from './table.js';

const NOTHING: [string, string] = ['Nothing was refused', 'Every request in this period fitted its limits.'];

export function useRefusals(groupBy: string, overTime = false): Loading<Answer & { range: Range }> {
  const { viewState, get } = useConsole();
  return useLoading(loadKeyOf(viewState), async () => {
    const range = rangeOf(viewState);
    const series = overTime && { interval: range.interval, shadow: 'false' };
    const query = { ...viewState.filters, ...periodQuery(range), group_by: groupBy, limit: 10_000, ...series };
    return { ...(await get<Answer>('v1/refusals', query)), range };
  });
}

const RULE: Column<RefusalRow> = { heading: 'Rule', value: (row) => row.rule_id, show: (row) => row.rule_id ?? '—' };
const COUNT: Column<RefusalRow> = { heading: 'Requests', value: (row) => row.count, numeric: count };
const OUTCOME: Column<RefusalRow>[] = [
  { heading: 'Reason', value: (row) => row.reason_code, show: (row) => words(row.reason_code ?? ''), minor: true },
  {
    heading: 'Effect',
    value: ({ shadow }) => (shadow ? 'would refuse' : 'refused'),
    show: ({ shadow }) => (shadow ? <Badge tone="plain">Would refuse</Badge> : 'Refused'),
  },
  COUNT,
];
const SCOPE: Column<RefusalRow> = {
  heading: 'Scope',
  value: ({ tenant_id, scope }) => scopeText({ ...(tenant_id && { tenant_id }), ...scope }),
};

function Counts({ title, groupBy, columns }: { title: string; groupBy: string; columns: Column<RefusalRow>[] }): VNode {
  return (
    <Card title={title} loading={useRefusals(groupBy)} csv={({ rows }) => cellsOf(columns, rows)} empty={NOTHING}>
      {({ rows, truncated }) => (
        <>
          <Table columns={columns} rows={rows} max={25} />
          {truncated && <p class="note">Smaller counts are left out. A filter narrows the question.</p>}
        </>
      )}
    </Card>
  );
}

export function RefusalsByRule(): VNode {
  return <Counts title="Refusals by rule" groupBy="rule_id,reason_code" columns={[RULE, ...OUTCOME]} />;
}

export function Refusals(): VNode {
  const columns: Column<RefusalRow>[] = [
    { heading: 'Period', value: (row) => row.period },
    { heading: 'Reason', value: (row) => row.reason_code },
    COUNT,
  ];
  return (
    <>
      <Card
        title="Refusals over time"
        loading={useRefusals('reason_code', true)}
        csv={({ rows }) => cellsOf(columns, rows)}
        empty={NOTHING}
      >
        {({ rows, range }) => (
          <StackedChart
            points={rows.map((row) => ({
              period: row.period ?? '',
              group: words(row.reason_code ?? ''),
              value: row.count,
            }))}
            range={range}
            description={`Refused requests for each ${range.interval}, stacked by reason`}
            format={count}
            formatTick={shortCount}
            whole
          />
        )}
      </Card>
      <RefusalsByRule />
      <Counts
        title="Refusals by scope"
        groupBy="tenant_id,scope,rule_id,reason_code"
        columns={[SCOPE, RULE, ...OUTCOME]}
      />
    </>
  );
}
