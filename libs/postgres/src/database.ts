import pg from 'pg';
import type { Logger } from 'pino';
import { Fault } from '#contracts/problem';
import { wasTurnedDown, waysToConnect } from './connections.js';
import { MIGRATIONS } from './migrations.js';

export interface QueryOptions {
  /** A store that hangs is treated like one that is down. 0 waits for as long as it takes. */
  readonly timeoutMs?: number;
  /** Gives each row as a list, which spares the driver making a new class of object for each answer. */
  readonly rowMode?: 'array';
  /** The statement does the work of `earmark.enter` itself, except for choosing the isolation level. */
  readonly entersItself?: boolean;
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
const MUST_ENTER = '25E01';

const CAUSES = new Map([
  ['25006', 'Postgres is read-only.'],
  ['53100', "Postgres's disk is full."],
  ['53200', 'Postgres is out of memory.'],
  ['53300', 'Postgres has too many connections.'],
  [LOCK_NOT_AVAILABLE, 'Someone keeps a lock on the log in Postgres.'],
]);

function classify(error: unknown): unknown {
  const answered = error instanceof Fault || (error instanceof pg.DatabaseError && !OUTAGE.test(error.code ?? ''));
  return answered ? error : unavailable(error);
}

/** The server's own words may name hosts and files, so they are passed on only from Earmark's functions (57E…). */
export function unavailable(error: unknown): Fault {
  const { code = '', message } = error instanceof pg.DatabaseError ? error : {};
  const cause = code.startsWith('57E') ? message : (CAUSES.get(code) ?? 'Postgres is not answering.');
  const fault = new Fault('ledger_unavailable', `${cause} Nothing is acknowledged: send the request again.`);
  fault.cause = error;
  return fault;
}

const ENTER = `call earmark.enter('${MIGRATIONS.length}')`;

/** A statement behind a call of `earmark.enter`. One Sync follows both, which makes them one transaction and one round trip. */
class EnteredQuery extends pg.Query {
  // @ts-expect-error The driver's types call this method a property.
  override submit(connection: pg.Connection): void {
    connection.stream.cork();
    connection.parse({ name: '', text: ENTER, types: [] }, true);
    connection.bind({}, true);
    connection.execute({}, true);
    // @ts-expect-error As above.
    super.submit(connection);
    connection.stream.uncork();
  }
}

/**
 * Like `earmark.enter`, for a transaction of many statements. None of this takes a snapshot. If the node vanishes, the
 * server ends the transaction and so frees its locks, also where a pooler keeps the connection open.
 */
const SETTINGS = `set local earmark.version = '${MIGRATIONS.length}'; set local jit = off;
  set local idle_in_transaction_session_timeout = '25s'; set local tcp_user_timeout = '25s'`;
const SIGN_OF_LIFE_MS = 5000;

const BEGIN_WRITING = `begin isolation level read committed; ${SETTINGS};
  select set_config('synchronous_commit', 'on', true) where current_setting('synchronous_commit') = 'off'`;

/**
 * A pool of connections that outlives the loss of any of them. `bigint` and `numeric` columns arrive as strings.
 * Nothing is kept in a session from one transaction to the next, so a pooler may swap sessions between any two.
 */
export class Database implements Queryable {
  /** One for each way to connect. The first is the one that worked last. */
  private pools: pg.Pool[];
  /** Rises whenever a connection is lost, after which the server may be a different one. */
  losses = 0;
  /** The server's default isolation level has been found not to be read committed. */
  private mustEnter = false;

  constructor(url: string, logger: Logger, size = 10) {
    this.pools = waysToConnect(url).map((way) =>
      new pg.Pool({
        ...way,
        max: size,
        min: Math.min(size, 2),
        connectionTimeoutMillis: QUICK_TIMEOUT_MS,
        keepAlive: true,
        // A new connection has to plan everything again.
        idleTimeoutMillis: 120_000,
        application_name: 'earmark',
      })
        .on('connect', (client) => client.on('error', () => this.losses++))
        .on('release', (error) => error instanceof Error && this.losses++)
        .on('error', (error) => logger.warn({ cause: error.message }, 'lost a connection to Postgres')),
    );
  }

  /** Runs one statement in a transaction of its own. */
  async query<Row extends object>(text: string, values?: unknown[], options?: QueryOptions): Promise<Row[]> {
    const client = await this.connect();
    const enters = this.mustEnter || !options?.entersItself;
    return new Promise((resolve, reject) => {
      const config = { text, values, rowMode: options?.rowMode, queryMode: 'extended' };
      const query = new (enters ? EnteredQuery : pg.Query)(config, (error, results) => {
        client.release(error);
        if (error instanceof pg.DatabaseError && error.code === MUST_ENTER && !enters) {
          this.mustEnter = true;
          resolve(this.query(text, values, options));
        } else if (error) reject(classify(error) as Error);
        else resolve(([results].flat().at(-1) as pg.QueryResult<Row>).rows);
      });
      client.query(Object.assign(query, { query_timeout: options?.timeoutMs ?? DEFAULT_TIMEOUT_MS }));
    });
  }

  /** Runs the job in a transaction, with no time limit by default. It keeps a connection, so the job should need no other. */
  transaction<Result>(job: (transaction: Queryable) => Promise<Result>): Promise<Result> {
    return this.within(BEGIN_WRITING, 0, job);
  }

  /** Runs the job in a transaction in which every statement sees the same moment. */
  snapshot<Result>(job: (snapshot: Queryable) => Promise<Result>): Promise<Result> {
    return this.within(`begin isolation level repeatable read; ${SETTINGS}`, DEFAULT_TIMEOUT_MS, job);
  }

  async close(): Promise<void> {
    await Promise.all(this.pools.map((pool) => pool.end()));
  }

  private async connect(): Promise<pg.PoolClient> {
    const [usual, other] = this.pools as [pg.Pool, pg.Pool?];
    try {
      return await usual.connect();
    } catch (error) {
      if (!other || !wasTurnedDown(error)) throw classify(error);
      // That a server has no TLS says less than the other way's error.
      const client = await other.connect().catch((second: Error) => {
        throw classify(second.message.includes('does not support SSL') ? error : second);
      });
      this.pools = [other, usual];
      return client;
    }
  }

  private async within<Result>(
    begin: string,
    defaultTimeoutMs: number,
    job: (transaction: Queryable) => Promise<Result>,
  ): Promise<Result> {
    const client = await this.connect();
    let running = 0;
    const query: Queryable['query'] = async <Row extends object>(
      text: string,
      values?: unknown[],
      { rowMode, timeoutMs = defaultTimeoutMs }: QueryOptions = {},
    ) => {
      running++;
      try {
        return (await client.query<Row>({ text, values, rowMode, query_timeout: timeoutMs } as pg.QueryConfig)).rows;
      } catch (error) {
        throw classify(error);
      } finally {
        running--;
      }
    };
    const signOfLife = setInterval(() => running === 0 && void query('select').catch(() => undefined), SIGN_OF_LIFE_MS);
    let ended = true;
    try {
      await query(begin, [], { timeoutMs: DEFAULT_TIMEOUT_MS });
      const result = await job({ query });
      await query('commit');
      return result;
    } catch (error) {
      await query('rollback', [], { timeoutMs: QUICK_TIMEOUT_MS }).catch(() => (ended = false));
      throw error;
    } finally {
      clearInterval(signOfLife);
      client.release(!ended);
    }
  }
}
