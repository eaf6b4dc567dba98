import { DateTime, type Zone } from 'luxon';
import { durationMs } from '#contracts/policy';
import { zoneNamed } from './zone.js';

export interface Period {
  readonly startMs: number;
  /** Infinity for a period that never ends. */
  readonly endMs: number;
}

/** Cuts time into periods, each with its own counter. */
export interface Window {
  periodAt(timeMs: number): Period;
  /** For a rolling window, whose periods are buckets: the length of time that is summed. */
  readonly rollingMs?: number;
}

export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;
const ROLLING_BUCKETS = 60;
const ALWAYS: Period = { startMs: 0, endMs: Infinity };

export const UNENDING: Window = { periodAt: () => ALWAYS };

export function fixedPeriod(timeMs: number, lengthMs: number, offsetMs = 0): Period {
  const startMs = Math.floor((timeMs + offsetMs) / lengthMs) * lengthMs - offsetMs;
  return { startMs, endMs: startMs + lengthMs };
}

/** The first instant of a date in a zone, also where the clocks repeat or skip midnight. */
function startOfDate({ year, month, day }: DateTime, zone: Zone): number {
  const midnights = DateTime.fromObject({ year, month, day }, { zone }).getPossibleOffsets();
  return Math.min(...midnights.map((midnight) => midnight.toMillis()));
}

function calendarPeriod(timeMs: number, unit: 'day' | 'week' | 'month', zone: Zone, anchorDay: number): Period {
  const date = DateTime.fromMillis(timeMs, { zone }).setZone('utc', { keepLocalTime: true });
  const boundary = (periods: number): number => {
    const start = date.startOf(unit).plus({ [unit]: periods });
    return startOfDate(
      unit === 'month' ? start.set({ day: Math.min(anchorDay, start.daysInMonth ?? 1) }) : start,
      zone,
    );
  };
  const first = boundary(0) > timeMs ? -1 : 0;
  return { startMs: boundary(first), endMs: boundary(first + 1) };
}

/** Caches the latest periods, because zone arithmetic is slow. A keyed cache cannot find the period that contains a time. */
function withRecentPeriods(periodAt: (timeMs: number) => Period): Window {
  const recent: Period[] = [];
  return {
    periodAt(timeMs) {
      for (const period of recent) if (timeMs >= period.startMs && timeMs < period.endMs) return period;
      const period = periodAt(timeMs);
      if (recent.unshift(period) > 32) recent.pop();
      return period;
    },
  };
}

function hourPeriod(timeMs: number, zone: Zone): Period {
  // Standard time keeps every hour 60 minutes long, also in a zone whose clocks change by half an hour.
  const { year } = DateTime.fromMillis(timeMs, { zone: 'utc' });
  const offsets = [0, 6].map((month) => zone.offset(Date.UTC(year, month)));
  return fixedPeriod(timeMs, HOUR_MS, Math.min(...offsets) * 60_000);
}

/** Few enough to keep: zones × units × anchor days. */
const calendars = new Map<string, Window>();

/** The window of a quota or budget, as a valid policy spells it. */
export function compileWindow(spelling: string, zone: string, anchorDay = 1): Window {
  if (spelling.startsWith('rolling ')) {
    const rollingMs = durationMs(spelling.slice('rolling '.length)) ?? 0;
    const bucketMs = Math.ceil(rollingMs / ROLLING_BUCKETS);
    return { rollingMs, periodAt: (timeMs) => fixedPeriod(timeMs, bucketMs) };
  }
  if (spelling !== 'hour' && spelling !== 'day' && spelling !== 'week' && spelling !== 'month') return UNENDING;
  const name = `${spelling} ${zone.toLowerCase()} ${anchorDay}`;
  const known = calendars.get(name);
  if (known) return known;
  const rules = zoneNamed(zone);
  const window = withRecentPeriods((timeMs) =>
    spelling === 'hour' ? hourPeriod(timeMs, rules) : calendarPeriod(timeMs, spelling, rules, anchorDay),
  );
  calendars.set(name, window);
  return window;
}

/** A node admits nothing while its clock is further than this from the database's. */
export const MAX_CLOCK_SKEW_MS = 5000;

/** A decision that is older than this when it reaches the log is made again. */
export const MAX_DECISION_AGE_MS = 4000;

/** How much later than a decision another node's committed admission can be dated, with a second to spare. */
const LOOK_AHEAD_MS = 2 * MAX_CLOCK_SKEW_MS + MAX_DECISION_AGE_MS + 1000;

/**
 * The periods whose sum is the window's level, oldest first. A rolling window also counts the buckets that a node with a
 * faster clock may have filled, as far as they can share a window with this moment.
 */
export function periodsOf(window: Window, timeMs: number): Period[] {
  const { rollingMs } = window;
  if (rollingMs === undefined) return [window.periodAt(timeMs)];
  const untilMs = timeMs + Math.min(rollingMs, LOOK_AHEAD_MS);
  const periods = [];
  let period = window.periodAt(timeMs - rollingMs);
  for (; period.startMs <= untilMs; period = window.periodAt(period.endMs)) periods.push(period);
  return periods;
}
