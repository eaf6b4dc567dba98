import { setMaxListeners } from 'node:events';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Admission, Refusal } from './answer.js';
import type { Commands } from './commands.js';
import type { FetchOptions } from './fetch-options.js';
import type { LateReports } from './late-reports.js';
import {
  type AttemptRequest,
  type Ending,
  isMeasured,
  Lease,
  openLease,
  type Report,
  type RunRequest,
  untilAborted,
} from './lease.js';
import type { Outcome } from './wire.js';

/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

type Client = Commands & { lateReports: LateReports; fetch(options: FetchOptions): typeof fetch };

export type Work<Value> = (operation: Operation) => Value | Promise<Value>;

export interface RunOptions {
  signal?: AbortSignal;
  /** Counts from the call, and covers every attempt. */
  timeoutMs?: number;
  /** When the work throws, it is run again as each of these attempts in turn. `{}` is a plain retry. */
  fallbacks?: readonly AttemptRequest[];
}

export type RunResult<Value> =
  | ({ ok: true; value: Value; decision: Admission } & Ending)
  /** `error` is what the work last threw, when it was a fallback that was refused. */
  | { ok: false; refusal: Refusal; error?: unknown };

/** What the work is handed: the terms it was admitted on, and the means to say what it used. */
export class Operation {
  private reported: Report = {};
  private dispatched = true;
  private working = true;
  private endedAs: Outcome | undefined;

  constructor(
    private readonly earmark: Client,
    private readonly request: RunRequest,
    private readonly lease: Lease,
    /** Aborted when the caller aborts or the time runs out. Pass it to the provider's SDK. */
    readonly signal: AbortSignal,
  ) {}

  get id(): string {
    return this.lease.id;
  }

  get decision(): Admission {
    return this.lease.admission;
  }

  /** The model to call, which a degrade or a fallback may have changed. */
  get model(): string | undefined {
    return this.decision.dimensions?.model;
  }

  get maxOutputTokens(): number | undefined {
    return this.lease.maxOutputTokens;
  }

  /** Says what this attempt has used in all. After an abort or a timeout, the last one replaces the estimate. */
  report(report: Report): void {
    if (this.request.envelope) throw new TypeError('An envelope has no usage of its own: report it in a child');
    this.dispatched = true;
    this.reported = { ...this.reported, ...report };
    if (!this.endedAs || !isMeasured(report)) return;
    if (this.working) this.earmark.lateReports.keep(this.amend);
    else this.amend();
  }

  private readonly amend = (): void => {
    if (isMeasured(this.reported)) void this.lease.amend({ outcome: this.endedAs, ...this.reported });
  };

  /** Says that this attempt called nothing, as on a cache hit, so that its hold is released and not charged. */
  skip(): void {
    this.dispatched = false;
  }

  /** Names the model, when the reservation named a group or none. Call it before the provider. */
  async choose(request: AttemptRequest): Promise<Admission | Refusal> {
    const decision = await this.lease.choose(request);
    this.dispatched = decision.ok;
    return decision;
  }

  /** Charges this attempt (as `failed`, unless reported otherwise) and asks for another. */
  async retry(request: AttemptRequest = {}): Promise<Admission | Refusal> {
    const report: Report = this.dispatched ? { outcome: 'failed', ...this.reported } : { outcome: 'declined' };
    // Nothing is dispatched until the next attempt is admitted, so an abort in between releases.
    this.reported = {};
    this.dispatched = false;
    await this.lease.charge(report);
    this.signal.throwIfAborted();
    const decision = await this.lease.next(request);
    this.signal.throwIfAborted();
    this.dispatched = true;
    if (!decision.ok) this.reported = { outcome: 'failed' };
    return decision;
  }

  /** Runs work that draws on this envelope, and is aborted with it. */
  run<Value>(request: RunRequest, work: Work<Value>, options: RunOptions = {}): Promise<RunResult<Value>> {
    const signal = options.signal ? AbortSignal.any([options.signal, this.signal]) : this.signal;
    const child = { ...request, tenant_id: this.request.tenant_id, parent: this.id };
    return run(this.earmark, child, work, { ...options, signal });
  }

  /** A `fetch` for a provider's SDK, whose calls draw on this envelope. */
  fetch(options: FetchOptions = {}): typeof fetch {
    return this.earmark.fetch({ ...options, tenant_id: this.request.tenant_id, parent: this.id });
  }

  /** @internal */
  workEnded(): void {
    this.working = false;
    this.earmark.lateReports.send(this.amend);
  }

  /** @internal */
  async end(outcome: Outcome): Promise<Ending> {
    // Work that heeds its signal ends within this turn, and what it has reported is then final.
    if (this.working && isMeasured(this.reported)) await nextTurn();
    this.endedAs = outcome;
    if (!this.dispatched) return this.lease.release('Nothing was dispatched');
    const report = { ...this.reported, outcome: this.reported.outcome ?? outcome };
    if (!this.working || !isMeasured(report)) return this.lease.settle(report);
    this.earmark.lateReports.keep(this.amend);
    return this.lease.settle({ outcome: report.outcome, dimensions: report.dimensions });
  }
}

async function attemptAll<Value>(
  operation: Operation,
  work: Work<Value>,
  fallbacks: readonly AttemptRequest[],
): Promise<RunResult<Value>> {
  const untried = [...fallbacks];
  for (;;) {
    try {
      return { ok: true, value: await work(operation), decision: operation.decision };
    } catch (error) {
      if (operation.signal.aborted || untried.length === 0) throw error;
      let decision;
      do decision = await operation.retry(untried.shift());
      while (!decision.ok && untried.length > 0);
      if (!decision.ok) return { ok: false, refusal: decision, error };
    }
  }
}

export async function run<Value>(
  earmark: Client,
  request: RunRequest,
  work: Work<Value>,
  { signal: given, timeoutMs = Infinity, fallbacks = [] }: RunOptions,
): Promise<RunResult<Value>> {
  if (Number.isNaN(Number(timeoutMs))) throw new RangeError('timeoutMs must be a number');
  given?.throwIfAborted();
  const controller = new AbortController();
  const { signal } = controller;
  // Each child of an envelope listens to its signal.
  if (request.envelope) setMaxListeners(0, signal);
  const abort = (): void => controller.abort(given?.reason);
  const expire = (): void => controller.abort(new DOMException(`Timed out after ${timeoutMs} ms`, 'TimeoutError'));
  given?.addEventListener('abort', abort);
  let timer: NodeJS.Timeout | undefined;
  const expireIn = (ms: number): void => {
    timer = ms > MAX_TIMER_MS ? setTimeout(expireIn, MAX_TIMER_MS, ms - MAX_TIMER_MS) : setTimeout(expire, ms);
  };
  if (timeoutMs < Infinity) expireIn(timeoutMs);
  try {
    const lease = await openLease(earmark, request, signal);
    if (!(lease instanceof Lease)) return { ok: false, refusal: lease };
    const operation = new Operation(earmark, request, lease, signal);
    try {
      const working = attemptAll(operation, work, fallbacks).finally(() => operation.workEnded());
      const result = await untilAborted(working, signal);
      return { ...result, ...(await operation.end(result.ok ? 'complete' : 'failed')) };
    } catch (error) {
      const timedOut = (signal.reason as Error | undefined)?.name === 'TimeoutError';
      await operation.end(timedOut ? 'interrupted' : signal.aborted ? 'cancelled' : 'failed');
      throw error;
    }
  } finally {
    clearTimeout(timer);
    given?.removeEventListener('abort', abort);
  }
}
