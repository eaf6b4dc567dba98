import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { JournalFolder } from '#client/journal-folder';
import { tempDir } from '../support/servers.js';

// The real file system, with its syncs and renames noted, and room for a write only when `disk.hasRoom` says so.
const disk = vi.hoisted(() => ({ steps: [], hasRoom: async (_path) => true }));
vi.mock('node:fs/promises', async (original) => {
  const fs = await original();
  const open = async (path, flags, mode) => {
    if (flags === 'w' && !(await disk.hasRoom(path))) throw new Error('ENOSPC: no space left on device');
    const file = await fs.open(path, flags, mode);
    const sync = file.sync.bind(file);
    return Object.assign(file, { sync: () => sync().then(() => disk.steps.push(`sync ${basename(path)}`)) });
  };
  return { ...fs, open, rename: (from, to) => fs.rename(from, to).then(() => disk.steps.push('rename')) };
});

test('a write syncs its file, renames it, then syncs the folder', async () => {
  const path = await tempDir();
  const name = await new JournalFolder(path).write('line\n');
  expect(disk.steps).toEqual([`sync ${name}.tmp`, 'rename', `sync ${basename(path)}`]);
});

test('on a full disk a write takes the spare room, and the folder is not writable until that is back', async () => {
  const path = await tempDir();
  const spare = join(path, 'spare');
  const folder = new JournalFolder(path);
  await folder.prepare();
  disk.hasRoom = async (file) => file !== spare && !existsSync(spare);
  expect(readFileSync(join(path, await folder.write('ending\n')), 'utf8')).toBe('ending\n');
  expect(folder.writable).toBe(false);
  vi.useFakeTimers({ toFake: ['performance'] });
  onTestFinished(() => vi.useRealTimers());
  await expect(folder.prepare()).rejects.toThrow('ENOSPC');

  disk.hasRoom = vi.fn(async () => true);
  await expect(folder.prepare()).rejects.toThrow('ENOSPC');
  expect(disk.hasRoom).not.toHaveBeenCalled();
  vi.advanceTimersByTime(1000);
  await folder.prepare();
  expect(folder.writable).toBe(true);
});

test("a damaged segment's sound lines outlast the process that found it", async () => {
  const path = await tempDir();
  writeFileSync(join(path, '0000000000000001-00000000.jsonl'), '{"operation_id":"a"}\n{"comm');
  writeFileSync(join(path, '0000000000000002-00000000.jsonl'), '{"comm');
  new JournalFolder(path).recover(() => {});
  expect(new JournalFolder(path).recover(() => {})).toMatchObject([{ commands: [{ operation_id: 'a' }] }]);
});

test('a write that finds the disk filled by a new spare file waits to take its room', async () => {
  const folder = new JournalFolder(await tempDir());
  const [filled, refused] = [Promise.withResolvers<any>(), Promise.withResolvers<any>()];
  let prepared = false;
  disk.hasRoom = async (file) => {
    if (basename(file) !== 'spare') return prepared || refused.resolve();
    filled.resolve();
    await refused.promise;
    // Time for a write that does not wait to try again. One that waits passes however long this takes.
    await new Promise((resolve) => setTimeout(resolve, 50));
    prepared = true;
    return false;
  };
  const writing = filled.promise.then(() => folder.write('ending\n'));
  await expect(folder.prepare()).rejects.toThrow('ENOSPC');
  expect(await writing).toMatch(/\.jsonl$/);
});
