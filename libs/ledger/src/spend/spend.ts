import { setTimeout as sleep } from 'node:timers/promises';
import { Fault, invalid } from '#contracts/problem';
import { type INTERVALS, MAX_ROW_RESOURCES, type SpendAnswer, type SpendRow } from '#contracts/spend';
import { spendLines } from '#domain/spend/spend-lines';
import { Groups, labelOf, sumOf } from '#domain/spend/spend-sums';
import { compileWindow, type Period, UNENDING } from '#domain/limits/window';
import type { Database, Queryable } from '#postgres/database';
import { ROLLUP_READER } from '#postgres/projections';
import { positionAt } from '#postgres/read-events';
import { type ReaderPosition, readerPositions } from '#postgres/readers';
import { type Filters, scanSpendEvents } from '#postgres/spend-events';
import { holdRollups, SpendTable } from '#postgres/spend-table';
import type { Log } from '../log.js';
import type { Asker, Reads } from '../scheduling/reads.js';
import { planQuery, overlap, type Piece } from './query-plan.js';
import { SpendPage } from './spend-rows.js';

export interface SpendQuery {
  readonly fromMs?: number | undefined;
  /** Exclusive. With neither end, all time. */
  readonly toMs?: number | undefined;
  /** Labels: attributes, `tenant_id`, `operation_id`, `outcome` (an adjustment's is `adjustment`) or `attempt`. */
  readonly groupBy?: readonly string[] | undefined;
  readonly filters?: Filters | undefined;
  readonly interval?: (typeof INTERVALS)[number] | undefined;
  readonly timezone?: string | undefined;
  /** Only the dearest rows; with an interval and groups, in each period. */
  readonly top?: number | undefined;
  readonly offset?: number | undefined;
  /** All rows by default. */
  readonly limit?: number | undefined;
  /** The books as they stood here. By default, with everything that is committed. */
  readonly position?: number | undefined;
  /** In place of a position: the log's last at this time. */
  readonly asOfMs?: number | undefined;
}

export interface Spend extends Omit<SpendAnswer, 'next' | 'rows'> {
  /** Each is made when it is read. */
  readonly rows: Iterable<SpendRow>;
  readonly count: number;
  readonly more: boolean;
}

/** A caller's page ends early at about this length as JSON, and its rows have a bounded number of resources. */
const PAGE_BOUNDS = { characters: 64 << 20, resources: MAX_ROW_RESOURCES };

const HOW_TO_NARROW =
  'Give a shorter range with from and to, filter by one value, or group by fewer labels. ' +
  'Queries by provider, model, team_id, class or user_id alone are quick.';

/** Years 0 to 10000, which RFC 3339 can spell. */
const ALL_TIME: Period = { startMs: -62_167_219_200_000, endMs: 253_402_300_800_000 };

/** Groups held in memory before they are handed to Postgres. Few enough to be handed over in one turn of the event loop. */
const MAX_GROUPS = 2000;
const POSITION_WAIT_MS = 2000;
const POSITION_POLL_MS = 50;

