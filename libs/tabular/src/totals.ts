import { Fault, invalid } from '#contracts/problem';
import { DAY_MS } from '#domain/limits/window';
import type { Header, Row, TableFormat } from './row.js';
import { type Sum, Sums } from './sums.js';
import { isTime } from './written-time.js';

const WORD =
  '(?:(?:grand|sub|day|daily|week|weekly|month|monthly)[ -]?)?(?:totals?|sum|(?:zwischen|gesamt)?summe|gesamt(?:ergebnis)?)|all models';
/** Captures what stands beside the word. */
const LABEL = new RegExp(String.raw`^(?:${WORD})(?::? +(?:for |of )?(.+?))?:?$|^(.+) (?:${WORD}):?$`, 'i');
const HINT = /total|sum|gesamt|all models/i;
const MAX_OPEN = 100;
const RECENT_ROWS = 500;
const IF_SPEND = 'remove the row if it is a total, or else';

interface Label {
  readonly column: number;
  /** Whether the label clearly means a total. "Total Energies" could be a name. */
  readonly plain: boolean;
}

/** Tells rows of totals from rows of data, by their labels and by the sums of the other rows. */
export class Totals {
  private readonly sums = new Sums();
  private readonly modelColumn: number;
  /** OpenAI leaves the line item of real spend blank. */
  private readonly isModelOptional: boolean;
  private previous: Row | undefined;
  private readonly recent: (readonly string[])[] = [];
  /** A file that begins with a total may have each one above its rows. */
  private leading = false;
  private open: { row: Row; column: number; start: Sum }[] = [];

  constructor(
    header: Header,
    private readonly format: TableFormat,
  ) {
    this.modelColumn = header.names.findIndex((name) =>
      /^(?:model(?:[ _]?(?:name|id|version))?|line_item)$/i.test(name),
    );
    this.isModelOptional = header.has('line_item');
  }

  /** Call with each parsed row, in order. Throws if it is ambiguous whether the row is a total. */
  isTotal(row: Row): boolean {
    const label = this.labelOf(row);
    if (label?.plain) {
      const start = this.mark();
      // With no figures to check, it is left to the layout.
      if (row.figures.length === 0) return false;
      if (!row.figures.some(Boolean) || this.sums.has(row, 1, true)) return true;
      this.open.push({ row, column: label.column, start });
      if (!this.leading || this.open.length > MAX_OPEN) this.end();
      return true;
    }
    const column = label?.column ?? this.emptiedColumn(row);
    // One row often costs the same as the one before it.
    const rows = column === this.modelColumn && row.timeMs === this.previous?.timeMs ? 1 : 2;
    if (column !== undefined && row.figures.some(Boolean) && this.sums.has(row, rows)) {
      const message = `gives the sum of rows above it: ${IF_SPEND} move it above them`;
      throw invalid({ line: row.line, field: 'row', message });
    }
    this.sums.add(row);
    this.previous = row;
    this.recent[(this.sums.all.rows - 1) % RECENT_ROWS] = row.cells;
    if (this.open.length > 0)
      this.open = this.open.filter((total) => !this.sums.all.minus(total.start).isGivenBy(total.row, true));
    return false;
  }

  /** Whether a row that failed to parse is a total, which often has no date. */
  isUnreadableTotal(row: Row): boolean {
    const label = this.labelOf(row);
    if (!label) return false;
    const isFirst = label.column === row.cells.findIndex((cell) => cell.trim());
    const isTotal = row.isDated
      ? label.plain && this.givesSum(row)
      : (label.plain && isFirst) || label.column === this.format.timeColumn || this.givesSum(row, label.plain ? 1 : 2);
    if (isTotal) this.mark();
    return isTotal;
  }

  /** Throws for a total that no rows add up to. */
  end(): void {
    const [first] = this.open;
    const rows = this.leading ? 'above or below' : 'above';
    if (first) throw first.row.fault(first.column, `is not the sum of the rows ${rows} it: ${IF_SPEND} rename it`);
  }

  private mark(): Sum {
    this.leading ||= !this.previous;
    return this.sums.mark();
  }

  private givesSum(row: Row, rows = 1): boolean {
    try {
      this.sums.all.figures.forEach((_, column) => row.amount(column));
    } catch (error) {
      if (error instanceof Fault) return false;
      throw error;
    }
    return this.sums.has(row, rows, true);
  }

  private labelOf({ cells, figures }: Row): Label | undefined {
    let label: Label | undefined;
    for (let column = 0; column < cells.length; column++) {
      const cell = cells[column] as string;
      const match = figures[column] === undefined && cell.length <= 200 && HINT.test(cell) && LABEL.exec(cell.trim());
      if (!match) continue;
      const [, after, before] = match;
      const beside = after ?? before;
      const lacksModel = before !== undefined && cells[this.modelColumn]?.trim() === '';
      if (beside === undefined || column === this.modelColumn || lacksModel || this.namesGroup(beside, column))
        return { column, plain: true };
      label ??= { column, plain: false };
    }
    return label;
  }

  /** Whether the rest of a label says what was added up: dollars, a day, or the rows of a name. */
  private namesGroup(text: string, column: number): boolean {
    const isIn = (cells: readonly string[]): boolean => cells[column] === text || cells[this.modelColumn] === text;
    return /^\(?(?:USD|\$)\)?$/i.test(text) || isTime(text) || this.recent.some(isIn);
  }

  /** Detects an unlabelled total: it repeats the previous row with the model, or every name, left blank. Returns that column. */
  private emptiedColumn({ cells, figures, timeMs = 0 }: Row): number | undefined {
    if (!this.previous || (timeMs % DAY_MS !== 0 && timeMs !== this.previous.timeMs)) return undefined;
    let emptied: number | undefined;
    let keepsName = false;
    for (let column = 0; column < this.previous.cells.length; column++) {
      const cell = cells[column] ?? '';
      const isFigure = (figures[column] ?? this.previous.figures[column]) !== undefined;
      if (isFigure || column === this.format.timeColumn) continue;
      if (cell === this.previous.cells[column]) keepsName ||= cell !== '';
      else if (cell !== '') return undefined;
      else if (emptied !== this.modelColumn) emptied = column;
    }
    return !keepsName || (emptied === this.modelColumn && !this.isModelOptional) ? emptied : undefined;
  }
}
