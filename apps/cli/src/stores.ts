import { type PostgresOptions, startPostgres } from '#stack/postgres';
import { startRedis } from '#stack/redis';

export interface Stores {
  readonly databaseUrl: string;
  readonly redisUrl: string;
}

/** Runs a job on the stores that are given. For each that is not, a private server runs in the folder meanwhile. */
export async function withStores<Result>(
  folder: string,
  { databaseUrl = '', redisUrl = '', ...options }: Partial<Stores> & PostgresOptions,
  job: (stores: Stores) => Promise<Result>,
): Promise<Result> {
  const postgres = databaseUrl ? undefined : startPostgres(folder, options);
  const redis = redisUrl ? undefined : startRedis(folder);
  try {
    const [ownPostgres, ownRedis] = await Promise.all([postgres, redis]);
    return await job({ databaseUrl: ownPostgres?.url ?? databaseUrl, redisUrl: ownRedis?.url ?? redisUrl });
  } finally {
    await Promise.allSettled([postgres, redis].map(async (server) => (await server)?.stop()));
  }
}
