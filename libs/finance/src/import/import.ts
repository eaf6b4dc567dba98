import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import { COMMAND_EVENTS, usageEvent, withData } from '#contracts/cloud-event';
import { isObject, markRounded, parseRounding } from '#contracts/json';
import { Fault, invalid, parse } from '#contracts/problem';
import { givesUsage } from '#domain/operation/charge';
import {
  pathOfDefault,
  fill,
  type ImportSettings,
  type FieldPath,
  UsageColumns,
  type UsageRow,
} from './import-columns.js';
import { type RowEvent, RowIds } from './import-ids.js';
import { Header, Row, TableFormat } from '#tabular/row';
import { peek, readTable } from '#tabular/table';

const SOURCE = 'earmark:import';
const EXPECTED = 'a time (time, timestamp or date) and an amount (cost, input_tokens, output_tokens or usage.NAME)';

/** A line that is empty, a comment or a Markdown fence. */
const REMARK = /^\s*(?:#|\/\/|```|$)/;
const JSON_LINES = /^\s*(?:(?:#|\/\/|```)[^\n]*\n\s*)*\{/;

export interface ImportedEvent {
  readonly line: number;
  readonly event: RowEvent;
}

/** Gives an error about one row its line. */
function atLine<Value>(line: number, job: () => Value): Value {
  try {
    return job();
  } catch (error) {
    if (!(error instanceof Fault) || !error.errors) throw error;
    throw invalid(...error.errors.map(({ field, message }) => ({ line, field: field || 'row', message })));
  }
}

function cellsOf(object: Record<string, unknown>): [string, string][] {
  const cell = (value: unknown): string => {
    // Parsing has rounded it. Written so, it is refused if its column is read.
    if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER) return value.toExponential();
    return typeof value === 'string' ? value : JSON.stringify(value);
  };
  return Object.entries(object).flatMap(([name, value]): [string, string][] =>
    isObject(value) && ['usage', 'dimensions', 'subject'].includes(name)
      ? Object.entries(value).map(([part, item]) => [`${name}.${part}`, cell(item)])
      : [[name, cell(value)]],
  );
}

function checkEvent(event: RowEvent): void {
  const schema = COMMAND_EVENTS.get(event.type as never)?.schema;
  if (schema) return void parse(schema, event);
  const { data } = parse(usageEvent, event.id === undefined ? { ...event, id: 'later' } : event);
  if (!givesUsage(data)) throw invalid({ field: '', message: 'has no cost, tokens or other usage' });
  const { cost, input_tokens: input, output_tokens: output } = data.usage ?? {};
  if (cost === undefined && (input || output) && !data.dimensions?.model)
    throw invalid({ field: 'model', message: 'is needed to price the tokens: add a column, or give --model' });
}

/** A CSV or JSON Lines file of usage. It is read twice, so that nothing is sent from a file with a bad row. */
export class UsageFile {
  /** The columns that are not imported. */
  readonly ignored = new Set<string>();
  private readonly ids = new RowIds();
  private readonly defaults: { path: FieldPath; value: string }[];

  constructor(
    private readonly open: () => AsyncIterable<Uint8Array>,
    private readonly settings: ImportSettings,
  ) {
    this.defaults = Object.entries(settings.defaults ?? {}).map(([name, value]) => ({
      path: pathOfDefault(name),
      value,
    }));
  }

  /** Throws for the first row that cannot be imported; otherwise gives the number of rows. */
  async check(onRow: (rows: number) => void): Promise<number> {
    let rows = 0;
    for await (const { line, event } of await this.read()) {
      atLine(line, () => checkEvent(event));
      if (event.id === undefined) this.ids.note(event.time as string);
      onRow(++rows);
    }
    return rows;
  }

  /** Call it once, after `check`. */
  async *events(): AsyncGenerator<ImportedEvent> {
    for await (const imported of await this.read()) {
      if (imported.event.id === undefined) imported.event.id = this.ids.idOf(imported.event);
      yield imported;
    }
  }

  private async read(): Promise<AsyncIterable<ImportedEvent>> {
    const { head, whole } = await peek(this.open());
    const start = head.toString();
    if (/^\s*\[\s*\{/.test(start))
      throw new Fault('invalid_request', "The file is one JSON array: write one object a line, as jq -c '.[]' does.");
    if (JSON_LINES.test(start)) return this.readLines(whole);
    return readTable(whole, {
      expected: EXPECTED,
      recognise: (header) => {
        const columns = this.columnsOf(header);
        return columns && ((row): ImportedEvent => this.eventOf(row.line, columns.read(row)));
      },
    });
  }

  private async *readLines(input: AsyncIterable<Uint8Array>): AsyncGenerator<ImportedEvent> {
    let line = 0;
    let layout: { key: string; header: Header; columns: UsageColumns | undefined } | undefined;
    const readLine = (text: string): ImportedEvent => {
      if (text.includes('\ufffd')) throw invalid({ field: '', message: 'is not UTF-8 text' });
      const object = parseRounding(text);
      if (!isObject(object)) throw invalid({ field: '', message: 'must be a JSON object' });
      if ('specversion' in object) return this.cloudEventOf(line, markRounded(text, object) as typeof object);
      const cells = cellsOf(object);
      const names = cells.map(([name]) => name);
      const key = JSON.stringify(names);
      if (layout?.key !== key) {
        const header = new Header(names, line);
        layout = { key, header, columns: this.columnsOf(header) };
      }
      if (!layout.columns) throw invalid({ field: '', message: `must have ${EXPECTED}` });
      const format = new TableFormat(',');
      const values = cells.map(([, value]) => value);
      const row = layout.columns.read(new Row(line, values, layout.header, format));
      if (format.ambiguity) throw invalid(format.ambiguity);
      return this.eventOf(line, row);
    };
    for await (const text of createInterface({ input: Readable.from(input), crlfDelay: Infinity })) {
      line++;
      if (!REMARK.test(text)) yield atLine(line, () => readLine(text.trim()));
    }
  }

  private columnsOf(header: Header): UsageColumns | undefined {
    const columns = new UsageColumns(header, this.settings);
    if (!columns.isUsage) return undefined;
    columns.requireCertainty();
    for (const name of columns.ignored) if (this.ignored.size < 100) this.ignored.add(name);
    return columns;
  }

  private eventOf(line: number, { id, source, timeMs, data }: UsageRow): ImportedEvent {
    for (const { path, value } of this.defaults) fill(data, path, value);
    source ??= this.settings.source ?? SOURCE;
    const event = { specversion: '1.0', type: 'earmark.usage', source, id, time: new Date(timeMs).toISOString(), data };
    return { line, event };
  }

  /** It goes as it is, so that one which was also sent another way counts once. Only its tenant may be filled in. */
  private cloudEventOf(line: number, object: Record<string, unknown>): ImportedEvent {
    const { data_base64: _, ...event } = withData(object) as Record<string, unknown>;
    event.id ??= '';
    event.data ??= {};
    if (isObject(event.data)) event.data.tenant_id ??= this.settings.defaults?.tenant_id;
    return { line, event };
  }
}
