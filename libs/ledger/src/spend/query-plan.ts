import { FACETS, TIMELINES } from '#domain/spend/rollup';
import type { Period, Window } from '#domain/limits/window';
import type { Queryable } from '#postgres/database';
import { type Cell, readSpans } from '#postgres/spend-table';

/** The lines of a stretch of time. They are added to the periods of the answer that they fall in, unless it says otherwise. */
export interface Piece extends Period {
  /** -1 takes them out again. */
  readonly sign: 1 | -1;
  /** The start of the one period that they all go into. */
  readonly periodMs?: number | undefined;
}

export const overlap = (a: Period, b: Period): Period => ({
  startMs: Math.max(a.startMs, b.startMs),
  endMs: Math.min(a.endMs, b.endMs),
});

const lengthMs = ({ startMs, endMs }: Period): number => endMs - startMs;

/** What is left of a piece on both sides of a part of it. */
const around = (piece: Piece, part: Period): Piece[] =>
  [
    { ...piece, endMs: part.startMs },
    { ...piece, startMs: part.endMs },
  ].filter((side) => lengthMs(side) > 0);

/**
 * Covers a range with the coarsest rollups. One that lies mostly within the range and within one period of the answer is
 * taken whole, and the rest of it is taken out again. What no rollup covers is left as pieces, for the events to answer.
 */
export async function planQuery(
  database: Queryable,
  range: Period,
  window: Window,
  labels: readonly string[],
): Promise<{ cells: Cell[]; pieces: Piece[] }> {
  const cells: Cell[] = [];
  let pieces: Piece[] = [{ ...range, sign: 1 }];
  const facets = FACETS.filter((facet) => labels.every((label) => facet.labels.includes(label)));
  for (const timeline of TIMELINES) {
    const { grain } = timeline;
    const facet = facets.find((each) => each.grain === grain);
    if (!facet || pieces.length === 0) continue;
    const coarse = pieces;
    const starts = coarse.map(({ startMs, endMs }) => ({ startMs: grain.periodAt(startMs).startMs, endMs }));
    pieces = [];
    for (const { index, startMs, firstMs, lastMs } of await readSpans(database, timeline, starts)) {
      const piece = coarse[index] as Piece;
      const span = { startMs: firstMs, endMs: lastMs + 1 };
      const wanted = { ...piece, ...overlap(piece, span) };
      if (lengthMs(wanted) <= 0) continue;
      const period = piece.periodMs === undefined ? window.periodAt(Math.floor((firstMs + lastMs) / 2)) : wanted;
      const most = overlap(wanted, period);
      if (2 * lengthMs(most) <= lengthMs(span)) {
        pieces.push(wanted);
        continue;
      }
      const { sign, periodMs = period.startMs } = piece;
      cells.push({ facet: facet.id, startMs, periodMs, sign });
      pieces.push(...around(wanted, most), ...around({ ...span, sign: sign > 0 ? -1 : 1, periodMs }, most));
    }
  }
  return { cells, pieces };
}
