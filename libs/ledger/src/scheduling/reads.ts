import { Fault } from '#contracts/problem';
import type { Caller } from '#domain/policy/caller';
import type { Database, Queryable } from '#postgres/database';
import { Semaphore } from '#postgres/semaphore';
import { withTimeLimit } from '#postgres/time-limit';
import type { EventLoop } from './event-loop.js';

/** How many of each run at once. Each takes a connection. */
export const MAX_QUERIES = 6;
export const MAX_LOOK_UPS = 4;

/** How long a query may take, for a key that is bound to a tenant and for one that is not. */
export interface ReadLimits {
  readonly tenantMs: number;
  readonly operatorMs: number;
}

export const READ_LIMITS: ReadLimits = { tenantMs: 20_000, operatorMs: 600_000 };

/** Who asks for a read. */
export interface Asker {
  readonly caller: Caller;
  readonly party: string;
  /** Whether the caller has stopped listening. */
  readonly gone: () => boolean;
}

/** Gives callers their turns at reading Postgres. Queries have connections that nothing else needs. */
export class Reads {
  private readonly queries = new Semaphore(MAX_QUERIES, 'queries');
  private readonly lookUps = new Semaphore(MAX_LOOK_UPS, 'reads');

  constructor(
    private readonly database: Database,
    private readonly loop: EventLoop,
    private readonly limits: ReadLimits,
  ) {}

  /** For a read that is always quick, and so must not wait behind queries. */
  lookUp<Result>(party: string | undefined, job: () => Promise<Result>): Promise<Result> {
    return this.lookUps.run(job, party);
  }

  /**
   * Runs the job in a snapshot at its party's turn, and stops if its caller leaves. `advice` says
   * how to narrow a query that runs out of time.
   */
  query<Result>(asker: Asker, advice: string, job: (snapshot: Queryable) => Promise<Result>): Promise<Result> {
    const { caller, party, gone } = asker;
    const limitMs = caller.tenantId === undefined ? this.limits.operatorMs : this.limits.tenantMs;
    const tooCostly = (): Fault =>
      new Fault('too_costly', `The query was cancelled, since it needs more than ${limitMs / 1000} s. ${advice}`);
    const unlessGone = <Value>(step: () => Promise<Value>): Promise<Value> =>
      gone() ? Promise.reject(new Fault('overloaded', 'The caller has left.')) : step();
    const limited = (snapshot: Queryable): Promise<Result> =>
      job(this.paced(party, withTimeLimit(snapshot, limitMs, tooCostly), unlessGone));
    // While others are being delayed, a party that has queries in line runs one at a time, which leaves Postgres a core.
    const weight = this.loop.headroom.kept && this.queries.hasWaiting(party) ? MAX_QUERIES / 2 : 1;
    return this.queries.run(() => unlessGone(() => this.database.snapshot(limited)), party, weight);
  }

  /** Each query is a look-up of the party's. */
  inTurns(party: string, database: Queryable): Queryable {
    return this.paced(party, database, (query) => this.lookUp(party, query));
  }

  /** Runs each query through `send`, and hands over its result at the party's turn of the event loop. */
  private paced(
    party: string,
    database: Queryable,
    send: <Rows>(query: () => Promise<Rows>) => Promise<Rows>,
  ): Queryable {
    return {
      query: async <Row extends object>(...query: Parameters<Queryable['query']>) => {
        const rows = await send(() => database.query<Row>(...query));
        await this.loop.turn(party);
        return rows;
      },
    };
  }
}
