import { randomBytes } from 'node:crypto';
import {
  accessSync,
  constants,
  copyFileSync,
  mkdirSync,
  readdirSync,
  readFileSync,
  renameSync,
  rmSync,
  statSync,
} from 'node:fs';
import { mkdir, open, rename, rm, stat } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import type { Command } from './wire.js';

const SEGMENT = /^\d{16}-[0-9a-f]{8}\.jsonl$/;
const SPARE_BYTES = 4 * 1024 * 1024;
const REJECTED_BYTES = 8 * 1024 * 1024;
const ABANDONED_MS = 600_000;
const SPARE_RETRY_MS = 1000;

async function writeSynced(path: string, data: string | Buffer, flags = 'w'): Promise<void> {
  const file = await open(path, flags, 0o600);
  try {
    await file.writeFile(data);
    await file.sync();
  } finally {
    await file.close();
  }
}

async function syncFolder(path: string): Promise<void> {
  const folder = await open(path, 'r');
  await folder.sync().finally(() => folder.close());
}

/**
 * The journal's files. A segment holds the commands of one write, a line each, and never changes.
 * Names are unique and commands take effect once, so processes can share a folder without a lock.
 */
export class JournalFolder {
  readonly path: string;
  private readonly writer = randomBytes(4).toString('hex');
  private sequence = 0;
  private ready = false;
  private preparing: Promise<void> | undefined;
  private noSpare: { error: unknown; untilMs: number } | undefined;
  private spareTurn: Promise<unknown> = Promise.resolve();

  constructor(path: string) {
    this.path = resolve(path);
  }

  /** The segments that earlier processes left, oldest first. */
  recover(report: (error: Error) => void): { name: string; commands: Command[] }[] {
    mkdirSync(this.path, { recursive: true, mode: 0o700 });
    const segments = [];
    for (const name of readdirSync(this.path).sort()) {
      const file = join(this.path, name);
      try {
        // A write that was cut short was never accepted. A recent one may be another process's, still under way.
        const isPartial = name.endsWith('.tmp') && SEGMENT.test(name.slice(0, -4));
        if (isPartial && statSync(file).mtimeMs < Date.now() - ABANDONED_MS) rmSync(file);
        if (!SEGMENT.test(name)) continue;
        this.sequence = Number(name.slice(0, 16));
        const lines = readFileSync(file, 'utf8').split('\n').filter(Boolean);
        const commands = lines.flatMap(parseCommand);
        if (commands.length < lines.length) {
          // The segment stays until Earmark has answered its sound lines.
          (commands.length > 0 ? copyFileSync : renameSync)(file, `${file}.damaged`);
          report(new Error(`${file}.damaged has lines that are not commands; the others are being sent`));
        }
        segments.push({ name, commands });
      } catch (error) {
        if ((error as NodeJS.ErrnoException).code !== 'ENOENT') throw error;
      }
    }
    return segments;
  }

  get writable(): boolean {
    try {
      accessSync(`${this.path}/.`, constants.W_OK);
    } catch {
      this.ready = false;
    }
    return this.ready;
  }

  /** Checks that the folder is writable by writing the spare file, which is deleted to make space when the disk fills. */
  prepare(): Promise<void> {
    return (this.preparing ??= this.withSpare(() => this.writeSpare()).finally(() => (this.preparing = undefined)));
  }

  private async writeSpare(): Promise<void> {
    // Each try fills what is left of a full disk for a moment.
    if (this.noSpare && performance.now() < this.noSpare.untilMs) throw this.noSpare.error;
    await mkdir(this.path, { recursive: true, mode: 0o700 });
    await syncFolder(join(this.path, '..'));
    const spare = join(this.path, 'spare');
    try {
      // Random, because a compressing file system would store zeros in no space.
      await writeSynced(spare, randomBytes(SPARE_BYTES));
      this.ready = true;
    } catch (error) {
      this.noSpare = { error, untilMs: performance.now() + SPARE_RETRY_MS };
      await rm(spare, { force: true }).catch(() => {});
      throw error;
    }
  }

  /** Serialises deleting and writing the spare file, so that neither uses the disk space that the other has freed. */
  private withSpare(task: () => Promise<void>): Promise<void> {
    const done = this.spareTurn.then(task);
    this.spareTurn = done.catch(() => {});
    return done;
  }

  /** Resolves to the segment's name once it would survive a power cut. */
  async write(lines: string): Promise<string> {
    const name = `${String(++this.sequence).padStart(16, '0')}-${this.writer}.jsonl`;
    const file = join(this.path, name);
    const commit = async (): Promise<void> => {
      await writeSynced(`${file}.tmp`, lines);
      await rename(`${file}.tmp`, file);
      await syncFolder(this.path);
    };
    await commit().catch(() =>
      this.withSpare(async () => {
        this.ready = false;
        await rm(join(this.path, 'spare'), { force: true });
        await commit().finally(() => rm(`${file}.tmp`, { force: true }));
      }),
    );
    return name;
  }

  remove(name: string): Promise<void> {
    return rm(join(this.path, name), { force: true });
  }

  /** Keeps a command that Earmark will never take, for a person to look at. One older file is kept beside it. */
  async setAside(record: object): Promise<void> {
    const file = join(this.path, 'rejected.jsonl');
    await writeSynced(file, `${JSON.stringify(record)}\n`, 'a');
    if ((await stat(file)).size > REJECTED_BYTES) await rename(file, `${file}.1`);
    await syncFolder(this.path);
  }
}

function parseCommand(line: string): Command[] {
  try {
    const command = JSON.parse(line) as Command;
    return typeof command.operation_id === 'string' ? [command] : [];
  } catch {
    return [];
  }
}
