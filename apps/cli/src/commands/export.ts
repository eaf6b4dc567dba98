import { createWriteStream } from 'node:fs';
import { rename, rm, stat } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import { type Command, Option } from 'commander';
import { addCommand, type CommonOptions, wholeNumber } from '../options.js';
import { plain, print, remark, write } from '../output.js';
import { type Progress, withProgress } from '../progress.js';
import { type Request, Service } from '../service.js';

interface ExportOptions extends CommonOptions {
  readonly output?: string | undefined;
  readonly after?: number;
  readonly keyHashes?: boolean;
  readonly month?: string;
  readonly tenant?: string;
  readonly by?: string;
}

async function* download(kind: string, options: ExportOptions, progress?: Progress): AsyncGenerator<Buffer> {
  const response = await new Service(options).open('GET', `/v1/exports/${kind}`, { query: queryOf(kind, options) });
  let bytes = 0;
  try {
    for await (const chunk of response as AsyncIterable<Buffer>) {
      if (bytes === 0 && options.keyHashes && chunk.includes('"key_hashes":false}\n'))
        remark('Only an admin key exports key hashes: no key will work in a ledger restored from this export.');
      bytes += chunk.length;
      progress?.(bytes);
      yield chunk;
    }
  } catch (cause) {
    throw new Error(`The export was cut after ${bytes} bytes. If that happens again, run "earmark verify".`, { cause });
  }
}

/** A file appears only when it is whole, so a failed export never replaces the last good one. */
async function save(chunks: AsyncIterable<Buffer>, path: string): Promise<void> {
  const existing = await stat(path).catch(() => undefined);
  if (existing && !existing.isFile()) throw new Error(`${path} is not a file. Leave out --output to write to a pipe.`);
  const partial = `${path}.${process.pid}.partial`;
  try {
    await pipeline(chunks, createWriteStream(partial, { mode: 0o600, flush: true }));
    await rename(partial, path);
  } finally {
    await rm(partial, { force: true });
  }
}

function queryOf(kind: string, options: ExportOptions): Request['query'] {
  const { month, tenant, by = 'team_id', json, after, keyHashes, output } = options;
  if (kind === 'events') return { after, key_hashes: keyHashes ? undefined : false };
  return { month, tenant_id: tenant, by, format: json && !output ? 'json' : 'csv' };
}

async function run(kind: string, named: string | undefined, given: ExportOptions): Promise<void> {
  if (named !== undefined && given.output !== undefined) throw new Error('Name the file once.');
  const file = named ?? given.output;
  const options = { ...given, output: file };
  if (file) {
    await withProgress('Bytes exported', (progress) => save(download(kind, options, progress), file));
    const { size: bytes } = await stat(file);
    return print(options, { file, bytes }, () => `Wrote ${bytes} bytes to ${file}`);
  }
  const decoder = new TextDecoder();
  const shown = (chunk: Buffer): string => decoder.decode(chunk, { stream: true }).split('\n').map(plain).join('\n');
  for await (const chunk of download(kind, options)) await write(process.stdout.isTTY ? shown(chunk) : chunk);
}

const SHEETS = { focus: 'the statements as FOCUS 1.2 CSV', chargeback: 'the statements as CSV, split by attributes' };

export function addExport(program: Command): void {
  const exports = program.command('export').description('export the events, FOCUS 1.2 or a chargeback table');
  const output = new Option('-o, --output <file>', 'write to a file instead of standard output');

  addCommand(exports, 'events [file]', 'the log as JSON Lines, which `earmark restore` reads', true)
    .addOption(output)
    .option('--after <position>', 'only later events, for `earmark recover`', wholeNumber(0))
    .option('--no-key-hashes', 'leave out the hashes of keys, as for a finance key')
    .action((file: string | undefined, options: ExportOptions) => {
      // A misspelt kind of export must not pass for a file's name.
      if (file !== undefined && !/[./]/.test(file))
        throw new Error(`"${file}" is not events, focus or chargeback. For a file of that name, write ./${file}`);
      return run('events', file, options);
    });

  for (const [kind, description] of Object.entries(SHEETS)) {
    addCommand(exports, `${kind} [file]`, description)
      .addOption(output)
      .option('--month <month>', 'one UTC month, such as 2027-01 (default: all)')
      .option('--tenant <id>', 'only this tenant')
      .option('--by <attributes>', 'split each tenant by these, separated by commas (default: team_id)')
      .action((file: string | undefined, options: ExportOptions) => run(kind, file, options));
  }
}
