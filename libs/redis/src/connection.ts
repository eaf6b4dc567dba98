import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { isIP } from 'node:net';
import { join } from 'node:path';
import { Cluster, Redis, type RedisOptions } from 'ioredis';
import type { Logger } from 'pino';

const FOLDER = join(createRequire(import.meta.url).resolve('#package'), '..', 'lua');
const script = (name: string): { lua: string } => ({
  lua: ['lists', 'rate', name].map((part) => readFileSync(join(FOLDER, `${part}.lua`), 'utf8')).join('\n'),
});

type Script<Reply> = (keyCount: number, keysAndArguments: (string | number | Buffer)[]) => Promise<Reply>;
export type Client = (Redis | Cluster) & {
  admit: Script<number[]>;
  publish_totals: Script<number>;
  probe: Script<[identity: string, full: number]>;
};

const RECONNECT_MS = 100;

/** A connection that stays silent this long is dropped, so that a failover is followed. */
const SILENCE_MS = 3000;

const LIMITS = {
  connectTimeout: SILENCE_MS,
  socketTimeout: SILENCE_MS,
  maxRetriesPerRequest: 3,
} satisfies RedisOptions;

/** A `rediss:` URL names the files of a private CA and a client certificate as a Postgres URL does. */
function tlsOf(url: string): RedisOptions['tls'] {
  if (!/^rediss:/i.test(url)) return undefined;
  const { hostname, searchParams } = new URL(url);
  const [ca, cert, key] = ['sslrootcert', 'sslcert', 'sslkey'].map((name) => {
    const path = searchParams.get(name);
    return path === null ? undefined : readFileSync(path);
  });
  return { ca, cert, key, servername: isIP(hostname.replaceAll(/[[\]]/g, '')) ? undefined : hostname };
}

/** ioredis listens for a socket's first error only, and a failed TLS handshake can give two, which would end the process. */
function outliveErrors(client: Redis): void {
  const listen = (): unknown => setImmediate(() => client.stream?.on('error', () => undefined));
  listen();
  client.on('connecting', listen);
}

/** A server that does not allow INFO is taken to be a single one. */
function isCluster(probe: Redis): Promise<boolean> {
  return probe.info('cluster').then(
    (info) => info.includes('cluster_enabled:1'),
    () => false,
  );
}

/**
 * Connects to the server at the first URL, or to the whole cluster if any of them turns out to be in one. Calls `use` with
 * each client as it takes over. Nothing is queued while offline: a command that ran long after its request was answered
 * would do harm.
 */
export function connect(urls: string, logger: Logger, use: (client: Client | undefined) => void): { close(): void } {
  const scripts = { admit: script('admit'), publish_totals: script('publish'), probe: script('probe') };
  const given = urls.split(/,\s*(?=rediss?:\/\/)/i).map((url) => ({ url, tls: tlsOf(url) }));
  const seeds = given.map(
    ({ url, tls }) =>
      new Redis(url, {
        ...LIMITS,
        tls,
        scripts,
        enableOfflineQueue: false,
        retryStrategy: () => RECONNECT_MS,
        reconnectOnError: (error) => error.message.startsWith('READONLY'),
      }),
  );
  let clients: (Redis | Cluster)[] = seeds;
  const close = (): void => {
    for (const client of clients) client.disconnect();
    clients = [];
  };
  let reported = false;
  const watch = (client: Redis | Cluster): void => {
    if (client instanceof Cluster) client.on('+node', outliveErrors);
    else outliveErrors(client);
    client.on('ready', () => (reported = false));
    client.on('error', (error: Error) => {
      if (!reported) logger.warn({ cause: error.message }, 'Redis is unreachable');
      reported = true;
    });
  };
  const joinCluster = ({ options: { username, password, tls } }: Redis): void => {
    close();
    const cluster = new Cluster(
      seeds.map(({ options: { host, port } }) => ({ host, port })),
      {
        scripts,
        enableOfflineQueue: false,
        clusterRetryStrategy: () => RECONNECT_MS,
        slotsRefreshInterval: 1000,
        maxRedirections: 4,
        // Certificates name hosts, not the addresses that they have just now.
        dnsLookup: (host, done) => done(null, host),
        redisOptions: { ...LIMITS, username, password, tls },
      },
    );
    clients = [cluster];
    watch(cluster);
    cluster.on('ready', () => use(cluster as Client));
  };
  const adopt = async (seed: Redis): Promise<void> => {
    const clustered = await isCluster(seed);
    if (clients !== seeds) return;
    if (clustered) joinCluster(seed);
    else if (seed === seeds[0]) use(seed as Client);
    else logger.warn('Only the first Redis URL is used, since another is not that of a cluster');
  };
  let failed = 0;
  for (const seed of seeds) {
    watch(seed);
    seed.once('error', () => ++failed === seeds.length && use(undefined));
    seed.on('ready', () => void adopt(seed));
  }
  return { close };
}