async function answer(database: Queryable, query: SpendQuery, bounds?: typeof PAGE_BOUNDS): Promise<Spend> {
  const { interval, timezone = 'UTC', top, offset = 0, limit = Infinity, asOfMs } = query;
  const groupBy = query.groupBy ?? [];
  const tests = Object.entries(query.filters ?? {}).filter((test): test is [string, string[]] => test[1] !== undefined);
  const filters = Object.fromEntries(tests);
  const range = overlap(ALL_TIME, { startMs: query.fromMs ?? -Infinity, endMs: query.toMs ?? Infinity });
  const window = interval ? compileWindow(interval, timezone) : UNENDING;

  await holdRollups(database);
  const [reader] = (await readerPositions(database, [ROLLUP_READER])) as [ReaderPosition];
  const position = query.position ?? (asOfMs === undefined ? reader.head : await positionAt(database, asOfMs));
  if (position > reader.head)
    throw invalid({ field: 'as_of', message: `is past the log's last position, ${reader.head}` });
  const indexed = reader.position;

  const table = new SpendTable(database, groupBy);
  const groups = new Groups();
  const addEvents = async (after: number, to: number, pieces: readonly Piece[]): Promise<void> => {
    for await (const { events } of scanSpendEvents(database, after, to, { filters, periods: pieces, indexed })) {
      for (const event of events) {
        for (const line of spendLines(event)) {
          const { timeMs } = line;
          if (!tests.every(([label, values]) => values.includes(labelOf(label, line, event)))) continue;
          for (const { startMs, endMs, sign, periodMs } of pieces) {
            if (timeMs < startMs || timeMs >= endMs) continue;
            const values = groupBy.map((label) => labelOf(label, line, event));
            groups.add(periodMs ?? window.periodAt(timeMs).startMs, values, sumOf(line, sign));
          }
        }
        if (groups.size >= MAX_GROUPS) await table.spill(groups.take());
      }
    }
  };

  const whole = (sign: 1 | -1): Piece[] => (range.startMs < range.endMs ? [{ ...range, sign }] : []);
  const rollupsHelp = range.startMs < range.endMs && indexed > 0 && position > indexed / 2;
  const { cells, pieces } = rollupsHelp
    ? await planQuery(database, range, window, [...groupBy, ...Object.keys(filters)])
    : { cells: [], pieces: [] };
  if (cells.length === 0) await addEvents(0, position, whole(1));
  else {
    // The books at the rollups' position, then the difference from there to the position asked for.
    await addEvents(0, indexed, pieces);
    await addEvents(Math.min(indexed, position), Math.max(indexed, position), whole(position < indexed ? -1 : 1));
  }

  const topOfPeriod = interval && groupBy.length > 0 ? top : undefined;
  const topOfAll = topOfPeriod === undefined ? top : undefined;
  const wanted = Math.max(0, Math.min(limit + 1, (topOfAll ?? Infinity) - offset));
  const found = table.read(groups.take(), {
    cells,
    filters,
    topOfPeriod,
    costliestFirst: topOfAll !== undefined,
    offset,
    limit: wanted === Infinity ? undefined : wanted,
    maxResources: bounds?.resources,
  });
  const page = new SpendPage(groupBy, interval && timezone);
  const { summed } = page;
  let more = false;
  for await (const row of found) {
    more = summed.length >= limit || page.characters >= (bounds?.characters ?? Infinity);
    if (more) break;
    page.add(row);
  }
  if (!interval && groupBy.length === 0 && summed.length === 0) page.add({});
  const { columns, rowOf } = page.layout();
  const rows = {
    *[Symbol.iterator]() {
      for (const each of summed) yield rowOf(each);
    },
  };
  const cut = summed.some(({ moreResources }) => moreResources) || undefined;
  return { rows, count: summed.length, columns, position, more, more_resources: cut };
}

/** For Earmark's own use, with no bound on time or size. Exact whatever the state of the rollups: they only save reading events. */
export async function querySpend(database: Database, query: SpendQuery): Promise<Spend & { rows: SpendRow[] }> {
  const spend = await database.snapshot((snapshot) => answer(snapshot, query));
  return { ...spend, rows: [...spend.rows] };
}

/** Answers callers' questions about what was spent. */
export class SpendService {
  readonly clock: () => number;

  constructor(
    private readonly reads: Reads,
    private readonly log: Log,
  ) {
    this.clock = log.clock;
  }

  query(asker: Asker, query: SpendQuery): Promise<Spend> {
    return this.reads.query(asker, HOW_TO_NARROW, (snapshot) => answer(snapshot, query, PAGE_BOUNDS));
  }

  /** Waits briefly for the log to reach a position, so that a caller can read its own write. */
  async waitFor(position: number): Promise<void> {
    const deadlineMs = performance.now() + POSITION_WAIT_MS;
    while ((await this.log.sync()).head < position) {
      if (performance.now() > deadlineMs)
        throw new Fault('ledger_unavailable', `min_position: the log has not reached ${position}`);
      await sleep(POSITION_POLL_MS);
    }
  }
}
