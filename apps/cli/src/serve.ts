import { once } from 'node:events';
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { kafkaSettings } from '#kafka/settings';
import { type KeyService, newSecret } from '#ledger/control/keys';
import { webhookSettings } from '#ledger/projections/webhooks';
import { installMissing, privatePrograms, requirePrograms } from '#stack/programs';
import type { Node } from './node.js';
import { databaseUrlOf, loggerOf } from './settings.js';
import { stopSignal } from './stop-signal.js';
import { withStores } from './stores.js';

export interface ServeOptions {
  readonly port: number;
  readonly host: string;
  readonly dataDir: string;
  readonly role?: 'api' | 'worker' | undefined;
  /** Installs the programs that the private servers lack. */
  readonly install?: boolean | undefined;
}

const MIN_PUBLIC_KEY_LENGTH = 16;

function writePrivate(path: string, text: string): void {
  writeFileSync(`${path}.${process.pid}`, `${text}\n`, { mode: 0o600, flush: true });
  renameSync(`${path}.${process.pid}`, path);
}

function givenAdminKey(host: string): string | undefined {
  const key = process.env.EARMARK_ADMIN_KEY?.trim() || undefined;
  if (key && key.length < MIN_PUBLIC_KEY_LENGTH && !/^(?:127\.|::1$|localhost$)/.test(host)) {
    throw new Error(
      `EARMARK_ADMIN_KEY must have at least ${MIN_PUBLIC_KEY_LENGTH} characters to serve beyond loopback.`,
    );
  }
  return key;
}

/** The data folder's key. One is made if the ledger has no admin, or in place of one that EARMARK_ADMIN_KEY replaced. */
function keptAdminKey(keyFile: string, ledgerHasOne: boolean, keys: KeyService): string | undefined {
  const kept = existsSync(keyFile) ? readFileSync(keyFile, 'utf8').trim() : undefined;
  const standing = kept === undefined ? 'unusable' : keys.standingOf(kept);
  if (standing === 'unknown' || standing === 'live') return kept;
  if (standing === 'unusable' && ledgerHasOne) return undefined;
  const made = newSecret();
  writePrivate(keyFile, made);
  return made;
}

function greeting({ url }: Node, keyFile: string, keyIsGiven: boolean): string {
  const kept = !keyIsGiven && existsSync(keyFile);
  const key = kept ? `$(cat '${keyFile.replaceAll("'", "'\\''")}')` : '$EARMARK_ADMIN_KEY';
  return `Earmark is serving at ${url}
The admin key is ${kept ? `in ${keyFile}` : keyIsGiven ? 'EARMARK_ADMIN_KEY' : 'the one that this ledger already has'}

Try a first request:
  curl ${url}/v1/reservations -H "Authorization: Bearer ${key}" \\
    -d '{"tenant_id": "acme", "operation_id": "first", "estimate": {"cost": "0.25"}}'
`;
}

/** Runs until SIGINT or SIGTERM, then finishes accepted work and stops any private servers. */
export async function serve({ port, host, dataDir, role, install }: ServeOptions): Promise<void> {
  const { env } = process;
  const logger = loggerOf(env, 'info');
  const given = givenAdminKey(host);
  const [kafka, webhook] = [kafkaSettings(env), webhookSettings(env)];
  const urls = { databaseUrl: databaseUrlOf(env), redisUrl: env.EARMARK_REDIS_URL };
  const programs = privatePrograms(urls);
  if (install) installMissing(programs);
  requirePrograms(
    programs,
    'Or pass --install, or name your own servers in EARMARK_DATABASE_URL and EARMARK_REDIS_URL.',
  );
  const folder = resolve(dataDir);
  const [keyFile, addressFile] = [join(folder, 'admin.key'), join(folder, 'serve.json')];
  const stopped = once(stopSignal(), 'abort');
  mkdirSync(folder, { recursive: true, mode: 0o700 });

  // Each node has a data folder of its own, so the key in one must not replace another's.
  const admin = {
    adminKey: (ledgerHasOne: boolean, keys: KeyService) => given ?? keptAdminKey(keyFile, ledgerHasOne, keys),
    keepsAdminKeys: !given,
  };
  // The framework loads while the servers start.
  const loading = import('./node.js');
  await withStores(folder, urls, async (stores) => {
    const node = await (await loading).startNode({ ...stores, kafka, webhook, logger, host, port, role, ...admin });
    if (role !== 'worker') writePrivate(addressFile, JSON.stringify({ url: node.url }));
    process.stdout.write(
      role === 'worker'
        ? `Earmark's worker is running, with health at ${node.url}\n`
        : greeting(node, keyFile, !!given),
    );
    await stopped;
    logger.info('stopping');
    if (role !== 'worker') rmSync(addressFile, { force: true });
    await node.close();
  });
}
