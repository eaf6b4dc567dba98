import type { CommonOptions } from './options.js';

/** Characters that a terminal would act on: controls, line separators and changes of text direction. */
const ACTIVE = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/gu;
const NUMBER = /^-?\d+(?:\.\d+)?%?$/;
const MAX_CELL_LENGTH = 80;

const escape = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`;

/** Text that shows as it is, on one line. */
export function plain(text: string): string {
  return text.replace(ACTIVE, escape);
}

/** JSON that is also safe to show in a terminal. */
export function toJson(value: unknown, indent = 2): string {
  return JSON.stringify(value, undefined, indent).replace(ACTIVE, (found) => (found === '\n' ? found : escape(found)));
}

/** A value that is cut short to fit a table. */
export function brief(value: unknown): string | undefined {
  const text = typeof value === 'object' ? JSON.stringify(value) : (value as string | number | undefined)?.toString();
  return text !== undefined && text.length > MAX_CELL_LENGTH ? `${text.slice(0, MAX_CELL_LENGTH - 3)}...` : text;
}

function cellOf(value: unknown): string {
  if (value === undefined || value === null) return '';
  if (typeof value === 'string') return plain(value);
  if (Array.isArray(value)) return value.map(cellOf).join(',');
  if (typeof value !== 'object') return String(value as number);
  return Object.entries(value)
    .map(([name, item]) => `${plain(name)}=${cellOf(item)}`)
    .join(' ');
}

/**
 * The lines of a table with a column for each field named. Numbers line up on the right, a map shows as `name=value`,
 * and a column that is empty in every row is left out.
 */
export function table<Row extends object>(rows: readonly Row[], fields: readonly (keyof Row & string)[]): string[] {
  const columns = fields.flatMap((field) => {
    const cells = rows.map((row) => cellOf(row[field]));
    if (rows.length > 0 && cells.every((cell) => cell === '')) return [];
    const heading = plain(field).toUpperCase();
    const width = cells.reduce((widest, cell) => Math.max(widest, cell.length), heading.length);
    const numeric = cells.every((cell) => cell === '' || NUMBER.test(cell));
    return [[heading, ...cells].map((cell) => (numeric ? cell.padStart(width) : cell.padEnd(width)))];
  });
  return Array.from({ length: rows.length + 1 }, (_, line) =>
    columns
      .map((column) => column[line])
      .join('  ')
      .trimEnd(),
  );
}

/** Whoever read standard output has left, as `head` does. The command ends quietly. */
export class OutputClosed extends Error {}

/** Writes to standard output as it is, at the reader's pace. For files and long listings. */
export function write(chunk: string | Uint8Array): Promise<void> {
  return new Promise((resolve, reject) => {
    process.stdout.write(chunk, (error?: NodeJS.ErrnoException | null) => {
      if (!error) resolve();
      else reject(error.code === 'EPIPE' || error.code === 'ERR_STREAM_DESTROYED' ? new OutputClosed() : error);
    });
  });
}

/** A command's result: `value` with `--json`, and otherwise the lines for people. Either is safe for a terminal. */
export function print(
  { json }: Pick<CommonOptions, 'json'>,
  value: unknown,
  lines: () => string | readonly string[],
): Promise<void> {
  return write(`${json ? toJson(value) : [lines()].flat().map(plain).join('\n')}\n`);
}

/** A remark on standard error, which stays out of the result. */
export function remark(line: string): void {
  process.stderr.write(`${plain(line)}\n`);
}

/** The command ran and found something, such as drift or a difference. Call it before printing. */
export function exitWithFinding(): void {
  process.exitCode = 1;
}
