import type { Lease } from './lease.js';
import { type Meter, polledResponse } from './metering.js';
import { watchResponse } from './watched-response.js';

const MAX_SIZES = 10_000;
/** A background response that its caller has not polled for this long is polled here. */
const POLL_MS = 30_000;
const GIVE_UP_MS = 24 * 3_600_000;

/** A response that the provider is still working on. */
export interface BackgroundResponse {
  readonly lease: Lease;
  readonly meter: Meter;
  readonly elapsedMs: () => number;
  readonly retrieve: (signal: AbortSignal) => Promise<Response>;
}

/** What the client knows of the responses that providers keep: their sizes, and which are still being worked on. */
export class StoredResponses {
  private readonly sizes = new Map<string, number>();
  private readonly pending = new Map<string, BackgroundResponse & { timer: NodeJS.Timeout }>();

  readonly sizeOf = (id: string): number | undefined => this.sizes.get(id);

  noteSize({ responseId, storedTokens }: Meter): void {
    if (responseId === undefined || storedTokens === undefined) return;
    this.sizes.set(responseId, storedTokens);
    if (this.sizes.size > MAX_SIZES) this.sizes.delete(this.sizes.keys().next().value!);
  }

  /** Keeps the reservation open until a poll shows the response's end. */
  follow(id: string, response: BackgroundResponse): void {
    void this.abandon(id);
    this.pending.set(id, { ...response, timer: setTimeout(() => void this.poll(id), POLL_MS).unref() });
  }

  /** Reads the answer to a free request, if it is a poll of a pending response. */
  watch(path: string, response: Response, signal: AbortSignal | undefined): Response {
    const id = polledResponse(path);
    const pending = id === undefined ? undefined : this.pending.get(id);
    if (!pending || !response.ok) return response;
    pending.timer.refresh();
    const meter = pending.meter.forPoll();
    meter.begin(response.status, response.headers);
    return watchResponse(response, signal, meter, async () => {
      if (!meter.finished) return;
      this.remove(id!);
      this.noteSize(meter);
      await pending.lease.settle(meter.report(pending.elapsedMs()));
    });
  }

  private async poll(id: string): Promise<void> {
    const { retrieve, elapsedMs, timer } = this.pending.get(id)!;
    if (elapsedMs() > GIVE_UP_MS) return this.abandon(id);
    timer.refresh();
    try {
      const response = await retrieve(AbortSignal.timeout(POLL_MS));
      await this.watch(`/responses/${id}`, response, undefined).arrayBuffer();
      if (response.status === 404) await this.abandon(id);
    } catch {
      // The next poll may get through, and the last one leaves the estimate.
    }
  }

  /** Settles at the estimate. */
  private async abandon(id: string): Promise<void> {
    const pending = this.remove(id);
    if (!pending) return;
    const { provider_request_id } = pending.meter.report(0);
    await pending.lease.settle({ outcome: 'interrupted', provider_request_id });
  }

  private remove(id: string): BackgroundResponse | undefined {
    const pending = this.pending.get(id);
    clearTimeout(pending?.timer);
    this.pending.delete(id);
    return pending;
  }

  abandonAll(): void {
    for (const id of this.pending.keys()) void this.abandon(id);
  }
}
