import { CellError, type FormatChoice } from './convention.js';
import { LOST_DIGITS } from './written-number.js';

export type Order = 'day first' | 'month first';

export type YearPosition = 'year first' | 'year last';

export interface DateOrderChoices {
  readonly day: FormatChoice<Order>;
  readonly year: FormatChoice<YearPosition>;
}

const MONTHS = 'january february march april may june july august september october november december'.split(' ');
const CLOCK =
  /(?:T|,?\s+)(\d{1,2}):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])m)?\s*(?:Z|UTC|GMT)?(?:([+-])(\d\d):?(\d\d)?)?(?: UTC)?$/i;
/** An ISO time in UTC, which `Date` can parse. It misreads a longer fraction that starts with a zero. */
const PLAIN_ISO = /^2\d{3}-\d\d-(\d\d)T(?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{1,9})?Z$/;
/** The day that spreadsheets count from, as days before 1970. */
const SERIAL_EPOCH = 25_569;
/** Two digits below this are taken for a day, if the other end of the date can be the year. */
const EARLIEST_YEAR = 20;
const MAX_ZONE_HOURS = 14;
const UNREADABLE = 'is not a date: write it as 2027-01-31 or 2027-01-31T09:30:00Z';

function monthNamed(word: string): number {
  return MONTHS.findIndex((month) => word.length >= 3 && month.startsWith(word)) + 1;
}

/** For a date such as 25-11-24. */
function yearPosition(
  [first, second, third]: [number, number, number],
  years: FormatChoice<YearPosition>,
  usual?: YearPosition,
): YearPosition {
  if (first < EARLIEST_YEAR || second > 12 || third > 31) {
    years.show('year last');
    return 'year last';
  }
  if (third < EARLIEST_YEAR) years.show('year first');
  return years.choose(usual);
}

function yearMonthDay(date: string, orders: DateOrderChoices): [string, number, number] {
  const compact = /^(\d{4})(\d\d)(\d\d)$/.exec(date)?.slice(1);
  const plain = date.toLowerCase().replace(/^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? |(?<=\d)(?:st|nd|rd|th)\b/g, '');
  const parts = compact ?? plain.split(/[-/., ]+/);
  if (parts.length !== 3) throw new CellError(UNREADABLE);
  const [a, b, c] = parts as [string, string, string];
  if (/^\d{4}$/.test(a)) return [a, monthNamed(b) || Number(b), Number(c)];
  if (monthNamed(a)) return [c, monthNamed(a), Number(b)];
  if (monthNamed(b)) return [c, monthNamed(b), Number(a)];
  const [first, second] = [Number(a), Number(b)];
  // Dates with dots are day, month, year, unless the file shows otherwise.
  const dotted = date.includes('.');
  if (
    c.length <= 2 &&
    yearPosition([first, second, Number(c)], orders.year, dotted ? 'year last' : undefined) === 'year first'
  )
    return [a, second, Number(c)];
  let order: Order = second > 12 ? 'month first' : 'day first';
  if (first > 12 !== second > 12) orders.day.show(order);
  else if (first <= 12 && first !== second) order = orders.day.choose(dotted ? 'day first' : undefined);
  return order === 'day first' ? [c, second, first] : [c, first, second];
}

function timeOfDay([, hour, minute, second = '0', fraction = '', half, sign, zoneHour, zoneMinute]: string[]): number {
  if (Number(hour) > (half ? 12 : 23) || Number(minute) > 59 || Number(second) > 59) throw new CellError(UNREADABLE);
  if (Number(zoneHour) > MAX_ZONE_HOURS || Number(zoneMinute) > 59)
    throw new CellError('has an offset that no time zone has');
  const hours = half ? (Number(hour) % 12) + (half.toLowerCase() === 'p' ? 12 : 0) : Number(hour);
  const offset = (sign === '-' ? -1 : 1) * (Number(zoneHour ?? 0) * 60 + Number(zoneMinute ?? 0));
  return ((hours * 60 + Number(minute) - offset) * 60 + Number(second)) * 1000 + Number(`${fraction}000`.slice(0, 3));
}

/** Reads a date or time as milliseconds since 1970. One that names no zone is in UTC. */
export function readTime(text: string, orders: DateOrderChoices): number {
  if (text.length > 64) throw new CellError(UNREADABLE);
  const plainDay = PLAIN_ISO.exec(text)?.[1];
  if (plainDay) {
    const date = new Date(text);
    // The 30th of February is taken for a day in March.
    if (date.getUTCDate() === Number(plainDay)) return date.getTime();
  }
  if (/^\d{13}$/.test(text)) return Number(text);
  if (/^\d{10}(?:[.,]\d+)?$/.test(text)) return Math.round(Number(text.replace(',', '.')) * 1000);
  if (/^\d(?:[.,' \u00a0\u202f]\d{3}){3}(?:[.,]0+)?$/.test(text))
    return Number(text.replace(/\D/g, '').slice(0, 10)) * 1000;
  if (/^[3-6]\d{4}(?:[.,]\d+)?$/.test(text))
    return Math.round((Number(text.replace(',', '.')) - SERIAL_EPOCH) * 86_400) * 1000;
  if (/^[\d.,]+e\+?\d+$/i.test(text)) throw new CellError(LOST_DIGITS);
  const clock = CLOCK.exec(text);
  const [year, month, day] = yearMonthDay(text.slice(0, clock?.index), orders);
  const date = new Date(Date.UTC(Number(year.length === 2 ? `20${year}` : year), month - 1, day));
  if (!/^(?:19|2\d)?\d\d$/.test(year) || date.getUTCMonth() !== month - 1 || date.getUTCDate() !== day)
    throw new CellError(UNREADABLE);
  return date.getTime() + (clock ? timeOfDay(clock) : 0);
}

const ANY_ORDER: DateOrderChoices = {
  day: { show: () => undefined, choose: () => 'day first' },
  year: { show: () => undefined, choose: () => 'year last' },
};

export function isTime(text = ''): boolean {
  try {
    return /\d/.test(text) && Number.isFinite(readTime(text.trim(), ANY_ORDER));
  } catch (error) {
    if (error instanceof CellError) return false;
    throw error;
  }
}
