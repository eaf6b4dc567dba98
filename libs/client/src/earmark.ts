import { Commands } from './commands.js';
import type { FetchOptions } from './fetch-options.js';
import { governedFetch } from './governed-fetch.js';
import { LateReports } from './late-reports.js';
import type { RunRequest } from './lease.js';
import { RetryWaits } from './retry-waits.js';
import { run, type RunOptions, type RunResult, type Work } from './run.js';
import { StoredResponses } from './stored-responses.js';

export { type Address, findService } from './address.js';
export { type Admission, EarmarkError, type Refusal } from './answer.js';
export type { EarmarkOptions, ReserveRequest, Written } from './commands.js';
export type { FetchOptions, Labels } from './fetch-options.js';
export type { JournalOptions } from './journal.js';
export type { AttemptRequest, Ending, Report, RunRequest } from './lease.js';
export type { Operation, RunOptions, RunResult, Work } from './run.js';
export type * from './wire.js';

/** A connection to Earmark. Make one for the process: its callers share requests. */
export class Earmark extends Commands {
  private readonly retryWaits = new RetryWaits();
  private readonly storedResponses = new StoredResponses();
  /** @internal */
  readonly lateReports = new LateReports();

  /**
   * Reserves, runs the work while keeping the lease alive, and ends the reservation however the work ends.
   * A refusal is returned. What the work throws, and the reason of an abort or a timeout, is thrown.
   */
  run<Value>(request: RunRequest, work: Work<Value>, options: RunOptions = {}): Promise<RunResult<Value>> {
    return run(this, request, work, options);
  }

  /** A `fetch` for a provider's SDK, which governs every call made through it. */
  fetch(options: FetchOptions = {}): typeof fetch {
    return governedFetch(this, this.retryWaits, this.storedResponses, options);
  }

  override close(timeoutMs?: number): Promise<boolean> {
    this.retryWaits.endAll();
    this.storedResponses.abandonAll();
    this.lateReports.sendAll();
    return super.close(timeoutMs);
  }
}
