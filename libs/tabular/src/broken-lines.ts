import { type Fault, invalid } from '#contracts/problem';
import type { Header, Row, TableFormat } from './row.js';
import { isTime } from './written-time.js';

export const LINE_BREAK = /\r\n|\n|\r/;

/** Finds rows that have run together or been cut short, though each of their cells can be read. */
export class BrokenLines {
  private readonly width: number;
  private shortest = Infinity;
  /** Some writers leave out a row's last cells when they are empty. This one has shown that it does not. */
  private padded = false;
  /** The latest row, if no other has been as short. */
  private unusual: Row | undefined;

  constructor(
    header: Header,
    private readonly format: TableFormat,
  ) {
    this.width = header.names.findLastIndex(Boolean) + 1;
  }

  /** Takes a row of several lines. A stray quote makes one cell of all that lies before the next quote. */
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

  /** Takes each row of data, once it has been read. */
  add(row: Row): void {
    const { length } = row.cells;
    // A quiet day has only its start and end.
    if (length < this.width && length > 1 && row.figures.length === 0 && row.cells.every((cell) => isTime(cell)))
      return;
    if (row.endsEarly && length < this.width && this.padded && this.shortest >= this.width) throw this.cut(row);
    this.padded ||= row.cells[this.width - 1] === '';
    this.unusual = length < Math.min(this.width, this.shortest) ? row : undefined;
    this.shortest = Math.min(this.shortest, length);
  }

  /** A short last line may have been cut anywhere, even within the last number that it has. */
  end(lastLine: number, endsInBreak: boolean): void {
    const row = this.unusual;
    if (row?.line === lastLine && (row.endsEarly || !endsInBreak)) throw this.cut(row);
  }

  private cut({ line, cells }: Row): Fault {
    const message = `has ${cells.length} of ${this.width} cells, and may be cut short: complete it, with a ${JSON.stringify(this.format.separator)} for each empty cell`;
    return invalid({ line, field: 'row', message });
  }
}
