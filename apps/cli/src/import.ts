import { createReadStream, createWriteStream } from 'node:fs';
import { mkdtemp, rm, stat } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { COMMAND_EVENTS, type Receipt } from '#contracts/cloud-event';
import { type ImportedEvent, UsageFile } from '#finance/import/import';
import type { CommonOptions } from './options.js';
import { print, remark } from './output.js';
import { type Progress, withProgress } from './progress.js';
import { sendUsage } from './send-usage.js';
import { Service } from './service.js';

export interface ImportOptions extends CommonOptions {
  readonly tenant?: string;
  readonly model?: string;
  readonly source?: string;
  readonly set?: Record<string, string>;
  readonly column?: Record<string, string>;
  readonly dryRun?: boolean;
}

/** More rows in flight make the node no busier, and its garbage collector slower. */
const BATCH_EVENTS = 500;
const BATCH_LENGTH = 2 << 20;
const IN_FLIGHT = 3;
const ERRORS_SHOWN = 20;

class Batch {
  readonly lines: number[] = [];
  readonly texts: string[] = [];
  length = 0;
  /** It has a charge or an ending, which must not overtake an earlier one. */
  ordered = false;
}

class ImportCounts {
  recorded = 0;
  repeats = 0;
  refused = 0;
  position = 0;
  readonly errors: { line: number; detail: string }[] = [];

  add({ outcome, position = 0, detail = '', reason_code: code }: Receipt, line: number): void {
    this[outcome === 'repeat' ? 'repeats' : outcome]++;
    this.position = Math.max(this.position, position);
    const hint = code === 'conflict' ? ' (if it is other usage with the same id, give --source)' : '';
    if (outcome === 'refused' && this.errors.length < ERRORS_SHOWN) this.errors.push({ line, detail: detail + hint });
  }
}

async function* batchesOf(events: AsyncIterable<ImportedEvent>): AsyncGenerator<Batch> {
  let batch = new Batch();
  for await (const { line, event } of events) {
    const text = JSON.stringify(event);
    batch.lines.push(line);
    batch.texts.push(text);
    batch.length += text.length;
    batch.ordered ||= COMMAND_EVENTS.has(event.type as never);
    if (batch.lines.length < BATCH_EVENTS && batch.length < BATCH_LENGTH) continue;
    yield batch;
    batch = new Batch();
  }
  if (batch.lines.length > 0) yield batch;
}

async function send(file: UsageFile, service: Service, counts: ImportCounts, progress: Progress): Promise<void> {
  const flying: { lines: number[]; receipts: Promise<Receipt[]> }[] = [];
  const landUntil = async (left: number): Promise<void> => {
    for (const { lines, receipts } of flying.splice(0, flying.length - left)) {
      for (const [index, receipt] of (await receipts).entries()) counts.add(receipt, lines[index] as number);
      progress(counts.recorded + counts.repeats + counts.refused);
    }
  };
  try {
    for await (const { lines, texts, ordered } of batchesOf(file.events())) {
      await landUntil(ordered ? 0 : IN_FLIGHT - 1);
      const receipts = sendUsage(service, texts);
      // Its failure is met when its turn comes.
      receipts.catch(() => undefined);
      flying.push({ lines, receipts });
    }
    await landUntil(0);
  } catch (error) {
    const done = counts.recorded + counts.repeats;
    if (done > 0) remark(`${done} rows are in. Run the same command again to go on: they will count once.`);
    throw error;
  }
}

async function importRegular(path: string, options: ImportOptions): Promise<void> {
  const { tenant, model, source, set, column: columns, dryRun } = options;
  const defaults = { ...set, ...(tenant && { tenant_id: tenant }), ...(model && { model }) };
  const file = new UsageFile(() => createReadStream(path), { columns, defaults, source });
  const service = dryRun ? undefined : new Service(options);
  const rows = await withProgress('Checking', (progress) => file.check(progress));
  const counts = new ImportCounts();
  if (service) await withProgress('Importing', (update) => send(file, service, counts, (done) => update(done, rows)));
  const { recorded, repeats, refused, position, errors } = counts;
  const ignored = [...file.ignored];
  if (refused > 0) process.exitCode = 2;
  await print(options, { rows, recorded, repeats, refused, position, errors, ignored_columns: ignored }, () => [
    dryRun
      ? `${rows} rows can be read.`
      : `${rows} rows: ${recorded} recorded, ${repeats} already there, ${refused} refused.`,
    ...(ignored.length > 0 ? [`Columns not imported: ${ignored.join(', ')}. --column reads one.`] : []),
    ...errors.map(({ line, detail }) => `line ${line}: ${detail}`),
  ]);
}

/** A pipe can be read only once, so it is first copied to a private file. */
export async function importFile(path: string, options: ImportOptions): Promise<void> {
  if (path !== '-' && (await stat(path)).isFile()) return importRegular(path, options);
  const folder = await mkdtemp(join(tmpdir(), 'earmark-import-'));
  try {
    await pipeline(path === '-' ? process.stdin : createReadStream(path), createWriteStream(join(folder, 'usage')));
    await importRegular(join(folder, 'usage'), options);
  } finally {
    await rm(folder, { recursive: true, force: true });
  }
}
