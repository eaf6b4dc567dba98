import pg from 'pg';
import { type Queryable, QUICK_TIMEOUT_MS } from './database.js';

/** `query_canceled`, and the class of `program_limit_exceeded`. */
const TOO_COSTLY = /^(?:57014|54)/;

/** Postgres's own limit is set again once it is this much later than the deadline. */
const SLACK_MS = 1000;

function isTooCostly(error: unknown): boolean {
  const cause = (error as Error).cause ?? error;
  return cause instanceof pg.DatabaseError && TOO_COSTLY.test(cause.code ?? '');
}

/**
 * Gives a transaction a time limit, at which Postgres cancels the statement that is running. That is no outage, so the
 * query throws `tooCostly`. Its statements use one core each.
 */
export function withTimeLimit(transaction: Queryable, limitMs: number, tooCostly: () => Error): Queryable {
  const deadlineMs = performance.now() + limitMs;
  let statementMs = Infinity;
  return {
    async query(text, values, options) {
      const leftMs = Math.ceil(deadlineMs - performance.now());
      if (leftMs <= 0) throw tooCostly();
      try {
        if (statementMs > leftMs + SLACK_MS) {
          statementMs = leftMs;
          // Unlike a select of set_config, this does not yet fix the transaction's snapshot.
          const limits = `set local statement_timeout = ${leftMs}; set local max_parallel_workers_per_gather = 0`;
          await transaction.query(limits, undefined, { timeoutMs: QUICK_TIMEOUT_MS });
        }
        return await transaction.query(text, values, { ...options, timeoutMs: statementMs + QUICK_TIMEOUT_MS });
      } catch (error) {
        throw isTooCostly(error) ? tooCostly() : error;
      }
    },
  };
}
