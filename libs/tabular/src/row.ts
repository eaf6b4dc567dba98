import { DOLLAR } from '#contracts/money';
import { type Fault, type FieldError, invalid } from '#contracts/problem';
import { Convention, CellError, type FormatChoice } from './convention.js';
import { type Amount, foreignCurrency, type Mark, otherCurrency, readAmount, readCount } from './written-number.js';
import { isTime, type Order, readTime, type YearPosition } from './written-time.js';

/** A column's index, or its name. Names are compared without case, spaces or punctuation. */
export type Column = string | number;

export const columnKey = (name: string): string => name.toLowerCase().replace(/[^\p{L}\p{N}]/gu, '');

/** What a spreadsheet saves in place of a formula that failed, or of a value too wide to show. */
export const SPREADSHEET_ERROR = /^#(?:[¡¿]?[A-Z][A-Z/\d]*[!?]|N\/[AD]|NV|##+)$/;

export class Header {
  private readonly keys: readonly string[];
  private readonly currencies: readonly (string | undefined)[];
  private readonly found = new Map<string, number>();

  /** `names` are as they were written. */
  constructor(
    readonly names: readonly string[],
    readonly line: number,
  ) {
    this.keys = names.map(columnKey);
    this.currencies = names.map(foreignCurrency);
  }

  /** Returns the first of the names that the header has. */
  find(...names: string[]): string | undefined {
    return names.find((name) => this.keys.includes(columnKey(name)));
  }

  has(...names: string[]): boolean {
    return names.every((name) => this.find(name) !== undefined);
  }

  indexOf(column: Column): number {
    if (typeof column === 'number') return column;
    let index = this.found.get(column);
    if (index === undefined) {
      index = this.keys.indexOf(columnKey(column));
      if (index !== this.keys.lastIndexOf(columnKey(column)))
        throw invalid({ line: this.line, field: column, message: 'is the name of two columns: remove or rename one' });
      this.found.set(column, index);
    }
    return index;
  }

  /** A heading such as `Cost (€)` has the same key as `Cost`. */
  requireDollars(column: Column): void {
    const index = this.indexOf(column);
    const currency = this.currencies[index];
    if (currency) throw invalid({ line: this.line, field: this.nameAt(index) ?? '', message: otherCurrency(currency) });
  }

  /** Safe to put in a message. */
  nameAt(index: number): string | undefined {
    return this.names[index]?.replace(/\p{Cc}/gu, ' ').slice(0, 80);
  }

  isRepeatedBy(cells: readonly string[]): boolean {
    return (
      cells[0]?.trim() === this.names[0] && this.names.every((name, index) => (cells[index]?.trim() ?? '') === name)
    );
  }
}

/** A file's separator, and its number and date formats as far as they have been inferred. */
export class TableFormat {
  readonly mark = new Convention<Mark>();
  readonly order = new Convention<Order>();
  readonly year = new Convention<YearPosition>();
  /** The first column that was read as a time. */
  timeColumn: number | undefined;

  constructor(readonly separator: string) {}

  get ambiguity(): FieldError | undefined {
    return this.mark.ambiguity ?? this.year.ambiguity ?? this.order.ambiguity;
  }
}

/** How exports and spreadsheets write that a cell has no value. */
const NONE = new Set(['', 'NULL', 'null', '--']);

const UNITS = Number(DOLLAR);

/** One line of a table. Each reader gives undefined for an empty cell or an absent column. */
export class Row {
  /** The numbers parsed so far, by column index. They are floats, used only to detect rows of totals. */
  readonly figures: (number | undefined)[] = [];
  /** The first time that has been read. */
  timeMs: number | undefined;
  /** Whether a reader asked for a column past the row's last cell. */
  endsEarly = false;

  constructor(
    readonly line: number,
    readonly cells: readonly string[],
    private readonly header: Header,
    private readonly format: TableFormat,
  ) {}

  get isDated(): boolean {
    const { timeColumn } = this.format;
    return timeColumn === undefined ? this.cells.some((cell) => isTime(cell)) : isTime(this.cells[timeColumn]);
  }

  text(column: Column): string | undefined {
    const index = this.header.indexOf(column);
    this.endsEarly ||= index >= this.cells.length;
    const text = this.cells[index]?.trim() ?? '';
    if (text.includes('\ufffd')) throw this.fault(column, 'is not UTF-8 text: save the file as "CSV UTF-8"');
    if (text[0] === '#' && SPREADSHEET_ERROR.test(text))
      throw this.fault(column, "is a spreadsheet's error, not a value: mend the cell");
    return NONE.has(text) ? undefined : text;
  }

  /** Throws if this column names a currency other than USD. */
  requireDollars(column: Column): void {
    const currency = this.text(column) ?? 'USD';
    if (!/^(?:USD|US\$|\$)$/i.test(currency))
      throw this.fault(column, otherCurrency(foreignCurrency(currency.toUpperCase()) ?? 'another currency'));
  }

  amount(column: Column): Amount | undefined {
    this.header.requireDollars(column);
    const amount = this.read(column, (text) => readAmount(text, this.marks(column)));
    if (amount) this.figures[this.header.indexOf(column)] = Number(amount.value) / UNITS;
    return amount;
  }

  count(column: Column): number | undefined {
    const count = this.read(column, (text) => readCount(text, this.marks(column)));
    if (count !== undefined) this.figures[this.header.indexOf(column)] = count;
    return count;
  }

  /** In milliseconds since 1970. */
  time(column: Column): number | undefined {
    const ways = <Way extends string>(
      convention: Convention<Way>,
      provisional: Way,
      rival: string,
    ): FormatChoice<Way> => ({
      show: (way) => convention.show(way),
      choose: (usual) =>
        convention.choose(
          provisional,
          () => this.error(column, `could have the day or the ${rival} first: write dates as 2027-01-31`),
          usual,
        ),
    });
    const orders = {
      day: ways(this.format.order, 'day first', 'month'),
      year: ways(this.format.year, 'year last', 'year'),
    };
    this.format.timeColumn ??= this.header.indexOf(column);
    const timeMs = this.read(column, (text) => readTime(text, orders));
    this.timeMs ??= timeMs;
    return timeMs;
  }

  /** For `row.time('date') ?? row.missing('date')`. */
  missing(column: Column): never {
    throw this.fault(column, 'is empty');
  }

  /** An error that names the line, the column and the value. */
  fault(column: Column, message: string): Fault {
    return invalid(this.error(column, message));
  }

  private error(column: Column, message: string): FieldError {
    const index = this.header.indexOf(column);
    const value = this.cells[index]?.trim().slice(0, 80);
    const field = this.header.nameAt(index) ?? String(column);
    return { line: this.line, field, message: value ? `${JSON.stringify(value)} ${message}` : message };
  }

  private marks(column: Column): FormatChoice<Mark> {
    const { mark, separator } = this.format;
    const ambiguity = (): FieldError =>
      this.error(column, 'could have a decimal or a thousands separator: write numbers as 1234 or 1.2340');
    return {
      show: (way) => mark.show(way),
      // Programs that separate cells with commas write a decimal point.
      choose: (written = '.') =>
        mark.choose(written, ambiguity, separator === ',' && written === '.' ? '.' : undefined),
    };
  }

  private read<Value>(column: Column, reader: (text: string) => Value): Value | undefined {
    const text = this.text(column);
    if (text === undefined || /^n\/a$/i.test(text)) return undefined;
    try {
      return reader(text);
    } catch (error) {
      throw error instanceof CellError ? this.fault(column, error.message) : error;
    }
  }
}
