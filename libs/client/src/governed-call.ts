import { createHash } from 'node:crypto';
import { EarmarkError } from './answer.js';
import type { Commands } from './commands.js';
import { Lease, openLease, type RunRequest } from './lease.js';
import {
  type Call,
  type Cut,
  MAX_RETRY_AFTER_MS,
  type Outgoing,
  pollPath,
  type Protocol,
  type ProviderRequest,
} from './metering.js';
import { refusalResponse, refuse } from './refusal-response.js';
import type { RetryId, RetryWaits } from './retry-waits.js';
import type { StoredResponses } from './stored-responses.js';
import { neverConnected, parseRetryAfterMs } from './transport.js';
import { type BodyEnd, watchResponse } from './watched-response.js';
import type { Outcome } from './wire.js';

/** The caller's request, and the `fetch` to send it with. */
export interface HttpCall {
  readonly send: typeof fetch;
  readonly input: string | URL | Request;
  readonly init: RequestInit | undefined;
  readonly url: URL;
  readonly headers: Headers;
  readonly body: ProviderRequest['body'];
  readonly signal: AbortSignal | undefined;
}

const RETRY_MARGIN_MS = 1000;
const CUTS: Record<BodyEnd, Cut | undefined> = {
  read: undefined,
  broken: 'interrupted',
  dropped: 'cancelled',
  aborted: 'cancelled',
};

/** The longest that the SDKs wait before the retry that follows this many. */
function retryDelayMs(retries: number, headers?: Headers): number {
  const askedMs = Number(headers?.get('retry-after-ms')) || parseRetryAfterMs(headers?.get('retry-after'));
  return Math.min(Math.max(askedMs, Math.min(500 * 2 ** retries, 8000)), MAX_RETRY_AFTER_MS);
}

/** One paid request through the `fetch` wrapper: admits it, sends it, and books its response. */
export class GovernedCall {
  /** How often the SDK has tried it before. */
  private readonly retries: number;
  private sentAtMs = 0;

  constructor(
    private readonly client: { commands: Commands; waits: RetryWaits; stored: StoredResponses },
    private readonly protocol: Protocol,
    private readonly call: Call,
    private readonly request: RunRequest,
    private readonly http: HttpCall,
  ) {
    this.retries = Number(http.headers.get('x-stainless-retry-count')) || 0;
  }

  async run(): Promise<Response> {
    const lease = await this.admit();
    if (lease instanceof Response) return lease;
    const { decision, dimensions, bound } = lease.admission;
    const terms = {
      model: decision === 'DEGRADE' ? dimensions?.model : undefined,
      maxOutputTokens: lease.maxOutputTokens,
      bound,
    };
    for (;;) {
      const outgoing = this.call.prepare(terms);
      if (!outgoing) {
        await lease.release('The output could not be capped');
        const detail = `this call may have ${terms.maxOutputTokens} output tokens, and a signed request cannot be changed. State that limit in it`;
        return refuse(this.protocol, this.http.headers, 'too_large', detail);
      }
      const { meter } = outgoing;
      lease.usageSoFar = () => meter.usageSoFar(this.elapsedMs());
      let response: Response;
      try {
        response = await this.send(outgoing);
        if (this.call.mayRejectAddition(response.status) && this.call.adaptTo(await response.clone().text())) continue;
      } catch (error) {
        // An SDK's timeout, which it retries, looks the same from here as its caller's abort.
        const aborted = this.http.signal?.aborted;
        const cut = neverConnected((error as Error | undefined)?.cause) ? 'declined' : aborted ? 'cancelled' : 'failed';
        await lease.charge(meter.report(this.elapsedMs(), cut));
        this.awaitRetry(lease, cut);
        throw error;
      }
      meter.begin(response.status, response.headers);
      if (response.ok) return this.watchAnswer(lease, response, outgoing);
      const report = meter.report(this.elapsedMs());
      await lease.charge(report);
      return this.watchError(lease, response, report.outcome);
    }
  }

  private readonly elapsedMs = (): number => performance.now() - this.sentAtMs;

