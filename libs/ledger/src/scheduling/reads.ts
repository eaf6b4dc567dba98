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
  lookUp<Result>(party: string, job: () => Promise<Result>): Promise<Result> {
    return this.lookUps.run(job, party);
  }

  /**
   * Runs the job in a snapshot at its party's turn, and hands it each result at a turn of the event loop. `advice` says
   * how to narrow a query that runs out of time.
   */
  query<Result>(asker: Asker, advice: string, job: (snapshot: Queryable) => Promise<Result>): Promise<Result> {
    const { caller, party, gone } = asker;
    const limitMs = caller.tenantId === undefined ? this.limits.operatorMs : this.limits.tenantMs;
    const tooCostly = (): Fault =>
      new Fault('too_costly', `The query was cancelled, since it needs more than ${limitMs / 1000} s. ${advice}`);
    const requireCaller = (): void => {
      if (gone()) throw new Fault('overloaded', 'The caller has left.');
    };
    const inTurns = (snapshot: Queryable): Queryable => ({
      query: async <Row extends object>(...query: Parameters<Queryable['query']>) => {
        const rows = await snapshot.query<Row>(...query);
        await this.loop.turn(party);
        requireCaller();
        return rows;
      },
    });
    return this.queries.run(() => {
      requireCaller();
      return this.database.snapshot((snapshot) => job(inTurns(withTimeLimit(snapshot, limitMs, tooCostly))));
    }, party);
  }
}
