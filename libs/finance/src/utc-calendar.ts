import { DAY_MS } from '#domain/limits/window';

export const dayOf = (timeMs: number): string => new Date(timeMs).toISOString().slice(0, 10);

export const monthOf = (timeMs: number): string => dayOf(timeMs).slice(0, 7);

/** The first instant of a month, or of one that many after it. */
export function monthStartMs(month: string, later = 0): number {
  return Date.UTC(Number(month.slice(0, 4)), Number(month.slice(5)) - 1 + later);
}

/** A UTC day's corrections are dated at its noon, which is the same date in most zones, or now if that is still to come. */
export function timeWithin(day: string, nowMs: number): number {
  const startMs = Date.parse(day);
  return Math.max(startMs, Math.min(startMs + DAY_MS / 2, Math.floor(nowMs)));
}
