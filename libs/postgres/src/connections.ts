import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join } from 'node:path';
import pg from 'pg';

/** What each `sslmode` tries, in order: with TLS or without. */
const MODES = new Map([
  ['disable', [false]],
  ['allow', [false, true]],
  ['prefer', [true, false]],
  ['require', [true]],
  ['verify-ca', [true]],
  ['verify-full', [true]],
]);

/** The driver's own spellings, as values of `sslmode` or `ssl`. */
const SPELLINGS = new Map([
  ['true', 'verify-full'],
  ['1', 'verify-full'],
  ['false', 'disable'],
  ['0', 'disable'],
  ['no-verify', 'require'],
]);

const TLS_PARAMETER = /^(?:ssl(?:mode|rootcert|cert|key|crl|password)?|uselibpqcompat)=/;

/** The ways to connect, in the order to try them. TLS is set as `psql` sets it, which the driver does not do. */
export function waysToConnect(url: string, env: NodeJS.ProcessEnv = process.env): pg.PoolConfig[] {
  const [, address = '', search = ''] = /^([^?]*)\??(.*)$/s.exec(url) ?? [];
  const kept = search.split('&').filter((parameter) => parameter && !TLS_PARAMETER.test(parameter));
  const connectionString = kept.length > 0 ? `${address}?${kept.join('&')}` : address;
  const parameters = new URLSearchParams(search);
  const setting = (name: string): string | undefined => parameters.get(name) || env[`PG${name.toUpperCase()}`];
  const file = (name: string, usualName: string): Buffer | undefined => {
    const usual = join(env.HOME ?? homedir(), '.postgresql', usualName);
    const path = setting(name) || (existsSync(usual) && usual);
    return path && path !== 'system' ? readFileSync(path) : undefined;
  };

  const root = setting('sslrootcert');
  const unstated = root === 'system' ? 'verify-full' : parameters.has('sslrootcert') ? 'require' : 'prefer';
  const stated = parameters.get('sslmode') || parameters.get('ssl') || env.PGSSLMODE || unstated;
  const mode = SPELLINGS.get(stated) ?? stated;
  const tries = MODES.get(mode);
  if (!tries) throw new Error(`Postgres's sslmode is "${stated}". It can be ${[...MODES.keys()].join(', ')}.`);
  const isSocket = new pg.Client({ connectionString }).host.startsWith('/');
  if (isSocket || mode === 'disable') return [{ connectionString, ssl: false }];

  const ca = file('sslrootcert', 'root.crt');
  if (mode === 'verify-ca' && !ca) throw new Error("Postgres's sslmode is verify-ca, so sslrootcert must name the CA.");
  const checksHost = mode === 'verify-full' || root === 'system';
  const ssl = {
    ca,
    crl: file('sslcrl', 'root.crl'),
    cert: file('sslcert', 'postgresql.crt'),
    key: file('sslkey', 'postgresql.key'),
    passphrase: setting('sslpassword'),
    rejectUnauthorized: checksHost || ca !== undefined,
    ...(!checksHost && { checkServerIdentity: (): undefined => undefined }),
  };
  return tries.map((secure) => ({ connectionString, ssl: secure && ssl }));
}

/** Whether the server was reached and turned the connection down, as it may for having TLS or for lacking it. */
export function wasTurnedDown(error: unknown): boolean {
  if (error instanceof pg.DatabaseError) return error.code === '28000' || error.code === '08P01';
  return /SSL|certificate/.test((error as Error).message);
}
