import { pipeline } from 'node:stream';
import { CsvError, type Options, parse } from 'csv-parse';
import { parse as parseAll } from 'csv-parse/sync';
import { Fault, invalid } from '#contracts/problem';
import { BrokenLines, LINE_BREAK } from './broken-lines.js';
import { Header, Row, TableFormat, SPREADSHEET_ERROR } from './row.js';
import { Totals } from './totals.js';
import { isTime } from './written-time.js';

export interface Layout<Item> {
  /** Completes "No header row was found: expected …". */
  readonly expected: string;
  /**
   * Called with each of the first rows. If that row is the header, returns the parser for the rows below it.
   * A row may be read twice, so the reader must have no side effects. It gives undefined for a row to leave out.
   */
  recognise(header: Header): ((row: Row) => Item | undefined) | undefined;
}

const SEPARATORS = [',', ';', '\t', '|'];
const HEAD_BYTES = 65_536;
const MAX_TITLE_ROWS = 50;
const MAX_ROW_BYTES = 1_000_000;
/** Rows are buffered until a later value resolves an ambiguous date or number. This bounds the buffer. */
const MAX_WAITING_CELLS = 2_000_000;

const CSV: Options = {
  bom: true,
  record_delimiter: ['\r\n', '\n', '\r'],
  relax_column_count: true,
  relax_quotes: true,
  ltrim: true,
  max_record_size: MAX_ROW_BYTES,
};

/** The first bytes of a stream, and the whole stream still to be read. */
export async function peek(
  input: AsyncIterable<Uint8Array>,
): Promise<{ head: Buffer; whole: AsyncIterable<Uint8Array> }> {
  const chunks = input[Symbol.asyncIterator]();
  const first: Uint8Array[] = [];
  for (let size = 0; size < HEAD_BYTES;) {
    const next = await chunks.next();
    if (next.done) break;
    size += next.value.length;
    first.push(next.value);
  }
  const head = Buffer.concat(first);
  async function* whole(): AsyncGenerator<Uint8Array> {
    try {
      yield head;
      yield* { [Symbol.asyncIterator]: () => chunks };
    } finally {
      await chunks.return?.();
    }
  }
  return { head: head.subarray(0, HEAD_BYTES), whole: whole() };
}

interface Found<Item> {
  readonly header: Header;
  readonly separator: string;
  readonly read: (row: Row) => Item | undefined;
}

/** The separator is the one under which some row is a header, so a title or a `sep=` line cannot mislead. */
function findHeader<Item>(head: Buffer, layout: Layout<Item>): Found<Item> {
  const start = head.toString('latin1', 0, 4);
  if (start === 'PK\x03\x04' || start === '\xd0\xcf\x11\xe0')
    throw new Fault('invalid_request', 'The file is a workbook or an archive: save the sheet as CSV.');
  for (const separator of SEPARATORS) {
    const rows = parseAll(head, { ...CSV, delimiter: separator, to: MAX_TITLE_ROWS, skip_records_with_error: true });
    let line = 0;
    for (const cells of rows) {
      line += linesOf(cells);
      const names = cells.map((cell) => cell.trim());
      const header = new Header(names, line);
      const read = layout.recognise(header);
      if (read) return { header, separator, read };
    }
  }
  const cause = head.length === 0 ? 'The file is empty' : 'No header row was found';
  throw new Fault('invalid_request', `${cause}: expected ${layout.expected}.`);
}

function linesOf(cells: readonly string[]): number {
  let lines = 1;
  for (const cell of cells) if (cell.includes('\n') || cell.includes('\r')) lines += cell.split(LINE_BREAK).length - 1;
  return lines;
}

