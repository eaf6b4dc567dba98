import type { Target } from './load.js';
import type { Pace, Row, Series } from './report.js';
import type { Rig, Service } from './rig.js';

export interface Bench {
  readonly rig: Rig;
  readonly pace: Pace;
  readonly peers: Record<'empty' | 'postgres' | 'redis', Target>;
  /** A new ledger on the standard workload, which is verified when the part ends. */
  readonly earmark: Service;
  /** How many events make a large ledger. */
  readonly events: number;
  readonly snapshotSeconds: number;
  /** Another checkout, built, to compare with. */
  readonly baselineDir?: string;
  /** Panels of the chart, by title. */
  readonly panels: Map<string, readonly Series[]>;
}

/** One group of measurements. */
export type Part = (bench: Bench) => AsyncGenerator<Row>;
