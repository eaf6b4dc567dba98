import { spawn, type ChildProcess, type SpawnOptions } from 'node:child_process';
import { closeSync, existsSync, openSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { chmod, mkdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import type { AddressOptions } from './address.js';
import { lockFolder } from './folder-lock.js';
import { identify, isRunning, signal, tether, type ProcessIdentity } from './processes.js';

export interface PrivateServer {
  readonly url: string;
  /** Changes when the server is restarted. */
  readonly pid: number;
  /** Shuts down cleanly, even if paused, and frees the folder. */
  stop(): Promise<void>;
  /** Ends the server as a crash would. It stays down until `restart`. */
  kill(): Promise<void>;
  /** Starts again at the same address, with the same data, after a clean shutdown if it is still running. */
  restart(): Promise<void>;
}

export interface ServerOptions extends AddressOptions {
  /** Whether a server that dies is started again. It is by default. */
  revive?: boolean;
}

/** How to run one kind of server. */
export interface Launch {
  url: string;
  command: string;
  args: string[];
  spawnOptions?: SpawnOptions;
  /** A folder that the server gets, open, as its descriptor 3. */
  sharedFolder?: string;
  /** Files that a crashed server leaves behind, and that would stop the next. */
  leftovers?: string[];
}

type ServerName = 'postgres' | 'redis';
type ServerRecord = ProcessIdentity & { url: string };

/** Both servers shut down at once, and cleanly, on this signal; on SIGTERM Postgres would wait for its clients. */
const STOP_SIGNAL = 'SIGINT';
const STOP_TIMEOUT_MS = 60_000;
/** Long enough for Postgres to recover its whole write-ahead log. */
const START_TIMEOUT_MS = 600_000;
const REVIVE_DELAY_MS = 500;
const POLL_MS = 10;
const READY = /ready to accept connections/i;
/** The backends of a killed Postgres take a moment to notice, and hold its memory until then. */
const STILL_ENDING = /shared memory block .* is still in use/;

/** The addresses of the private servers now running under a data folder. */
export function runningUrls(dir: string): { databaseUrl?: string; redisUrl?: string } {
  return { databaseUrl: running(resolve(dir, 'postgres'))?.url, redisUrl: running(resolve(dir, 'redis'))?.url };
}

/** Runs a server in an owner-only folder under `dir`. `prepare` is called once nothing else is using that folder. */
export async function startServer(
  dir: string,
  name: ServerName,
  options: ServerOptions,
  prepare: (folder: string) => Promise<Launch>,
): Promise<PrivateServer> {
  const folder = resolve(dir, name);
  await mkdir(folder, { recursive: true, mode: 0o700 });
  await chmod(folder, 0o700);
  const unlock = await lockFolder(folder);
  let launch: Launch;
  let server: ProcessIdentity | undefined;
  let wanted = true;
  let lastChange: Promise<unknown> = Promise.resolve();

  const serially = (change: () => Promise<void>): Promise<void> => {
    const done = lastChange.then(change);
    lastChange = done.catch(() => undefined);
    return done;
  };
  const start = async (): Promise<void> => {
    await end(server, STOP_SIGNAL);
    const child = await launchServer(name, folder, launch);
    server = identify(child.pid as number);
    if (options.revive !== false) child.once('exit', reviveSoon);
  };
  const reviveSoon = (): void => {
    const revive = async (): Promise<void> => (wanted && server && !isRunning(server) ? start() : undefined);
    if (wanted) setTimeout(() => void serially(revive).catch(reviveSoon), REVIVE_DELAY_MS).unref();
  };

  try {
    // A server whose owner was killed may still be running, or shutting down.
    await end(running(folder), STOP_SIGNAL);
    launch = await prepare(folder);
    await start();
  } catch (error) {
    await unlock();
    throw error;
  }

  let stopped: Promise<void> | undefined;
  return {
    url: launch.url,
    get pid(): number {
      return server?.pid as number;
    },
    stop: () => {
      wanted = false;
      return (stopped ??= serially(() => end(server, STOP_SIGNAL).finally(unlock)));
    },
    kill: () => {
      wanted = false;
      return serially(() => end(server, 'SIGKILL'));
    },
    restart: async () => {
      if (stopped) throw new Error(`The private ${name} was stopped, and has given up its folder.`);
      wanted = true;
      await serially(start);
    },
  };
}

async function launchServer(name: ServerName, folder: string, launch: Launch): Promise<ChildProcess> {
  const logPath = join(folder, 'server.log');
  const startedAt = Date.now();
  if (existsSync(logPath)) renameSync(logPath, join(folder, 'previous.log'));
  let child = spawnServer(folder, logPath, launch);
  for (;;) {
    await sleep(POLL_MS);
    const ended = child.exitCode !== null || child.signalCode !== null;
    const log = readFileSync(logPath, 'utf8');
    if (!ended && READY.test(log)) return child;
    if (ended && STILL_ENDING.test(log) && Date.now() - startedAt < STOP_TIMEOUT_MS) {
      await sleep(100);
      child = spawnServer(folder, logPath, launch);
    } else if (ended || Date.now() - startedAt > START_TIMEOUT_MS) {
      child.kill('SIGKILL');
      throw new Error(`The private ${name} did not start. From ${logPath}:\n${log.slice(-2000).trim()}`);
    }
  }
}

function spawnServer(folder: string, logPath: string, launch: Launch): ChildProcess {
  for (const path of launch.leftovers ?? []) rmSync(path, { force: true });
  const log = openSync(logPath, 'w', 0o600);
  const shared = launch.sharedFolder ? [openSync(launch.sharedFolder, 'r')] : [];
  const child = spawn(launch.command, launch.args, {
    cwd: folder,
    env: serverEnvironment(),
    // Out of the terminal's reach: on Ctrl-C the stores must outlive the work that is being finished.
    detached: true,
    stdio: ['ignore', log, log, ...shared],
    ...launch.spawnOptions,
  });
  child.once('error', (error) => writeFileSync(logPath, error.message));
  for (const descriptor of [log, ...shared]) closeSync(descriptor);
  if (child.pid !== undefined) {
    const record: ServerRecord = { ...identify(child.pid), url: launch.url };
    writeFileSync(join(folder, 'server.json'), JSON.stringify(record), { mode: 0o600 });
  }
  tether(child, STOP_SIGNAL);
  return child;
}

/** Earmark's secrets and the user's PG* settings are no business of the servers. */
export function serverEnvironment(): NodeJS.ProcessEnv {
  // Without the padding, glibc gives each statement's memory back to the kernel, and the next one asks for it again.
  return {
    PATH: process.env.PATH,
    LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH,
    LC_ALL: 'C',
    MALLOC_TOP_PAD_: '4194304',
  };
}

function running(folder: string): ServerRecord | undefined {
  try {
    const record = JSON.parse(readFileSync(join(folder, 'server.json'), 'utf8')) as ServerRecord;
    return isRunning(record) ? record : undefined;
  } catch (error) {
    // A power cut can leave the record empty, and leaves no server.
    if (error instanceof SyntaxError || (error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}

async function end(server: ProcessIdentity | undefined, name: NodeJS.Signals): Promise<void> {
  if (!server || !isRunning(server)) return;
  const deadline = Date.now() + STOP_TIMEOUT_MS;
  signal(server.pid, name);
  signal(server.pid, 'SIGCONT');
  while (isRunning(server)) {
    if (Date.now() > deadline) signal(server.pid, 'SIGKILL');
    await sleep(POLL_MS);
  }
}
