import type { VNode } from 'preact';
import { FullestBudgets } from './budgets.js';
import { Card } from './card.js';
import { useConsole } from './context.js';
import { AttributePicker } from './filters.js';
import { money, shortMoney, words } from './format.js';
import { Headline } from './headline.js';
import { useLoading } from './loading.js';
import { loadKeyOf } from './range.js';
import { RefusalsByRule } from './refusals.js';
import { spendOverTime } from './spend.js';
import { StackedChart } from './stacked-chart.js';
import { TopConsumers } from './top-consumers.js';

function SpendOverTime(): VNode {
  const context = useConsole();
  const { viewState } = context;
  const attribute = viewState.get('stack') ?? 'model';
  return (
    <Card
      title="Spend over time"
      loading={useLoading([loadKeyOf(viewState), attribute], () => spendOverTime(context, attribute))}
      controls={<AttributePicker label="Stack by" value={attribute} onPick={(stack) => viewState.go({ stack })} />}
      csv={({ slices, rest }) => [
        ['Period', words(attribute), 'Cost', 'Unpriced'],
        ...slices.map(({ period, group, cost, unpriced }) => [period, group ?? rest, cost, unpriced]),
      ]}
      empty={[
        'No spend in this period',
        Object.keys(viewState.filters).length > 0 ? (
          'Try a longer period, or remove a filter.'
        ) : (
          <>
            Calls appear here as they are settled. To look around with sample data, run <code>earmark demo</code>
          </>
        ),
      ]}
    >
      {({ slices, range, rest }) => (
        <StackedChart
          points={slices.map(({ cost, ...slice }) => ({ ...slice, value: Number(cost) }))}
          rest={rest}
          range={range}
          description={`Spend for each ${range.interval}, stacked by ${attribute}`}
          format={money}
          formatTick={shortMoney}
        />
      )}
    </Card>
  );
}

export function Overview(): VNode {
  return (
    <>
      <Headline />
      <SpendOverTime />
      <div class="pair">
        <FullestBudgets />
        <TopConsumers />
      </div>
      <RefusalsByRule />
    </>
  );
}
