import type { Outcome } from '#contracts/commands';
import { hostedToolCounts } from '#contracts/hosted-tools';
import type { Usage } from '#contracts/usage';
import { type Fields, isFields, parseJson, textOf } from '../fields.js';
import { type Description, type HeaderReader, isLimited, type Route } from '../protocol.js';
import { reasonsUnasked } from '../reasoning-models.js';
import { AwsEvents } from './aws-events.js';
import { type BodyReader, NO_BYTES } from './body-reader.js';
import { BulkyJsonBody, JsonBody } from './json-body.js';
import { ServerEvents } from './server-events.js';
import { BILLING_FIELDS, Tally } from './tally.js';

/** The fields of a charge or a settlement that come from the response. With no usage, Earmark charges the estimate. */
export interface Report {
  readonly outcome: Outcome;
  readonly usage?: Usage;
  readonly provider_usage?: Record<string, unknown>;
  readonly estimated?: true;
  readonly provider_request_id?: string;
}

/** How a call ended for its host, if not by reading the response to its end. `declined` is a failure to connect. */
export type Cut = 'interrupted' | 'cancelled' | 'failed' | 'declined';

/** The request, as it was sent. */
export interface Sent {
  readonly route: Route | undefined;
  readonly description: Description;
  readonly estimate: Usage;
  readonly model: string | undefined;
  /** The most output tokens of all its answers. */
  readonly mostOutput: number | undefined;
  /** Code that reads `choices[0]` of every chunk would break on a usage chunk that it did not ask for. */
  readonly hidesUsageChunk: boolean;
}

/** Output that is out of sight is counted by the time that it took. */
export const UNSEEN_TOKENS_PER_SECOND = 50;
const BYTES_PER_TOKEN = 4;
const REQUEST_ID_HEADERS = ['x-request-id', 'request-id', 'x-amzn-requestid', 'apim-request-id'];
const USABLE_ID = /^[ -~]{1,256}$/;

/** A provider that turns a call away has done no work. After any other error, it may have. */
function outcomeOf(status: number): 'declined' | 'failed' {
  return (status < 500 && status !== 408) || status === 503 || status === 529 ? 'declined' : 'failed';
}

/** Watches a response go by, and says what to charge for it. */
export class Meter {
  private readonly tally: Tally;
  private reader: BodyReader | undefined;
  private requestId: string | undefined;
  private succeeded = false;
  private bytes = 0;
  /** The response is a stream of events. */
  streams = false;

  constructor(private readonly sent: Sent) {
    const { output } = sent.description;
    this.tally = new Tally((isLimited(output) && output.answers) || 1);
  }

  /** A meter for a later look at the same background response. */
  forPoll(): Meter {
    const meter = new Meter({ ...this.sent, description: { ...this.sent.description, streams: false } });
    meter.requestId = this.requestId;
    return meter;
  }

  begin(status: number, headers: HeaderReader): void {
    const { route, description, hidesUsageChunk } = this.sent;
    this.requestId ??= REQUEST_ID_HEADERS.map((name) => textOf(headers.get(name))).find(Boolean);
    this.succeeded = status < 300;
    if (!this.succeeded) this.tally.outcome = outcomeOf(status);
    if (!this.succeeded) return;
    route?.readHeaders?.(headers, this.tally);
    const type = headers.get('content-type')?.toLowerCase() ?? '';
    const isAws = type.includes('vnd.amazon.eventstream');
    this.streams = isAws || type.includes('event-stream') || (description.streams === true && !type.includes('json'));
    if (!route || type.startsWith('audio/')) return;
    if (isAws) this.reader = new AwsEvents(this.onMessage);
    else if (this.streams) this.reader = new ServerEvents(this.onData, hidesUsageChunk);
    else this.reader = route.bulky ? new BulkyJsonBody(BILLING_FIELDS, this.onBody) : new JsonBody(this.onBody);
  }

  /** Returns the bytes to pass on. */
  read(chunk: Uint8Array): Uint8Array {
    this.bytes += chunk.length;
    return this.reader?.read(chunk) ?? chunk;
  }

  /** No more bytes will be read. Returns those that are still to be passed on. */
  end(): Uint8Array {
    const rest = this.reader?.end() ?? NO_BYTES;
    this.reader = undefined;
    return rest;
  }

  private readonly onMessage = (message: unknown): void => {
    if (isFields(message)) this.sent.route?.read(message, this.tally);
  };

