import type { VNode } from 'preact';
import type { SpendRow } from '#contracts/spend';
import { Failure } from './card.js';
import { useConsole } from './context.js';
import { count, money, percent, share, shortCount } from './format.js';
import { useLoading } from './loading.js';
import { earlier, loadKeyOf, rangeOf } from './range.js';
import { useRefusals } from './refusals.js';
import { totalSpend } from './spend.js';

/** Against next to nothing, a change in per cent says nothing. */
const MAX_GROWTH = 10;

function Tile({ label, figure, note }: { label: string; figure?: string; note?: string }): VNode {
  return (
    <div>
      <dt>{label}</dt>
      <dd class="figure">{figure ?? '—'}</dd>
      <dd class="note">{note ?? '\u00a0'}</dd>
    </div>
  );
}

function spendNote({ cost, unpriced, tokens }: SpendRow, before: SpendRow): string {
  if (unpriced > 0) return `Leaves out ${count(unpriced)} unpriced ${unpriced === 1 ? 'charge' : 'charges'}`;
  const growth = share(cost, before.cost);
  if (growth <= 0 || growth > MAX_GROWTH) return `${shortCount(tokens)} tokens`;
  return `${growth < 1 ? 'Down' : 'Up'} ${percent(Math.abs(growth - 1))} on the period before`;
}

export function Headline(): VNode {
  const context = useConsole();
  const spend = useLoading(loadKeyOf(context.viewState), () => {
    const range = rangeOf(context.viewState);
    return Promise.all([totalSpend(context, range), totalSpend(context, earlier(range))]);
  });
  const refusals = useRefusals('').value?.rows;
  const [refused, inShadow] = [false, true].map(
    (shadow) => refusals && count(refusals.find((row) => row.shadow === shadow)?.count ?? 0),
  );
  const [now] = spend.value ?? [];
  return (
    <>
      <Failure loading={spend} />
      <dl class="card tiles">
        <Tile label="Spend" figure={now && money(now.cost)} note={spend.value && spendNote(...spend.value)} />
        <Tile
          label="Requests"
          figure={now && count(now.requests)}
          note={now && `${money(share(now.cost, now.requests))} each on average`}
        />
        <Tile
          label="Retries"
          figure={now && percent(share(now.retry_cost, now.cost))}
          note={now && `${money(now.retry_cost)} after a first attempt`}
        />
        <Tile
          label="Estimated"
          figure={now && percent(share(now.estimated_cost, now.cost))}
          note={now && `${money(now.estimated_cost)} was not measured`}
        />
        <Tile
          label="Refused"
          figure={refused}
          note={inShadow && inShadow !== '0' ? `Shadow rules would add ${inShadow}` : refused && 'Before they spent'}
        />
      </dl>
    </>
  );
}
