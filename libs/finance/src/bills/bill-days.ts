import type { Bill } from '#contracts/finance';
import { DAY_MS, fixedPeriod } from '#domain/limits/window';
import type { BillEntry } from './bill-entry.js';
import { dayOf, monthOf } from '../utc-calendar.js';

/** Some exports end a span on its last second. */
const SLACK_MS = 1000;

const startOfDay = (timeMs: number): number => fixedPeriod(timeMs, DAY_MS).startMs;

function isWhole(dayMs: number, spans: ReadonlyMap<number, number>): boolean {
  let reachedMs = dayMs;
  for (const [startMs, endMs] of [...spans].toSorted(([a], [b]) => a - b))
    if (startMs <= reachedMs + SLACK_MS) reachedMs = Math.max(reachedMs, endMs);
  return spans.size === 0 || reachedMs + SLACK_MS >= dayMs + DAY_MS;
}

/** Works out from a file's rows the UTC days whose whole spend it gives. */
export class BillDays {
  /** The end of each span by its start, for each day. */
  private readonly days = new Map<number, Map<number, number>>();
  private readonly nextPages = new Set<number>();

  /** `listsQuietDays` is true of the APIs, which have a bucket for every day that was asked for. */
  constructor(private readonly listsQuietDays: boolean) {}

  add({ timeMs, span, hasMore, skipped, correctedIn }: BillEntry): void {
    if (skipped || correctedIn) return;
    const spans = this.days.get(startOfDay(timeMs)) ?? new Map<number, number>();
    this.days.set(startOfDay(timeMs), spans);
    if (span) spans.set(span[0], Math.max(span[1], spans.get(span[0]) ?? 0));
    if (hasMore) this.nextPages.add((span?.[1] ?? timeMs + DAY_MS) + SLACK_MS);
  }

  /**
   * In order. A day with no row between two that have one was quiet, unless its whole month has none.
   * An export that starts or stops within a day, such as today, leaves that day out.
   */
  list(): Pick<Bill, 'days' | 'partial_days' | 'continues_on'> {
    const all = [...this.days.keys()].toSorted((a, b) => a - b);
    const partial = all.filter((dayMs) => !isWhole(dayMs, this.days.get(dayMs) ?? new Map()));
    const cut =
      partial.length === all.length ? [] : partial.filter((dayMs) => dayMs === all[0] || dayMs === all.at(-1));
    const stated = all.filter((dayMs) => !cut.includes(dayMs));
    const months = new Set(stated.map(monthOf));
    const days: string[] = [];
    for (let dayMs = stated[0] ?? Infinity; dayMs <= (stated.at(-1) ?? 0); dayMs += DAY_MS)
      if (this.listsQuietDays ? this.days.has(dayMs) : months.has(monthOf(dayMs))) days.push(dayOf(dayMs));
    const missing = [...this.nextPages].filter((timeMs) => !this.goesOnAt(timeMs));
    return { days, partial_days: partial.map(dayOf), continues_on: missing.map(dayOf) };
  }

  private goesOnAt(timeMs: number): boolean {
    const spans = this.days.get(startOfDay(timeMs));
    return spans !== undefined && (spans.size === 0 || [...spans.values()].some((endMs) => endMs > timeMs));
  }
}