  private readonly onData = (data: string): boolean => {
    if (data.trimEnd() === '[DONE]') this.tally.ended = this.tally.usageIsFinal = true;
    const event = parseJson(data);
    this.onMessage(event);
    const { usage, choices = [], error } = (event ?? {}) as Fields;
    return this.sent.hidesUsageChunk && isFields(usage) && !error && (choices as unknown[] | null)?.length === 0;
  };

  private readonly onBody = (body: unknown): void => {
    if (body === undefined) return;
    // Gemini streams an array unless it is asked for events.
    for (const message of Array.isArray(body) ? body : [body]) this.onMessage(message);
    this.tally.ended = this.tally.usageIsFinal = true;
  };

  /** The id in the response's body. */
  get responseId(): string | undefined {
    return textOf(this.tally.billing.id ?? this.tally.billing.responseId);
  }

  /** Whether the provider is still working on it in the background, so that its usage will come with a later poll. */
  get pending(): boolean {
    return this.sent.description.background === true && this.tally.unfinished;
  }

  /** Whether a poll has shown the end of the work. */
  get finished(): boolean {
    return this.tally.allStopped && !this.tally.unfinished;
  }

  /** The size of the conversation that a later request can continue from this response. */
  get storedTokens(): number | undefined {
    const { input, output } = this.tally.reported;
    return this.isMeasured && input > 0 ? input + output : undefined;
  }

  private get isMeasured(): boolean {
    const { usageIsFinal, unfinished, hasUsage, countsOneSide } = this.tally;
    return usageIsFinal && !unfinished && hasUsage && !(countsOneSide && isLimited(this.sent.description.output));
  }

  private get counts(): Record<string, number> {
    return { ...hostedToolCounts(this.tally.tools), ...this.tally.counts };
  }

  /** The input, and the output as far as it is known. Undefined if no more is known than at admission. */
  usageSoFar(elapsedMs: number): Usage | undefined {
    const { description, estimate, model, mostOutput = Infinity } = this.sent;
    const { output } = description;
    const { tally } = this;
    if (!isLimited(output)) {
      const hasInput = tally.outcome === 'failed' && 'output_tokens' in output.likely;
      return hasInput ? { input_tokens: estimate.input_tokens, output_tokens: 0 } : undefined;
    }
    const names = [model, tally.billing.model, tally.billing.modelVersion];
    const reasons = output.reasons ?? names.some((name) => reasonsUnasked(textOf(name) ?? ''));
    const isCutBody = !this.streams && !tally.ended;
    const wasWorking = tally.outcome !== 'failed' && !description.deferredTier;
    const isUnseen = wasWorking && (reasons || (isCutBody && !description.streams));
    const tokens = Math.max(
      tally.outputSeen,
      isCutBody && this.succeeded ? this.bytes / BYTES_PER_TOKEN : 0,
      isUnseen ? Math.floor(elapsedMs / 1000) * UNSEEN_TOKENS_PER_SECOND : 0,
    );
    return {
      ...estimate,
      ...this.counts,
      input_tokens: Math.max(Number(estimate.input_tokens), tally.reported.input),
      output_tokens: Math.max(Math.min(Math.ceil(tokens), mostOutput), tally.reported.output),
    };
  }

  /** `elapsedMs` is how long ago the request was sent. */
  report(elapsedMs: number, cut?: Cut): Report {
    const { tally, counts } = this;
    const { output, deferredTier } = this.sent.description;
    const billing = { ...tally.billing, ...(deferredTier && { service_tier: deferredTier }) };
    const isWhole = tally.ended || (!cut && (tally.allStopped || !this.streams || !isLimited(output)));
    const outcome = tally.outcome ?? (isWhole ? 'complete' : (cut ?? 'interrupted'));
    const id = [this.requestId, this.responseId].find((it) => USABLE_ID.test(it ?? ''));
    const known: Report = { outcome, ...(id && { provider_request_id: id }) };
    const counted = Object.keys(counts).length > 0;

    if (outcome === 'declined') return known;
    if (this.isMeasured) return { ...known, provider_usage: billing, ...(counted && { usage: counts }) };
    if (!isLimited(output) && this.succeeded && (counted || output.exact)) {
      return { ...known, usage: counted ? counts : output.likely };
    }
    const usage = this.usageSoFar(elapsedMs);
    if (!usage) return known;
    if (tally.reported.input === 0) return { ...known, usage, estimated: true };
    const floors = { ...counts, output_tokens: usage.output_tokens };
    return { ...known, provider_usage: billing, usage: floors, estimated: true };
  }
}
