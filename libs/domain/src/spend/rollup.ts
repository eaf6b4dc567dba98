import type { StoredEvent } from '#contracts/events';
import { rowWriter } from './rollup-rows.js';
import { type BlockRow, Blocks } from './spend-blocks.js';
import { spendLines } from './spend-lines.js';
import { type Group, Groups, labelOf, sumOf } from './spend-sums.js';
import { compileWindow, DAY_MS, fixedPeriod, HOUR_MS, type Window } from '../limits/window.js';

/** One rollup: all spend lines, grouped by some labels and by periods of one length (the grain). */
export interface Facet {
  readonly id: number;
  readonly grain: Window;
  readonly labels: readonly string[];
}

const MONTH = compileWindow('month', 'UTC');
const DAY: Window = { periodAt: (timeMs) => fixedPeriod(timeMs, DAY_MS) };
/** Every time zone's hours and days start on a quarter-hour. */
const QUARTER_HOUR: Window = { periodAt: (timeMs) => fixedPeriod(timeMs, HOUR_MS / 4) };

const CALL = ['provider', 'model', 'outcome'];
const TEAM_CALL = ['tenant_id', ...CALL, 'team_id', 'class'];
const USER = ['tenant_id', 'user_id'];

/** One small facet for each grain, coarsest first. Their rows also hold the first and last time of spend in each period. */
export const TIMELINES: readonly Facet[] = [MONTH, DAY, QUARTER_HOUR].map((grain, index) => ({
  id: index + 1,
  grain,
  labels: CALL,
}));

/** Smallest first within a grain. High-cardinality attributes have no facet: queries use the block index. */
export const FACETS: readonly Facet[] = [
  ...TIMELINES,
  { id: 4, grain: DAY, labels: TEAM_CALL },
  { id: 5, grain: QUARTER_HOUR, labels: ['tenant_id', ...CALL] },
  { id: 6, grain: MONTH, labels: USER },
  { id: 7, grain: DAY, labels: USER },
];

const GRAINS = TIMELINES.map(({ grain }) => grain);

/** Groups processed before yielding to the event loop. */
const SLICE_GROUPS = 100;

interface Summed extends Omit<Facet, 'id'> {
  readonly groups: readonly Group[];
}

function* slices(groups: readonly Group[]): Generator<Group[]> {
  for (let index = 0; index < groups.length; index += SLICE_GROUPS) yield groups.slice(index, index + SLICE_GROUPS);
}

/** Computes a facet from the smallest finished one that has its labels and at least as fine a grain. */
function* regroup({ grain, labels }: Facet, summed: readonly Summed[]): Generator<string[], readonly Group[]> {
  const [source] = summed
    .filter((each) => GRAINS.indexOf(each.grain) >= GRAINS.indexOf(grain))
    .filter((each) => labels.every((label) => each.labels.includes(label)))
    .toSorted((a, b) => a.groups.length - b.groups.length) as [Summed];
  if (source.grain === grain && source.labels === labels) return source.groups;
  const indexes = labels.map((label) => source.labels.indexOf(label));
  const groups = new Groups();
  for (const slice of slices(source.groups)) {
    for (const group of slice) {
      const values = indexes.map((index) => group.values[index] as string);
      groups.add(grain.periodAt(group.startMs).startMs, values, group);
    }
    yield [];
  }
  return groups.take();
}

/** Accumulates what a range of the log adds to the rollups. The worker, a replay and verification all use this. */
export class Rollup {
  /** Each line is added only to these two groupings. Every facet is derived from them. */
  private readonly calls = new Groups();
  private readonly users = new Groups();
  private readonly blocks = new Blocks();

  /** Lines up to `after` are summed already, and are read only to complete their block. */
  constructor(private readonly after = 0) {}

  /** Groups held in memory. */
  get size(): number {
    return this.calls.size + this.users.size;
  }

  add(event: StoredEvent): void {
    for (const line of spendLines(event)) {
      this.blocks.add(line, event);
      if (event.position <= this.after) continue;
      const sum = sumOf(line);
      const valueOf = (label: string): string => labelOf(label, line, event);
      this.calls.add(QUARTER_HOUR.periodAt(line.timeMs).startMs, TEAM_CALL.map(valueOf), sum);
      this.users.add(DAY.periodAt(line.timeMs).startMs, USER.map(valueOf), sum);
    }
  }

  /** Returns the blocks that are complete at the position. All events up to it must have been added. */
  takeBlocks(position: number): BlockRow[] {
    return this.blocks.take(position);
  }

  /** Yields the rows of `earmark.rollups` in small batches, some empty, so that the caller can pause between them. */
  *takeSums(): Generator<string[]> {
    const summed: Summed[] = [
      { grain: QUARTER_HOUR, labels: TEAM_CALL, groups: this.calls.take() },
      { grain: DAY, labels: USER, groups: this.users.take() },
    ];
    for (const facet of FACETS.toReversed()) {
      const groups = yield* regroup(facet, summed);
      summed.push({ ...facet, groups });
      const write = rowWriter(facet.id, facet.labels, TIMELINES.includes(facet));
      for (const slice of slices(groups)) {
        const rows: string[] = [];
        for (const group of slice) write(group, rows);
        yield rows;
      }
    }
  }
}
