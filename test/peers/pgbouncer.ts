import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { vi } from 'vitest';
import { freePort } from '#stack/address';
import { tether } from '#stack/processes';
import { installMissing, requireProgram } from '#stack/programs';
import { atEndOfFile } from '../support/cleanup.js';
import { query, tempDir } from '../support/servers.js';

const PGBOUNCER = {
  title: 'PgBouncer',
  commands: ['pgbouncer'],
  apt: 'pgbouncer',
  brew: 'pgbouncer',
  service: 'pgbouncer',
};

/**
 * PgBouncer in transaction mode in front of a server, with `poolSize` connections for each database. It hands them out in
 * turn, so a client seldom gets the same one twice. Gives a function that turns a URL of the server into its own.
 */
export async function pgBouncer(serverUrl, poolSize) {
  // Debian puts it where an ordinary user's PATH does not reach.
  process.env.PATH += `${delimiter}/usr/sbin`;
  installMissing([PGBOUNCER]);
  const [dir, port] = [await tempDir(), await freePort()];
  const server = new URL(serverUrl);
  writeFileSync(join(dir, 'users.txt'), `"${server.username}" "${server.password}"\n`);
  writeFileSync(
    join(dir, 'pgbouncer.ini'),
    `[databases]
* = host=127.0.0.1 port=${server.port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = ${join(dir, 'users.txt')}
pool_mode = transaction
default_pool_size = ${poolSize}
server_round_robin = 1
`,
  );
  // It refuses to run as root.
  const user = process.getuid() === 0 ? ['--user', 'nobody'] : [];
  if (user.length > 0) chmodSync(dir, 0o755);
  const child = spawn(requireProgram(PGBOUNCER), [...user, join(dir, 'pgbouncer.ini')], { stdio: 'ignore' });
  tether(child, 'SIGKILL');
  const exited = once(child, 'exit');
  atEndOfFile(() => (child.kill('SIGKILL'), exited));
  const pooled = (url) => Object.assign(new URL(url), { port }).href;
  await vi.waitFor(() => query(pooled(serverUrl), 'select'), { timeout: 30_000 });
  return pooled;
}
