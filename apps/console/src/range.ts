import { DateTime, IANAZone } from 'luxon';
import type { ViewState } from './view-state.js';

export const RANGES = {
  '24h': 'Last 24 hours',
  '7d': 'Last 7 days',
  '30d': 'Last 30 days',
  '90d': 'Last 90 days',
  month: 'This month',
  'last-month': 'Last month',
  year: 'This year',
  custom: 'Custom dates',
};
export type RangeName = keyof typeof RANGES;

export interface Range {
  readonly name: RangeName;
  readonly from: DateTime;
  /** Exclusive. */
  readonly to: DateTime;
  readonly interval: 'hour' | 'day' | 'month';
  readonly zone: string;
}

export function zoneOf(viewState: ViewState): string {
  const zone = viewState.get('tz') ?? 'UTC';
  return IANAZone.isValidZone(zone) ? zone : 'UTC';
}

function boundsOf(name: RangeName, viewState: ViewState, now: DateTime): [DateTime, DateTime] {
  const tomorrow = now.startOf('day').plus({ days: 1 });
  const dayOf = (field: string, otherwise: DateTime): DateTime => {
    const day = DateTime.fromFormat(viewState.get(field) ?? '', 'yyyy-MM-dd', { zone: now.zone });
    return day.year >= 2000 && day.year <= now.year + 1 ? day : otherwise;
  };
  switch (name) {
    case '24h':
      return [now.startOf('hour').minus({ hours: 23 }), now.startOf('hour').plus({ hours: 1 })];
    case 'month':
    case 'year':
      return [now.startOf(name), tomorrow];
    case 'last-month':
      return [now.startOf('month').minus({ months: 1 }), now.startOf('month')];
    case 'custom': {
      const days = [dayOf('from', tomorrow.minus({ days: 30 })), dayOf('to', now.startOf('day'))] as const;
      return [DateTime.min(...days), DateTime.max(...days).plus({ days: 1 })];
    }
    default:
      return [tomorrow.minus({ days: Number.parseInt(name) }), tomorrow];
  }
}

/** Worked out anew at each refresh, so that a page left open moves on with the clock. */
export function rangeOf(viewState: ViewState): Range {
  const given = viewState.get('range') ?? '';
  const name = Object.hasOwn(RANGES, given) ? (given as RangeName) : '30d';
  const zone = zoneOf(viewState);
  const [from, to] = boundsOf(name, viewState, DateTime.now().setZone(zone));
  const days = to.diff(from).as('days');
  return { name, from, to, zone, interval: days <= 2 ? 'hour' : days <= 125 ? 'day' : 'month' };
}

export function periodsOf({ from, to, interval }: Range): DateTime[] {
  const periods = [];
  for (let start = from.startOf(interval); start < to; start = start.plus({ [interval]: 1 })) periods.push(start);
  return periods;
}

/** The same length of time, as far as it has passed, one range earlier. */
export function earlier(range: Range): Range {
  const { name, from, to } = range;
  const back =
    name === 'year' ? { years: 1 } : name.endsWith('month') ? { months: 1 } : to.diff(from, ['days', 'hours']);
  const now = DateTime.now().setZone(range.zone);
  return { ...range, from: from.minus(back), to: to <= now ? from : now.minus(back) };
}

/** What a load depends on: the filters and the range, as the address gives them. */
export const loadKeyOf = (viewState: ViewState): unknown => [
  viewState.filters,
  ['range', 'from', 'to', 'tz'].map((name) => viewState.get(name)),
];

export function periodQuery({ from, to, zone }: Range): Record<string, string> {
  return { from: from.toJSDate().toISOString(), to: to.toJSDate().toISOString(), timezone: zone };
}
