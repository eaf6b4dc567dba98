import { createHash } from 'node:crypto';
import { z } from 'zod';
import { Fault } from '#contracts/problem';
import { type EventRow, isKnown } from '#contracts/upcast';
import { lineOf } from './log-digest.js';
import { type ExportHeader, exportHeader, FORMAT, FORMAT_VERSION } from './event-export.js';

/** Version 0.1.0 could write an event of tens of megabytes. */
const MAX_LINE_LENGTH = 128 << 20;
const PAGE_LENGTH = 2 << 20;

interface Trailer {
  readonly end?: unknown;
  readonly sha256?: unknown;
}

const stored = z.string().regex(/^(?:[^\p{Cc}\p{Cs}]|\x1f)*$/u);
const eventLine = z.object({
  position: z.int().min(0),
  type: z.string(),
  tenant_id: stored,
  operation_id: stored,
  time: z.iso.datetime(),
  version: z.int32().min(1),
  schema_version: z.int().min(1),
  data: z.custom<object>((data) => typeof data === 'object' && data !== null),
});

const refuse = (message: string): Fault => new Fault('invalid_request', message);

/** The value of each line that is not empty, with its number, a page at a time. */
async function* jsonLines(input: AsyncIterable<Uint8Array>): AsyncGenerator<[unknown, number][]> {
  const decoder = new TextDecoder();
  let number = 0;
  const parsed = (lines: string[]): [unknown, number][] =>
    lines.flatMap((line): [unknown, number][] => {
      number++;
      try {
        return line.trim() === '' ? [] : [[JSON.parse(line), number]];
      } catch {
        return [[undefined, number]];
      }
    });
  let text = '';
  for await (const chunk of input) {
    const piece = decoder.decode(chunk, { stream: true });
    text += piece;
    if (text.length > MAX_LINE_LENGTH) throw refuse(`Line ${number + 1} is too long to be part of an export.`);
    if (text.length < PAGE_LENGTH || !piece.includes('\n')) continue;
    const lines = text.split('\n');
    text = lines.pop() ?? '';
    yield parsed(lines);
  }
  yield parsed((text + decoder.decode()).split('\n'));
}

function parseRow(value: unknown, line: number, expected: number): EventRow {
  const { data: event } = eventLine.safeParse(value);
  if (!event) throw refuse(`Line ${line} is not an event: the export is cut or damaged.`);
  const { type, schema_version: schemaVersion } = event;
  if (event.position !== expected)
    throw refuse(`Line ${line} has position ${event.position}, not ${expected}: events are missing or out of order.`);
  if (!isKnown({ type, schemaVersion }))
    throw refuse(`Line ${line} is an event that this version of Earmark does not know. Upgrade Earmark.`);
  return {
    position: expected,
    type,
    tenantId: event.tenant_id,
    operationId: event.operation_id,
    version: event.version,
    schemaVersion,
    timeMs: Date.parse(event.time),
    // It was written by JSON.stringify, so this gives the stored text again.
    data: JSON.stringify(event.data),
  };
}

async function* rowsOf(
  header: ExportHeader,
  first: [unknown, number][],
  rest: AsyncIterator<[unknown, number][]>,
): AsyncGenerator<EventRow[]> {
  const hash = createHash('sha256');
  let reached = header.after;
  let trailer: Trailer | undefined;
  for (let page: typeof first | undefined = first; page; page = (await rest.next()).value as typeof page) {
    const rows = [];
    for (const [value, line] of page) {
      if (trailer) throw refuse(`Line ${line} comes after the end of the export.`);
      if ((value as Trailer | null | undefined)?.end === FORMAT) trailer = value as Trailer;
      else rows.push(parseRow(value, line, ++reached));
    }
    hash.update(rows.map((row) => lineOf(row, true)).join(''));
    yield rows;
  }
  if (!trailer || reached !== header.head)
    throw refuse(`The export is cut: it has no proper end, and reaches position ${reached} of ${header.head}.`);
  if (trailer.sha256 !== hash.digest('hex'))
    throw refuse('The export was changed after it was written: its events do not have the digest in its last line.');
}

/** Gives the events as they were stored. Only once `pages` has ended without an error is the export known to be whole. */
export async function readExport(
  input: AsyncIterable<Uint8Array>,
): Promise<{ header: ExportHeader; pages: AsyncGenerator<EventRow[]> }> {
  const lines = jsonLines(input);
  const [[value] = [], ...first] = ((await lines.next()).value ?? []) as [unknown, number][];
  if (Number((value as Partial<ExportHeader> | undefined)?.format_version) > FORMAT_VERSION)
    throw refuse('The export was written by a later version of Earmark. Upgrade Earmark.');
  const { data: header } = exportHeader.safeParse(value);
  if (!header) throw refuse('The file does not begin with the header that "earmark export events" writes.');
  return { header, pages: rowsOf(header, first, lines) };
}
