import { execFile } from 'node:child_process';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';

const isPortable = (line) => !/^(?:\\|--|SET transaction_timeout)/.test(line);

/** A ledger's database as SQL that any client can send to any supported Postgres. */
export async function dump(url, findCommands) {
  const program = join(dirname(findCommands(['pg_dump'])[0]), 'pg_dump');
  const args = ['--inserts', '--no-owner', '--no-privileges', '--schema=earmark', url];
  const { stdout } = await promisify(execFile)(program, args);
  return stdout
    .split('\n')
    .filter(isPortable)
    .join('\n')
    .replaceAll(/\n{3,}/g, '\n\n');
}
