import { randomUUID } from 'node:crypto';
import { readdir, rm, writeFile } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { identify, isRunning } from './processes.js';

const TRIES = 5;

/**
 * Locks a folder, and returns the function that unlocks it. Each process writes its lock file before it looks for
 * others, so two can never miss each other. A dead process's lock file is deleted.
 */
export async function lockFolder(folder: string): Promise<() => Promise<void>> {
  const { pid, started } = identify(process.pid);
  const own = `owner_${pid}_${started}_${randomUUID()}`;
  const unlock = (): Promise<void> => rm(join(folder, own), { force: true });
  for (let tries = 1; ; tries++) {
    await writeFile(join(folder, own), '');
    const rival = await livingRival(folder, own);
    if (rival === undefined) return unlock;
    await unlock();
    if (tries === TRIES) {
      throw new Error(
        `The data folder ${dirname(folder)} is in use by another Earmark (process ${rival}). ` +
          'Stop that one, or choose another folder with --data-dir.',
      );
    }
    // Two processes that start together both back off, for a random time.
    await sleep(Math.random() * 100);
  }
}

async function livingRival(folder: string, own: string): Promise<number | undefined> {
  for (const name of await readdir(folder)) {
    const [kind, pid, started = ''] = name.split('_');
    if (kind !== 'owner' || name === own) continue;
    if (isRunning({ pid: Number(pid), started })) return Number(pid);
    await rm(join(folder, name), { force: true });
  }
  return undefined;
}