  /** A new reservation, a new attempt of the one that this call retries, or a refusal. */
  private async admit(): Promise<Lease | Response> {
    const { protocol, request } = this;
    const { headers, signal } = this.http;
    let lease = this.retries > 0 ? this.client.waits.take(this.retryId(this.retries)) : undefined;
    try {
      if (lease) {
        const decision = await lease.next({ ...this.call.admission, dimensions: request.dimensions });
        if (!decision.ok) return this.watchError(lease, refusalResponse(protocol, headers, decision), 'failed');
      } else {
        const opened = await openLease(this.client.commands, request, signal);
        if (!(opened instanceof Lease)) return refusalResponse(protocol, headers, opened);
        lease = opened;
      }
      signal?.throwIfAborted();
      return lease;
    } catch (error) {
      await lease?.release('The attempt was not dispatched');
      if (error instanceof EarmarkError) return refusalResponse(protocol, headers, error.problem);
      throw error;
    }
  }

  private send({ path, body }: Outgoing): Promise<Response> {
    const { send, input, init, headers, signal } = this.http;
    this.sentAtMs = performance.now();
    if (path === undefined && body === undefined) return send(input, init);
    headers.delete('content-length');
    const changed = { ...init, method: 'POST', headers, signal, body: body ?? this.http.body };
    return send(path === undefined ? input : this.urlWith(path), changed);
  }

  private urlWith(pathname: string): string {
    return Object.assign(new URL(this.http.url), { pathname }).href;
  }

  private watchAnswer(lease: Lease, response: Response, { meter, maxOutputTokens }: Outgoing): Response {
    const { stored } = this.client;
    const onEnd = async (end: BodyEnd): Promise<unknown> => {
      const { responseId: id } = meter;
      if (id !== undefined && meter.pending) {
        return stored.follow(id, { lease, meter, elapsedMs: this.elapsedMs, retrieve: this.retriever(id) });
      }
      stored.noteSize(meter);
      const report = meter.report(this.elapsedMs(), CUTS[end]);
      if (meter.streams || end !== 'broken') return lease.settle(report);
      // Anthropic's SDK retries a plain response that breaks off.
      await lease.charge(report);
      return this.awaitRetry(lease, report.outcome);
    };
    const watched = watchResponse(response, this.http.signal, meter, onEnd);
    watched.headers.set('earmark-operation', lease.id);
    if (maxOutputTokens !== undefined) watched.headers.set('earmark-max-output', String(maxOutputTokens));
    return watched;
  }

  private retriever(id: string): (signal: AbortSignal) => Promise<Response> {
    const { send, init, url, headers } = this.http;
    const address = this.urlWith(pollPath(url.pathname, id));
    const get = { ...init, method: 'GET', headers, body: undefined };
    headers.delete('content-length');
    return (signal) => send(address, { ...get, signal });
  }

  /** An SDK drops the body of an error that it will retry, and reads the body of one that it will throw. */
  private watchError(lease: Lease, response: Response, outcome: Outcome): Response {
    const stopWaiting = this.awaitRetry(lease, outcome, response.headers);
    return watchResponse(response, this.http.signal, undefined, async (end) => end === 'dropped' || stopWaiting());
  }

  private awaitRetry(lease: Lease, outcome: Outcome, asked?: Headers): () => Promise<void> {
    const forMs = retryDelayMs(this.retries, asked) + RETRY_MARGIN_MS;
    return this.client.waits.add(this.retryId(this.retries + 1), lease, outcome, forMs);
  }

  private retryId(retry: number): RetryId {
    const { url, body } = this.http;
    const { tenant_id, parent, subject } = this.request;
    // An operation cannot change who pays for it, so a retry is never matched with another payer's call.
    const key = createHash('sha256')
      .update(JSON.stringify([retry, url, this.call.admission.dimensions, tenant_id, parent, subject]))
      .update(body instanceof FormData ? '' : (body ?? ''))
      .digest('base64');
    return { key, labels: JSON.stringify(this.request) };
  }
}
