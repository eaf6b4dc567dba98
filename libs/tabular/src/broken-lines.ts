import { type Fault, invalid } from '#contracts/problem';
import type { Header, Row, TableFormat } from './row.js';
import { isTime } from './written-time.js';

export const LINE_BREAK = /\r\n|\n|\r/;

/** Detects rows that a stray quote has merged, and rows that were truncated, even when every cell parses. */
export class BrokenLines {
  private readonly width: number;
  private shortest = Infinity;
  /** Whether the file writes empty trailing cells. If it does, a short row is truncated. */
  private padded = false;
  /** The latest row, if it is shorter than every row before it. */
  private unusual: Row | undefined;

  constructor(
    header: Header,
    private readonly format: TableFormat,
  ) {
    this.width = header.names.findLastIndex(Boolean) + 1;
  }

  /** Throws if a multi-line row is really several rows, merged into one cell by an unclosed quote. */
  requireOneRow(row: Row): void {
    const { separator, timeColumn } = this.format;
    // The parser keeps the opening quote of a cell that goes on after its closing one.
    const byWidth = timeColumn === undefined || row.cells.some((cell) => cell.startsWith('"') && LINE_BREAK.test(cell));
    const isRow = (cells: string[]): boolean =>
      (byWidth && cells.length >= this.width) || (cells.length > 1 && isTime(cells[timeColumn ?? -1]));
    const rows = row.cells
      .join(separator)
      .split(LINE_BREAK)
      .filter((line) => isRow(line.split(separator)));
    if (rows.length <= (timeColumn === undefined || row.isDated ? 1 : 0)) return;
    const message = 'has a quote that takes in the rows below it: close the quote, or remove it';
    throw invalid({ line: row.line, field: 'row', message });
  }

  /** Call with each data row after it is parsed. Throws if the row is truncated. */
  add(row: Row): void {
    const { length } = row.cells;
    // Some exports give only the start and end time for a day with no spend.
    if (length < this.width && length > 1 && row.figures.length === 0 && row.cells.every((cell) => isTime(cell)))
      return;
    if (row.endsEarly && length < this.width && this.padded && this.shortest >= this.width) throw this.cut(row);
    this.padded ||= row.cells[this.width - 1] === '';
    this.unusual = length < Math.min(this.width, this.shortest) ? row : undefined;
    this.shortest = Math.min(this.shortest, length);
  }

  /** Throws if the file's last line is unusually short: it may be truncated, even in the middle of a number. */
  end(lastLine: number, endsInBreak: boolean): void {
    const row = this.unusual;
    if (row?.line === lastLine && (row.endsEarly || !endsInBreak)) throw this.cut(row);
  }

  private cut({ line, cells }: Row): Fault {
    const message = `has ${cells.length} of ${this.width} cells, and may be cut short: complete it, with a ${JSON.stringify(this.format.separator)} for each empty cell`;
    return invalid({ line, field: 'row', message });
  }
}
