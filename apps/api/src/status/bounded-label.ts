import type { Counter } from 'prom-client';

/** Stands for all the values that found no room. No id is empty. */
export const OTHERS = '';

/** Bounds a metric's cardinality: a label takes a limited number of values, and the rest are counted as OTHERS. */
export class BoundedLabel {
  /** Each value, and whether it has been used since the last sweep. */
  private readonly values = new Map<string, boolean>();

  constructor(private readonly limit: number) {}

  /** The value to count under. */
  use(value: string): string {
    const kept = this.values.has(value) || this.values.size < this.limit ? value : OTHERS;
    this.values.set(kept, true);
    return kept;
  }

  /** If the label is full, evicts the values that were idle since the last sweep, and returns them. */
  sweep(): string[] {
    const full = this.values.size >= this.limit;
    const idle = [...this.values].filter(([value, used]) => full && !used && value !== OTHERS).map(([value]) => value);
    for (const value of idle) this.values.delete(value);
    for (const value of this.values.keys()) this.values.set(value, false);
    return idle;
  }
}

/** Removes every series that has all of these labels. */
export async function removeSeries(counters: readonly Counter[], match: Record<string, string>): Promise<void> {
  for (const counter of counters) {
    for (const { labels } of (await counter.get()).values)
      if (Object.entries(match).every(([name, value]) => labels[name] === value)) counter.remove(labels);
  }
}
