import { type Admission, EarmarkError, mayHaveCommitted, type Refusal } from './answer.js';
import type { Commands, ReserveRequest, Written } from './commands.js';
import type { AttemptBody, SettleBody, Usage } from './wire.js';

const DEFAULT_TTL_MS = 600_000;

/** What an attempt used, and how it ended. With no usage, it is charged at its estimate. */
export type Report = Omit<SettleBody, 'tenant_id'>;
export type RunRequest = Omit<ReserveRequest, 'dry_run' | 'settle'>;
export type AttemptRequest = Omit<AttemptBody, 'attempt_id' | 'tenant_id'>;

/** How the write that ended a reservation went. */
export interface Ending {
  reservation?: Written;
  /** Earmark did not take it. The error holds the command, and `onError` has had it too. */
  undelivered?: Error;
}

/** An open reservation: renews it, numbers its attempts, and ends it once. */
export class Lease {
  readonly id: string;
  /** The newest admission, which names the model and the obligations. */
  admission: Admission;
  /** An estimate of what the newest attempt has used so far. */
  usageSoFar: (() => Usage | undefined) | undefined;
  private attempts = 1;
  /** Whether the newest attempt is admitted and not yet charged. */
  private live: boolean;
  private ending: Promise<Ending> | undefined;
  private readonly renewal: NodeJS.Timeout;

  constructor(
    private readonly commands: Commands,
    private readonly request: ReserveRequest,
    admission: Admission,
  ) {
    this.id = admission.operation_id;
    this.admission = admission;
    this.live = !request.envelope;
    // A third of the lease, so that one renewal can fail.
    const ttlMs = request.ttl_ms ?? DEFAULT_TTL_MS;
    this.renewal = setInterval(() => void this.renew(ttlMs), ttlMs / 3).unref();
  }

  get ended(): boolean {
    return this.ending !== undefined;
  }

  /** The most output tokens that the admission allows for each answer, if it set a cap. */
  get maxOutputTokens(): number | undefined {
    const caps = this.admission.obligations.flatMap((name) => /^MAX_OUTPUT_(\d+)$/.exec(name)?.[1] ?? []);
    return caps.length > 0 ? Math.min(...caps.map(Number)) : undefined;
  }

  private async renew(ttlMs: number): Promise<void> {
    try {
      const usage = this.live ? this.usageSoFar?.() : undefined;
      const { status } = await this.commands.extend(this.id, {
        tenant_id: this.request.tenant_id,
        ttl_ms: ttlMs,
        ...(usage && { usage, attempt_id: String(this.attempts) }),
      });
      if (status !== 'open') clearInterval(this.renewal);
    } catch (error) {
      if ((error as EarmarkError).status < 500) clearInterval(this.renewal);
      if (!this.ended) this.commands.report(error as Error);
    }
  }

  /** Admits the newest attempt again, now that its model is known. */
  choose(request: AttemptRequest): Promise<Admission | Refusal> {
    return this.admit(request);
  }

  /** Asks for one more attempt. The one before must have been charged. */
  async next(request: AttemptRequest): Promise<Admission | Refusal> {
    const { degradable, wait_ms } = this.request;
    this.attempts++;
    this.usageSoFar = undefined;
    const decision = await this.admit({ degradable, wait_ms, ...request });
    this.live = decision.ok;
    // It may have been admitted with the answer lost, and an ending would then charge it at its estimate.
    if (!decision.ok && mayHaveCommitted(decision)) await this.amend({ outcome: 'declined' });
    return decision;
  }

  private async admit(request: AttemptRequest): Promise<Admission | Refusal> {
    const body = { ...request, tenant_id: this.request.tenant_id, attempt_id: String(this.attempts) };
    const decision = await this.commands.attempt(this.id, body);
    if (decision.ok) this.admission = decision;
    return decision;
  }

  /** Charges the newest attempt, if it is not charged yet. */
  async charge(report: Report): Promise<void> {
    if (!this.live) return;
    this.live = false;
    await this.amend(report);
  }

  /** Charges the newest attempt whatever its state: a measured charge replaces an estimated one, even after the end. */
  amend(report: Report): Promise<Ending> {
    const attempt = { tenant_id: this.request.tenant_id, attempt_id: String(this.attempts) };
    return this.deliver(report, (body) => this.commands.charge(this.id, { ...body, ...attempt }));
  }

  settle(report: Report): Promise<Ending> {
    const { tenant_id } = this.request;
    // A settlement's usage can only go to an admitted attempt, but work that went on after a refusal has spent too.
    if (!this.live && isMeasured(report)) void this.amend(report);
    return this.end(this.live ? report : { outcome: report.outcome }, (body) =>
      this.commands.settle(this.id, { ...body, tenant_id }),
    );
  }

  release(reason: string): Promise<Ending> {
    return this.end({}, () => this.commands.release(this.id, { tenant_id: this.request.tenant_id, reason }));
  }

  private end(report: Report, send: (report: Report) => Promise<Written>): Promise<Ending> {
    clearInterval(this.renewal);
    return (this.ending ??= this.deliver(report, send));
  }

  /** Never rejects: the work is done and paid for, so trouble with the books must not cost its caller the result. */
  private async deliver(report: Report, send: (report: Report) => Promise<Written>): Promise<Ending> {
    try {
      return { reservation: await send(report) };
    } catch (error) {
      this.commands.report(error as Error);
      // Usage that cannot be read is unknown, not zero: the estimate is charged in its place.
      const unreadable = !(error instanceof EarmarkError) || error.status === 400;
      const estimated = unreadable && isMeasured(report) ? await this.deliver(this.inPlaceOf(report), send) : {};
      return { ...estimated, undelivered: error as Error };
    }
  }

  private inPlaceOf({ outcome, provider_usage, provider_request_id }: Report): Report {
    const usage = provider_usage && this.usageSoFar?.();
    return usage ? { outcome, usage, estimated: true, provider_request_id } : { outcome };
  }
}

export function isMeasured(report: Report): boolean {
  return report.usage !== undefined || report.provider_usage !== undefined;
}

/** Rejects as soon as the signal aborts, even if the promise pays it no heed. */
export function untilAborted<Value>(promise: Promise<Value>, signal: AbortSignal): Promise<Value> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener('abort', abort, { once: true });
    promise.then(resolve, reject).finally(() => signal.removeEventListener('abort', abort));
  });
}

/** Reserves. If the signal aborts first, whatever is admitted afterwards is released. */
export async function openLease(
  commands: Commands,
  request: RunRequest,
  signal: AbortSignal | undefined,
): Promise<Lease | Refusal> {
  signal?.throwIfAborted();
  const opening = commands.reserve(request).then((it) => (it.ok ? new Lease(commands, request, it) : it));
  try {
    return await (signal ? untilAborted(opening, signal) : opening);
  } catch (error) {
    opening.then(
      (lease) => void (lease instanceof Lease && lease.release('Aborted before the work began')),
      () => {},
    );
    throw error;
  }
}
