import { once } from 'node:events';
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { Ledger } from '#ledger/ledger';
import { runningUrls } from '#stack/server';
import { databaseUrlOf, loggerOf } from './settings.js';
import { stopSignal } from './stop-signal.js';
import { type Stores, withStores } from './stores.js';

export interface OpenOptions {
  readonly dataDir: string;
  /** Begins a ledger if there is none. Otherwise a mistyped folder or database would pass for a clean one. */
  readonly create?: boolean | undefined;
}

/**
 * Runs a command that works on the stores directly: those that the environment names, or else the data folder's private
 * ones, which are started for the duration if they are not running.
 */
export async function withLedger<Result>(
  { dataDir, create = false }: OpenOptions,
  job: (ledger: Ledger) => Promise<Result>,
): Promise<Result> {
  const { env } = process;
  const logger = loggerOf(env, 'error');
  const folder = resolve(dataDir);
  if (!create && !env.EARMARK_DATABASE_URL && !existsSync(join(folder, 'postgres')))
    throw new Error(`There is no ledger in ${folder}. Name its folder with --data-dir, or set EARMARK_DATABASE_URL.`);
  const stopping = stopSignal();
  const interruption = once(stopping, 'abort').then(() => Promise.reject(stopping.reason as Error));
  interruption.catch(() => undefined);
  const running = runningUrls(folder);
  const databaseUrl = databaseUrlOf(env) || running.databaseUrl;
  const redisUrl = env.EARMARK_REDIS_URL || running.redisUrl;

  const run = async (stores: Stores): Promise<Result> => {
    const ledger = await Ledger.open({ ...stores, logger });
    try {
      if (!create && (await ledger.state()).head === 0)
        throw new Error('The database has no events. Check EARMARK_DATABASE_URL and --data-dir.');
      return await job(ledger);
    } finally {
      await ledger.close();
    }
  };
  try {
    return await withStores(folder, { databaseUrl, redisUrl }, (stores) => Promise.race([run(stores), interruption]));
  } finally {
    // The job is still going, and would keep the process alive after the error is shown.
    if (stopping.aborted) setImmediate(() => process.exit(2));
  }
}
