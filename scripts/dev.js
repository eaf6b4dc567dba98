// Runs `earmark serve` with this script's arguments, and rebuilds and restarts it whenever a source file changes.
// A build that fails leaves the running server alone.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';

process.chdir(join(import.meta.dirname, '..'));

const WATCHED_FOLDERS = ['apps', 'libs', 'lua', 'migrations'];
const SOURCE_FILE = /\.(tsx?|css|html|svg|lua|sql)$/;
// On Linux, Node 20's recursive fs.watch loses track of a file that an editor saves by renaming.
const POLL_MS = 300;

/** A text that changes whenever a source file is saved, added or deleted. */
function sourceState() {
  return WATCHED_FOLDERS.flatMap((folder) => readdirSync(folder, { recursive: true }).map((name) => join(folder, name)))
    .filter((path) => SOURCE_FILE.test(path))
    .map((path) => `${path} ${statSync(path, { throwIfNoEntry: false })?.mtimeMs}`)
    .join('\n');
}

function runNode(...args) {
  const child = spawn(process.execPath, args, { stdio: 'inherit' });
  const succeeded = once(child, 'exit').then(([code]) => code === 0);
  return {
    succeeded,
    async stop() {
      child.kill('SIGTERM');
      await succeeded;
    },
  };
}

let stopping = false;
for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => (stopping = true));

let server;
let builtState;
while (!stopping) {
  const state = sourceState();
  if (state !== builtState) {
    builtState = state;
    if (await runNode('scripts/build.js', '--if-stale').succeeded) {
      await server?.stop();
      if (!stopping) server = runNode('dist/apps/cli/src/main.js', 'serve', '--install', ...process.argv.slice(2));
    } else if (!stopping) {
      console.error('The build failed. Waiting for the next change.');
    }
  }
  await sleep(POLL_MS);
}
await server?.stop();
