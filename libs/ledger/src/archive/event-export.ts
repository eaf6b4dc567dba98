import { createHash } from 'node:crypto';
import { z } from 'zod';
import { Fault } from '#contracts/problem';
import { lineOf } from './log-digest.js';
import type { Queryable } from '#postgres/database';
import { scanRows } from '#postgres/event-rows';
import { readLedgerState } from '#postgres/read-events';

export const FORMAT = 'earmark.events';
export const FORMAT_VERSION = 1;

const position = z.int().min(0);
export const exportHeader = z.object({
  format: z.literal(FORMAT),
  format_version: z.int(),
  ledger_id: z.string().regex(/^\w{1,64}$/),
  epoch: z.int().min(1),
  after: position,
  head: position,
  lost_position: position.nullable(),
  key_hashes: z.boolean(),
});
export type ExportHeader = z.infer<typeof exportHeader>;

/** The log as JSON Lines: a header, the events up to the present head, and a trailer that shows the file to be whole. */
export async function* exportEvents(database: Queryable, after: number, keyHashes: boolean): AsyncGenerator<Buffer> {
  const { id, epoch, head, lostPosition } = await readLedgerState(database);
  const header: ExportHeader = {
    format: FORMAT,
    format_version: FORMAT_VERSION,
    ledger_id: id,
    epoch,
    after: Math.min(after, head),
    head,
    lost_position: lostPosition,
    key_hashes: keyHashes,
  };
  yield Buffer.from(`${JSON.stringify(header)}\n`);
  const hash = createHash('sha256');
  let events = 0;
  for await (const rows of scanRows(database, after, head)) {
    const page = Buffer.from(rows.map((row) => lineOf(row, keyHashes)).join(''));
    hash.update(page);
    events += rows.length;
    yield page;
  }
  // A backup that could not be restored must not look whole.
  if (events !== head - header.after || (await readLedgerState(database)).id !== id)
    throw new Fault('conflict', 'The log has a gap, or was replaced during the export. Run "earmark verify".');
  yield Buffer.from(`${JSON.stringify({ end: FORMAT, events, sha256: hash.digest('hex') })}\n`);
}
