import { createHash } from 'node:crypto';
import { EarmarkError, localAnswer } from './answer.js';
import type { Commands } from './commands.js';
import { Lease, openLease, type RunRequest } from './lease.js';
import { estimateTokens } from './prompt-size.js';
import { ProviderCall, spends } from './provider-call.js';
import { modelOf, readBody } from './request-body.js';
import type { RetryId, RetryWaits } from './retry-waits.js';
import { neverConnected, parseRetryAfterMs } from './transport.js';
import { EventMeter, JsonMeter } from './usage-meter.js';
import { watchResponse } from './watched-response.js';
import type { Outcome, Problem, Usage } from './wire.js';

export type Labels = Pick<RunRequest, 'tenant_id' | 'subject' | 'dimensions' | 'parent' | 'metadata'>;

export interface FetchOptions extends Labels, Pick<RunRequest, 'degradable' | 'requires' | 'wait_ms' | 'ttl_ms'> {
  /** Asked at each call, for labels that differ between calls. They are laid over the fixed ones. */
  labels?: () => Labels | undefined | Promise<Labels | undefined>;
  /** A real tokenizer, in place of the estimate that errs high. */
  countTokens?: (text: string) => number;
  /** What to hold and charge for a call that is not paid by the token, such as an image. Without it, one is refused. */
  estimateOther?: (path: string) => Usage | undefined | Promise<Usage | undefined>;
  /** The `fetch` that reaches the provider. */
  fetch?: typeof fetch;
}

/** The SDKs sleep for as long as they are told to, so a longer wait is left to their caller. */
const MAX_RETRY_AFTER_MS = 60_000;
const RETRY_MARGIN_MS = 1000;

/** A problem in the shape that both SDKs turn into their own errors. */
function problemResponse(problem: Problem): Response {
  const { status, reason_code: code, retry_after_ms: afterMs } = problem;
  const headers = new Headers({ 'x-should-retry': String(status === 429 && (afterMs ?? 0) <= MAX_RETRY_AFTER_MS) });
  if (afterMs !== undefined) {
    headers.set('retry-after', String(Math.ceil(afterMs / 1000)));
    headers.set('retry-after-ms', String(afterMs));
  }
  const error = { type: 'earmark_refusal', code, message: `Earmark: ${problem.detail}`, earmark: problem };
  return Response.json({ type: 'error', error }, { status, headers });
}

/** A provider that turns a call away has done no work. After any other error, it may have. */
function outcomeOf(status: number): Outcome {
  return (status < 500 && status !== 408) || status === 503 || status === 529 ? 'declined' : 'failed';
}

/** The longest that the SDKs wait before the retry that follows this many. */
function retryDelayMs(retries: number, headers?: Headers): number {
  const askedMs = Number(headers?.get('retry-after-ms')) || parseRetryAfterMs(headers?.get('retry-after'));
  return Math.min(Math.max(askedMs, Math.min(500 * 2 ** retries, 8000)), MAX_RETRY_AFTER_MS);
}

/** Spread over others, an undefined label would take a call out of its tenant, envelope or budget. */
function defined<Fields extends object>(fields: Fields | undefined): Fields {
  return Object.fromEntries(Object.entries(fields ?? {}).filter(([, value]) => value !== undefined)) as Fields;
}

