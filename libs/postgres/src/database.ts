import pg from 'pg';
import type { Logger } from 'pino';
import { Fault } from '#contracts/problem';
import { Semaphore } from './semaphore.js';

export interface QueryOptions {
  /** Prepares the statement once for each connection. */
  readonly name?: string;
  /** A store that hangs is treated like one that is down. 0 waits for as long as it takes. */
  readonly timeoutMs?: number;
  /** Gives each row as a list, which spares the driver making a new class of object for each answer. */
  readonly rowMode?: 'array';
}

export interface Queryable {
  query<Row extends object>(text: string, values?: unknown[], options?: QueryOptions): Promise<Row[]>;
}

/** How long the write path waits for a connection or an answer. */
export const QUICK_TIMEOUT_MS = 2000;
const DEFAULT_TIMEOUT_MS = 30_000;

/** SQLSTATE classes that say the server cannot serve now, not that the statement is wrong. */
const OUTAGE = /^(?:08|28|3D|53|57|58|25006)/;

export const LOCK_NOT_AVAILABLE = '55P03';

function classify(error: unknown): unknown {
  const answered = error instanceof Fault || (error instanceof pg.DatabaseError && !OUTAGE.test(error.code ?? ''));
  return answered ? error : unavailable(error);
}

export function unavailable(error: unknown): Fault {
  const fault = new Fault(
    'ledger_unavailable',
    'Postgres is not answering. Nothing is acknowledged: send the request again.',
  );
  fault.cause = error;
  return fault;
}

async function run<Row extends object>(
  on: pg.Pool | pg.PoolClient,
  text: string,
  values: unknown[] | undefined,
  options: QueryOptions,
): Promise<Row[]> {
  const config = { text, values, name: options.name, rowMode: options.rowMode, query_timeout: options.timeoutMs };
  try {
    return (await on.query<Row>(config as pg.QueryConfig)).rows;
  } catch (error) {
    throw classify(error);
  }
}

/**
 * Whatever the server's defaults: commits wait for the disk, each statement of the append sees the latest commits, and
 * a node that vanishes leaves no lock behind.
 */
const SESSION_SETTINGS = `
  select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off';
  set default_transaction_isolation = 'read committed'; set jit = off;
  set tcp_keepalives_idle = 10; set tcp_keepalives_interval = 5; set tcp_keepalives_count = 3; set tcp_user_timeout = '25s'`;

/** A pool of connections that outlives the loss of any of them. `bigint` and `numeric` columns arrive as strings. */
export class Database implements Queryable {
  private readonly pool: pg.Pool;
  /** A session's job queries through the pool too, so sessions that filled it would all wait for each other. */
  private readonly sessions: Semaphore;
  /** Rises whenever a connection is lost, after which the server may be a different one. */
  losses = 0;

  constructor(url: string, logger: Logger, size = 10) {
    this.sessions = new Semaphore(Math.ceil(size / 3), 'policy changes, adjustments or recounts');
    this.pool = new pg.Pool({
      connectionString: url,
      max: size,
      min: Math.min(size, 2),
      connectionTimeoutMillis: QUICK_TIMEOUT_MS,
      keepAlive: true,
      // A new connection has to plan everything again.
      idleTimeoutMillis: 120_000,
      application_name: 'earmark',
      onConnect: (client) =>
        client.query({ text: SESSION_SETTINGS, query_timeout: QUICK_TIMEOUT_MS } as pg.QueryConfig),
    });
    this.pool.on('connect', (client) => client.on('error', () => this.losses++));
    this.pool.on('release', (error) => error instanceof Error && this.losses++);
    this.pool.on('error', (error) => logger.warn({ cause: error.message }, 'lost a connection to Postgres'));
  }

  query<Row extends object>(text: string, values?: unknown[], options?: QueryOptions): Promise<Row[]> {
    return run(this.pool, text, values, { timeoutMs: DEFAULT_TIMEOUT_MS, ...options });
  }

  /** A connection for one long job, with no time limit by default. Its locks and temporary tables end with it. */
  session<Result>(job: (session: Queryable) => Promise<Result>): Promise<Result> {
    return this.sessions.run(async () => {
      const client = await this.pool.connect().catch((error: unknown) => Promise.reject(classify(error)));
      try {
        return await job({ query: (text, values, options = {}) => run(client, text, values, options) });
      } finally {
        client.release(true);
      }
    });
  }

  /** Runs the job in a transaction in which every statement sees the same moment. The connection is used again. */
  async snapshot<Result>(job: (snapshot: Queryable) => Promise<Result>): Promise<Result> {
    const client = await this.pool.connect().catch((error: unknown) => Promise.reject(classify(error)));
    const snapshot: Queryable = {
      query: (text, values, options) => run(client, text, values, { timeoutMs: DEFAULT_TIMEOUT_MS, ...options }),
    };
    let failed = true;
    try {
      const result = await transaction(snapshot, () => job(snapshot), 'isolation level repeatable read');
      failed = false;
      return result;
    } finally {
      client.release(failed);
    }
  }

  close(): Promise<void> {
    return this.pool.end();
  }
}

/** Runs the job in a transaction on a session. */
export async function transaction<Result>(session: Queryable, job: () => Promise<Result>, mode = ''): Promise<Result> {
  await session.query(`begin ${mode}`);
  try {
    const result = await job();
    await session.query('commit');
    return result;
  } catch (error) {
    await session.query('rollback', [], { timeoutMs: QUICK_TIMEOUT_MS }).catch(() => undefined);
    throw error;
  }
}

export type Pages<Row> = AsyncGenerator<Row[]>;

/** Reads a query's rows through a cursor, 1,000 at a time, with no transaction left open. */
export async function* readPages<Row extends object>(session: Queryable, query: string): Pages<Row> {
  await session.query(`declare pages cursor with hold for ${query}`);
  for (let rows; (rows = await session.query<Row>('fetch 1000 from pages')).length > 0;) yield rows;
  await session.query('close pages');
}
