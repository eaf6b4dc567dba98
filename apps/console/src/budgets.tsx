import type { VNode } from 'preact';
import type { Balance } from '#contracts/answers';
import { Card } from './card.js';
import { type Context, useConsole } from './context.js';
import { amount, fromNow, scopeText, share, timeOf, words } from './format.js';
import { Link } from './link.js';
import { type Loading, useLoading } from './loading.js';
import { ViewState } from './view-state.js';
import { zoneOf } from './range.js';
import { spendBy, valueOf } from './spend.js';
import { Badge, cellsOf, type Column } from './table.js';

const MAX_TENANTS = 20;
const NEARLY_SPENT = 0.9;

const FIELDS = ['kind', 'resource', 'limit', 'used', 'held', 'remaining', 'reset_at', 'exhausts_at', 'mode'] as const;
const COLUMNS: Column<Balance>[] = [
  { heading: 'Rule', value: ({ rule_id }) => rule_id },
  { heading: 'Scope', value: ({ scope }) => scopeText(scope) },
  ...FIELDS.map((field) => ({ heading: words(field), value: (balance: Balance) => balance[field] })),
];

const isBudget = ({ kind }: Balance): boolean => kind === 'budget' || kind === 'quota';

/** From what remains, since a token bucket's room is its burst and not its limit. */
function fullness({ used, held, remaining }: Balance): number {
  const taken = Number(used) + Number(held);
  return Number(remaining) === 0 ? 1 : share(taken, taken + Number(remaining));
}

/** Balances are asked for by tenant. Without one, these are the platform's and those of the tenants that spend most. */
async function loadBalances(context: Context): Promise<Balance[]> {
  const { me, viewState, get } = context;
  const { filters } = viewState;
  const tenants = [filters.tenant_id ?? me.tenant_id];
  if (tenants[0] === undefined && me.role !== 'service') {
    const lately = new ViewState(viewState.href({ range: '30d' }));
    const { rows } = await spendBy({ ...context, viewState: lately }, ['tenant_id'], MAX_TENANTS);
    tenants.push(...rows.map((row) => valueOf(row, 'tenant_id')));
  }
  const answers = await Promise.all(
    tenants.map((tenant_id) => get<{ balances: Balance[] }>('v1/balances', { ...filters, tenant_id })),
  );
  const all = answers.flatMap(({ balances }) => balances);
  const distinct = new Map(all.map((balance) => [JSON.stringify([balance.rule_id, balance.scope]), balance]));
  return [...distinct.values()].toSorted((a, b) => fullness(b) - fullness(a));
}

function useBalances(): Loading<Balance[]> {
  const context = useConsole();
  return useLoading(context.viewState.filters, () => loadBalances(context));
}

function Forecast({ balance }: { balance: Balance }): VNode | null {
  const { resource, limit, used, remaining, exhausts_at } = balance;
  const over = Number(used) - Number(limit);
  const zone = zoneOf(useConsole().viewState);
  if (over > 0 && isBudget(balance)) return <Badge tone="bad">Over by {amount(resource, over)}</Badge>;
  if (Number(remaining) === 0) return <Badge tone="bad">Nothing left</Badge>;
  if (exhausts_at) {
    const soon = Date.parse(exhausts_at) - Date.now() < 86_400_000;
    return <Badge tone="warn">Runs out {soon ? fromNow(exhausts_at) : timeOf(exhausts_at, zone, 'MMM d')}</Badge>;
  }
  return fullness(balance) >= NEARLY_SPENT ? <Badge tone="warn">Nearly spent</Badge> : null;
}

function BudgetBar({ balance }: { balance: Balance }): VNode {
  const { rule_id, scope, resource, limit, used, held, remaining, reset_at, exhausts_at } = balance;
  const zone = zoneOf(useConsole().viewState);
  const whole = Math.max(0, Number(used)) + Number(held) + Number(remaining);
  const width = (part: string): { width: string } => ({ width: `${Math.max(0, share(part, whole)) * 100}%` });
  const full = fullness(balance);
  const tone = full >= 1 ? 'bad' : exhausts_at || full >= NEARLY_SPENT ? 'warn' : '';
  const show = (value: string): string => amount(resource, value);
  return (
    <li class={`budget ${tone}`}>
      <div>
        <span>
          <bdi class="name">{scopeText(scope)}</bdi> <bdi class="muted">{rule_id}</bdi>{' '}
          {balance.mode === 'shadow' && <Badge tone="plain">Shadow</Badge>}
        </span>
        <Forecast balance={balance} />
      </div>
      <div class="bar" aria-hidden="true">
        <i class="used" style={width(used)} />
        {Number(held) > 0 && <i class="held" style={width(held)} />}
      </div>
      <div class="muted">
        <span>
          <b>{show(used)}</b> used{Number(held) > 0 && `, ${show(held)} held`} of {show(limit)}
          {resource !== 'cost' && ` ${words(resource).toLowerCase()}`}
        </span>
        <span>
          <b>{show(remaining)}</b> left
          {balance.rolling && ` · rolling ${balance.rolling}`}
          {reset_at && !balance.rolling && (
            <span title={`${timeOf(reset_at, zone)} ${zone}`}> · resets {fromNow(reset_at)}</span>
          )}
        </span>
      </div>
    </li>
  );
}

interface BarsProps {
  readonly title: string;
  readonly loading: Loading<Balance[]>;
  readonly keeps: (balance: Balance) => boolean;
  readonly max?: number;
}

function Bars({ title, loading, keeps, max = Infinity }: BarsProps): VNode {
  return (
    <Card
      title={title}
      loading={{ ...loading, value: loading.value?.filter(keeps) }}
      csv={(balances) => cellsOf(COLUMNS, balances)}
      empty={['No rules to show', 'A rule appears once the filters name its tenant and all that it is counted by.']}
    >
      {(balances) => (
        <>
          <ul class="budgets">
            {balances.slice(0, max).map((balance) => (
              <BudgetBar balance={balance} />
            ))}
          </ul>
          {balances.length > max && (
            <p class="note">
              <Link to={{ view: 'budgets' }}>See all {balances.length}</Link>
            </p>
          )}
        </>
      )}
    </Card>
  );
}

export function FullestBudgets(): VNode {
  return <Bars title="Budgets" loading={useBalances()} keeps={isBudget} max={5} />;
}

export function Budgets(): VNode {
  const { me, viewState } = useConsole();
  const loading = useBalances();
  const spansTenants = !me.tenant_id && !viewState.filters.tenant_id && me.role !== 'service';
  return (
    <>
      <p class="lede">
        Where each limit stands now, fullest first
        {spansTenants && `, for the platform and the ${MAX_TENANTS} tenants that spent most in 30 days`}. Filter by
        tenant, team or user to see their own. A forecast assumes the pace of the period so far.
      </p>
      <Bars title="Budgets and quotas" loading={loading} keeps={isBudget} />
      {loading.value?.some((balance) => !isBudget(balance)) && (
        <Bars title="Rates and concurrency" loading={loading} keeps={(balance) => !isBudget(balance)} />
      )}
    </>
  );
}
