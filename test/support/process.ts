import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { freePort } from '#stack/address';
import { tether } from '#stack/processes';
import { atEndOfFile } from './cleanup.js';
import { CLI } from './cli.js';
import { ADMIN_KEY, api } from './node.js';
import { tempDir } from './servers.js';

/** A real `earmark serve` with these settings. It comes back at the same address when it is started again. */
export async function serveProcess(settings, args = [], { program = CLI, port = 0 } = {}) {
  port ||= await freePort();
  const command = [program, 'serve', '--port', String(port), '--data-dir', await tempDir(), ...args];
  const { PATH, NODE_COMPILE_CACHE } = process.env;
  const env = { PATH, NODE_COMPILE_CACHE, EARMARK_ADMIN_KEY: ADMIN_KEY, EARMARK_LOG_LEVEL: 'error', ...settings };
  let child;
  let exited;
  const node = {
    ...api(`http://127.0.0.1:${port}`),
    /** The end of what it has logged. */
    log: '',
    /** Times that it ended, once serving, without being told to. */
    crashes: 0,
    async start() {
      const started = (child = spawn(process.execPath, command, { env, stdio: ['ignore', 'pipe', 'pipe'] }));
      tether(started, 'SIGKILL');
      started.stderr.on('data', (chunk) => (node.log = (node.log + chunk).slice(-4000)));
      exited = once(started, 'close').then(([code]) => code);
      const serving = await Promise.race([once(started.stdout, 'data').then(() => true), exited.then(() => false)]);
      if (!serving) throw new Error(`The node did not start:\n${node.log}`);
      void exited.then(() => (node.crashes += child === started ? 1 : 0));
    },
    pause: () => child?.kill('SIGSTOP'),
    resume: () => child?.kill('SIGCONT'),
    /** Gives its exit code. */
    stop(signal = 'SIGTERM') {
      child?.kill(signal);
      child = undefined;
      return exited;
    },
  };
  atEndOfFile(() => node.stop('SIGKILL'));
  await node.start();
  return node;
}