/** Whether a row that failed to parse is a comment. A bad data row can look like one, with an id such as #1042. */
function isRemark(row: Row): boolean {
  const [first = '', ...rest] = row.cells.map((cell) => cell.trim()).filter(Boolean);
  if (row.isDated || SPREADSHEET_ERROR.test(first)) return false;
  if (!first.startsWith('#')) return rest.length === 0 && /^\p{L}+:? [^,;\t|]*$/u.test(first);
  const text = first.replace(/^#+/, '');
  if (/^\s*\d+$/.test(text)) return false;
  // A sentence, a row that is commented out, or words with no figure beside them.
  return /^\s/.test(text) || isTime(text) || !/\d/.test(rest.join(''));
}

/**
 * Streams a table as people save it: any usual separator, titles above the header, empty rows, totals, repeated headers.
 * Throws a Fault that names the line, the value and the fix for whatever cannot be read with certainty.
 */
export async function* readTable<Item>(input: AsyncIterable<Uint8Array>, layout: Layout<Item>): AsyncGenerator<Item> {
  const { head, whole } = await peek(input);
  const { header, separator, read } = findHeader(head, layout);
  const width = header.names.length;
  const format = new TableFormat(separator);
  const totals = new Totals(header, format);
  const broken = new BrokenLines(header, format);
  const attempt = (row: Row): Item | Fault | undefined => {
    try {
      if (row.cells.length > width && row.cells.slice(width).some((cell) => cell.trim())) {
        const message = `has ${row.cells.length} cells under ${width} columns: put quotes around a value that contains ${JSON.stringify(separator)}`;
        throw invalid({ line: row.line, field: 'row', message });
      }
      return read(row);
    } catch (error) {
      if (error instanceof Fault) return error;
      throw error;
    }
  };
  /** Called once for each row, in order, after its number and date formats are known. */
  const itemOf = (row: Row, result: Item | Fault | undefined): Item | undefined => {
    if (result instanceof Fault) {
      if (totals.isUnreadableTotal(row) || isRemark(row)) return undefined;
      throw result;
    }
    if (totals.isTotal(row)) return undefined;
    broken.add(row);
    return result;
  };

  let tail = '';
  const parser = parse({ ...CSV, delimiter: separator });
  async function* watched(): AsyncGenerator<Uint8Array> {
    // The parser's own limit leaves out separators, of which a row could have millions.
    let rowBytes = 0;
    for await (const chunk of whole) {
      tail = (tail + String.fromCharCode(...chunk.subarray(-2))).slice(-2);
      const before = parser.info.records;
      yield chunk;
      rowBytes = parser.info.records === before ? rowBytes + chunk.length : 0;
      if (rowBytes > MAX_ROW_BYTES) throw new CsvError('CSV_MAX_RECORD_SIZE', '', undefined, { records: before });
    }
  }
  // A failure of the input reaches the loop through the parser.
  const records = pipeline(watched(), parser, () => undefined);
  const waiting: Row[] = [];
  let linesRead = 0;
  let recordsRead = 0;
  let lastLine = 0;
  try {
    for await (const cells of records as AsyncIterable<string[]>) {
      const line = linesRead + 1;
      linesRead += linesOf(cells);
      recordsRead++;
      if (line <= header.line || !cells.some((cell) => cell.trim()) || header.isRepeatedBy(cells)) continue;
      const row = new Row(line, cells, header, format);
      const result = attempt(row);
      if (linesRead > line) broken.requireOneRow(row);
      lastLine = line;
      if (format.ambiguity) {
        if (waiting.push(row) * width > MAX_WAITING_CELLS) break;
        continue;
      }
      for (const waited of waiting.splice(0)) {
        const earlier = new Row(waited.line, waited.cells, header, format);
        const settled = itemOf(earlier, attempt(earlier));
        if (settled !== undefined) yield settled;
      }
      const item = itemOf(row, result);
      if (item !== undefined) yield item;
    }
  } catch (error) {
    if (!(error instanceof CsvError)) throw error;
    const message =
      error.code === 'CSV_MAX_RECORD_SIZE'
        ? `is longer than ${MAX_ROW_BYTES} bytes, or has a quote that is never closed`
        : 'has a quote that is never closed, in this line or a later one';
    // Rows that were parsed before the fault, and not yet taken, are dropped with the stream.
    throw invalid({ line: linesRead + Number(error.records) - recordsRead + 1, field: 'row', message });
  }
  if (format.ambiguity) throw invalid(format.ambiguity);
  // In UTF-16 a zero byte follows the line break.
  broken.end(lastLine, /[\r\n]/.test(tail));
  totals.end();
}
