import { formatMoney, parseMoney } from '#contracts/money';
import type { SpendAnswer, SpendRow } from '#contracts/spend';
import type { Context } from './context.js';
import type { ViewState } from './view-state.js';
import { periodQuery, type Range, rangeOf } from './range.js';

/** One colour each; the rest are stacked as one. */
const MAX_GROUPS = 7;

export const NOT_SET = '(not set)';

export const valueOf = (row: SpendRow, attribute: string): string | undefined =>
  (row[`attribute/${attribute}`] ?? row[attribute] ?? undefined) as string | undefined;

/** Spelled out, so that an attribute such as `format` is not taken for a parameter. */
const filterOn = (name: string): string =>
  /^(?:tenant_id|operation_id|outcome|attempt)$/.test(name) ? name : `attribute/${name}`;

function spendQuery({ filters }: ViewState, range: Range): Record<string, string> {
  return {
    ...Object.fromEntries(Object.entries(filters).map(([name, value]) => [filterOn(name), value])),
    ...periodQuery(range),
  };
}

export async function totalSpend({ get, viewState }: Context, range: Range): Promise<SpendRow> {
  return (await get<SpendAnswer>('v1/spend', spendQuery(viewState, range))).rows[0] as SpendRow;
}

/** The dearest groups. */
export function spendBy({ get, viewState }: Context, groupBy: readonly string[], top: number): Promise<SpendAnswer> {
  return get('v1/spend', { ...spendQuery(viewState, rangeOf(viewState)), group_by: groupBy.join(), top });
}

export interface Slice {
  readonly period: string;
  /** Undefined for all that is outside the dearest groups. */
  readonly group: string | undefined;
  readonly cost: string;
  readonly unpriced: number;
}

export interface Stacks {
  readonly slices: Slice[];
  readonly range: Range;
  /** What the rest is. */
  readonly rest: string;
}

/** The dearest groups in each period, and the rest as one: a small answer, however many groups there are. */
export async function spendOverTime(context: Context, attribute: string): Promise<Stacks> {
  const range = rangeOf(context.viewState);
  const { rows: dearest, position } = await spendBy(context, [attribute], MAX_GROUPS + 2);
  const groups = dearest.flatMap((row) => valueOf(row, attribute) ?? []);
  const query = { ...spendQuery(context.viewState, range), interval: range.interval, as_of: position };
  const [totals, parts] = await Promise.all([
    context.get<SpendAnswer>('v1/spend', query),
    groups.length > 0
      ? context.get<SpendAnswer>('v1/spend', {
          ...query,
          group_by: attribute,
          [filterOn(attribute)]: groups.slice(0, MAX_GROUPS),
        })
      : { rows: [] },
  ]);
  const slices = totals.rows.flatMap((total): Slice[] => {
    const period = total.period as string;
    const own = parts.rows.filter((row) => row.period === period);
    const rest = own.reduce((left, { cost }) => left - parseMoney(cost), parseMoney(total.cost));
    const unpriced = own.reduce((left, row) => left - row.unpriced, total.unpriced);
    return [
      ...own.map((row) => ({ period, group: valueOf(row, attribute), cost: row.cost, unpriced: row.unpriced })),
      ...(rest === 0n && unpriced === 0 ? [] : [{ period, group: undefined, cost: formatMoney(rest), unpriced }]),
    ];
  });
  return { slices, range, rest: groups.length > MAX_GROUPS ? '(all others)' : NOT_SET };
}
