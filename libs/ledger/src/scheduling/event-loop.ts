import { setImmediate as nextPass, setTimeout as sleep } from 'node:timers/promises';
import { Fault } from '#contracts/problem';
import { Lines, Shares } from '#domain/shares';
import { Headroom } from './headroom.js';

/** How long the work that had to wait may run in one pass of the event loop. A reserve needs about five passes. */
const SLICE_MS = 2;

/** The bytes of one party's requests that are handled without waiting in one pass, and what each counts besides its body. */
const PASS_BYTES = { shared: 64 << 10, alone: 1 << 20 };
const REQUEST_BYTES = 1024;

/** The node counts as shared for this long after a second party was heard from. */
const SHARED_MS = 60_000;

/** A piece of work that takes longer than this is followed by a rest, as a multiple of its length. */
const LONG_MS = 4 * SLICE_MS;
const REST_FACTOR = 2;

const WAITING_ROOM = 40_000;

interface Waiter {
  readonly party: string;
  readonly resume: () => void;
}

/** Node runs a tick that was queued by a microtask only once no microtask is left. */
const microtasksDone = (): Promise<void> => new Promise((resolve) => process.nextTick(resolve));

function* mapping<Item, Result>(items: Iterable<Item>, mapped: (item: Item) => Result): Generator<void, Result[]> {
  const results: Result[] = [];
  for (const item of items) {
    results.push(mapped(item));
    yield;
  }
  return results;
}

/** Shares the event loop. Small requests run at once. Large or many ones run a slice at a time, parties taking turns. */
export class EventLoop {
  readonly headroom = new Headroom();
  private readonly bytesThisPass = new Map<string, number>();
  private readonly lines = new Lines<Waiter>();
  private readonly waiting = new Shares(WAITING_ROOM);
  private readonly resting = new Set<string>();
  private serving = false;
  private lastParty: string | undefined;
  private sharedUntilMs = 0;

  /** Undefined if a request with a body of this size may be handled now. Otherwise it settles at the request's turn. */
  admit(party: string, bodyBytes: number): Promise<void> | undefined {
    const { bytesThisPass } = this;
    if (bytesThisPass.size === 0) setImmediate(() => bytesThisPass.clear());
    if (party !== (this.lastParty ?? party)) this.sharedUntilMs = performance.now() + SHARED_MS;
    this.lastParty = party;
    const before = bytesThisPass.get(party) ?? 0;
    const bytes = before + bodyBytes + REQUEST_BYTES;
    const fits = bytes <= PASS_BYTES.shared || (bytes <= PASS_BYTES.alone && !this.shared);
    bytesThisPass.set(party, fits ? bytes : before);
    if (fits) return undefined;
    if (this.waiting.hasRoom(party)) return this.turn(party);
    return Promise.reject(new Fault('overloaded', 'Too many requests are under way. Send this one again.'));
  }

  /** Settles at the party's turn. What the caller then does, up to its next wait for I/O, is timed as the party's. */
  turn(party: string): Promise<void> {
    return new Promise((resume) => {
      this.lines.push(party, { party, resume });
      this.waiting.add(party, 1);
      if (!this.serving) void this.serve();
    });
  }

  /** Runs the steps to their end, and waits for another turn after each slice. */
  async finish<Result>(party: string, steps: Iterator<void, Result>): Promise<Result> {
    for (let endMs = performance.now() + SLICE_MS; ;) {
      const step = steps.next();
      if (step.done) return step.value;
      if (performance.now() < endMs) continue;
      await this.turn(party);
      endMs = performance.now() + SLICE_MS;
    }
  }

  /** Maps the items in slices. */
  map<Item, Result>(party: string, items: Iterable<Item>, mapped: (item: Item) => Result): Promise<Result[]> {
    return this.finish(party, mapping(items, mapped));
  }

  private get shared(): boolean {
    return performance.now() < this.sharedUntilMs;
  }

  private async serve(): Promise<void> {
    const next = (): Waiter | undefined => this.lines.peek(({ party }) => !this.resting.has(party));
    this.serving = true;
    while (this.lines.size > 0) {
      await (next() ? nextPass() : sleep(1));
      const endMs = performance.now() + SLICE_MS;
      for (let waiter; performance.now() < endMs && (waiter = next());) await this.run(waiter);
    }
    this.serving = false;
  }

  private async run(waiter: Waiter): Promise<void> {
    const { party } = waiter;
    this.lines.remove(party, waiter);
    this.waiting.add(party, -1);
    const startMs = performance.now();
    waiter.resume();
    await microtasksDone();
    const tookMs = performance.now() - startMs;
    const restMs = Math.max(
      tookMs >= LONG_MS && this.shared ? tookMs * REST_FACTOR : 0,
      tookMs >= SLICE_MS / 2 ? this.headroom.restMs() : 0,
    );
    if (restMs === 0) return;
    this.resting.add(party);
    setTimeout(() => this.resting.delete(party), restMs);
  }
}
