import type { Metric, Registry } from 'prom-client';

export interface Sample {
  readonly labels?: Readonly<Record<string, string | number>>;
  readonly value: number;
  /** For the parts of a histogram. */
  readonly metricName?: string;
}

/** One metric as it stands at a scrape. */
export interface Family {
  readonly name: string;
  readonly type: 'counter' | 'gauge' | 'histogram';
  readonly help: string;
  readonly values: readonly Sample[];
}

const familyOf =
  (type: Family['type']) =>
  (name: string, help: string, values: readonly Sample[]): Family => ({ name: `earmark_${name}`, type, help, values });

export const counter = familyOf('counter');
export const gauge = familyOf('gauge');
export const histogram = familyOf('histogram');

/** prom-client's own metrics hash their labels at every change, so it is only given finished figures to write. */
export function register(registry: Registry, family: Family): void {
  registry.registerMetric({ name: family.name, get: () => family } as unknown as Metric);
}
