import { LRUCache } from 'lru-cache';

/** A batch writes the same few instants many times, and formatting a date is slow. */
const formatted = new LRUCache<number, string>({ max: 256, memoMethod: (timeMs) => new Date(timeMs).toISOString() });

/** RFC 3339 in UTC. */
export const timestamp = (timeMs: number): string => formatted.memo(timeMs);

export const optionalTime = (timeMs: number | undefined): string | undefined =>
  timeMs === undefined ? undefined : timestamp(timeMs);