export function governedFetch(commands: Commands, waits: RetryWaits, options: FetchOptions): typeof fetch {
  const { labels, countTokens = estimateTokens, estimateOther, fetch: given, ...fixed } = options;

  return async (input, init) => {
    const send = given ?? fetch;
    const original = input instanceof Request ? input : undefined;
    const url = new URL(original?.url ?? (input as string | URL));
    if ((init?.method ?? original?.method)?.toUpperCase() !== 'POST' || !spends(url.pathname)) return send(input, init);

    const signal = init?.signal ?? original?.signal;
    const headers = new Headers(init?.headers ?? original?.headers);
    const content = await readBody(original, init, headers);
    const call = ProviderCall.read(url.pathname, content.text);
    const estimate = call ? call.estimate(countTokens) : await estimateOther?.(url.pathname);
    if (!estimate) {
      const detail = `the cost of ${url.pathname} cannot be told from its request: give the option estimateOther`;
      return problemResponse(localAnswer(422, 'price_unknown', detail).body as Problem);
    }
    const named = call?.dimensions ?? defined({ model: modelOf(url.pathname, content) } as Record<string, string>);
    const own = await labels?.();
    const request: RunRequest = {
      ...fixed,
      ...defined(own),
      subject: { ...fixed.subject, ...defined(own?.subject) },
      dimensions: { ...fixed.dimensions, ...defined(own?.dimensions), ...named },
      // Azure takes the model from the path, so changing the body would not change what is spent.
      degradable: fixed.degradable && call !== undefined && !url.pathname.includes('/deployments/'),
      estimate,
    };

    const retries = Number(headers.get('x-stainless-retry-count')) || 0;
    const retryId = (retry: number): RetryId => ({
      // An operation cannot change who pays for it, so a retry is never matched with another payer's call.
      key: createHash('sha256')
        .update(JSON.stringify([retry, url, named, content.text, request.tenant_id, request.parent, request.subject]))
        .digest('base64'),
      labels: JSON.stringify(request),
    });
    const awaitRetry = (lease: Lease, outcome: Outcome, asked?: Headers): (() => Promise<void>) =>
      waits.add(retryId(retries + 1), lease, outcome, retryDelayMs(retries, asked) + RETRY_MARGIN_MS);
    /** An SDK drops the body of an error that it will retry, and reads the body of one that it will throw. */
    const watchError = (lease: Lease, response: Response, outcome: Outcome): Response => {
      const stopWaiting = awaitRetry(lease, outcome, response.headers);
      return watchResponse(
        response,
        signal,
        (chunk) => chunk,
        async (end) => end === 'dropped' || stopWaiting(),
      );
    };

    let lease = retries > 0 ? waits.take(retryId(retries)) : undefined;
    try {
      if (lease) {
        const decision = await lease.next({ estimate, dimensions: request.dimensions });
        if (!decision.ok) return watchError(lease, problemResponse(decision), 'failed');
      } else {
        const opened = await openLease(commands, request, signal);
        if (!(opened instanceof Lease)) return problemResponse(opened);
        lease = opened;
      }
      signal?.throwIfAborted();
    } catch (error) {
      await lease?.release('The attempt was not dispatched');
      // Thrown, it would be retried and then reported as a failure to connect to the provider.
      if (error instanceof EarmarkError) return problemResponse(error.problem);
      throw error;
    }

    const { decision, dimensions } = lease.admission;
    const body = call?.rewrite(decision === 'DEGRADE' ? dimensions?.model : undefined, lease.maxOutputTokens);
    headers.delete('content-length');
    let response: Response;
    try {
      response = await send(input, body === undefined ? content.init : { ...init, headers, body });
    } catch (error) {
      // An SDK's timeout, which it retries, looks the same from here as its caller's abort.
      const outcome = neverConnected((error as Error).cause) ? 'declined' : signal?.aborted ? 'cancelled' : 'failed';
      await lease.charge({ outcome });
      awaitRetry(lease, outcome);
      throw error;
    }
    if (!response.ok) {
      await lease.charge({ outcome: outcomeOf(response.status) });
      return watchError(lease, response, outcomeOf(response.status));
    }

    const streams = response.headers.get('content-type')?.includes('text/event-stream');
    const meter = streams ? new EventMeter(call?.addsUsageChunk ?? false) : new JsonMeter();
    const held = lease;
    return watchResponse(
      response,
      signal,
      (chunk) => (call ? meter.read(chunk) : chunk),
      async (end) => {
        const report = meter.report(end === 'read' ? undefined : end === 'broken' ? 'interrupted' : 'cancelled');
        if (streams || end !== 'broken') return held.settle(call || end !== 'read' ? report : {});
        // Anthropic's SDK retries a plain response that breaks off.
        await held.charge(report);
        return void awaitRetry(held, 'interrupted');
      },
    );
  };
}
