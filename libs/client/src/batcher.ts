import { type Answer, mayHaveCommitted, localAnswer, retryAfterMs } from './answer.js';
import type { Transport } from './transport.js';
import type { Command, Problem } from './wire.js';

// Several smaller batches in flight keep the client, the node and the database busy at the same time.
const BATCH_COMMANDS = 128;
const BATCH_CHARACTERS = 256 * 1024;
const BATCHES_IN_FLIGHT = 8;
const MAX_PENDING = 50_000;
const FIRST_BACKOFF_MS = 100;
const MAX_BACKOFF_MS = 3000;
/** Far more than Earmark accepts. It keeps a wrong `wait_ms` from upsetting a timer before Earmark can say so. */
const MAX_WAIT_MS = 3_600_000;
/** How long Earmark keeps a call with no `wait_ms` whose room is held by others. */
const HELD_ROOM_WAIT_MS = 30_000;

export interface RetryLimits {
  retries: number;
  timeoutMs: number;
}

interface Pending {
  readonly operationId: string;
  readonly json: string;
  waitMs: number;
  readonly retries: number;
  deadlineMs: number;
  readonly resolve: (answer: Answer) => void;
  tries: number;
  /** The newest answer to a try that may have taken effect. A later "not now" must not hide it. */
  commitUnknown: Answer | undefined;
  /** The same operation's next command, which starts when this one is answered. */
  next: Pending | undefined;
}

export function backoffMs(failures: number): number {
  return Math.min(FIRST_BACKOFF_MS * 2 ** (failures - 1), MAX_BACKOFF_MS) * (0.5 + Math.random() / 2);
}

/** Sends the commands of one turn of the event loop together, and retries each one with its ids unchanged. */
export class Batcher {
  private readonly queue: Pending[] = [];
  private readonly newest = new Map<string, Pending>();
  private pending = 0;
  private inFlight = 0;
  private scheduled = false;

  constructor(
    private readonly transport: Transport,
    private readonly limits: RetryLimits,
  ) {}

  get idle(): boolean {
    return this.pending === 0;
  }

  send(command: Command, retries = this.limits.retries): Promise<Answer> {
    return new Promise((resolve) => {
      const admits = command.command === 'reserve' || command.command === 'attempt';
      // Admissions stop at half the bound, which leaves room to end what was admitted.
      if (this.pending >= (admits ? MAX_PENDING / 2 : MAX_PENDING)) {
        return resolve(
          localAnswer(503, 'overloaded', `${this.pending} commands are already waiting for Earmark`, true),
        );
      }
      const waitMs = admits && command.wait_ms! > 0 ? Math.min(command.wait_ms!, MAX_WAIT_MS) : 0;
      const item: Pending = {
        operationId: command.operation_id,
        json: JSON.stringify(command),
        waitMs,
        retries,
        deadlineMs: performance.now() + waitMs + (retries + 1) * this.limits.timeoutMs,
        resolve,
        tries: 0,
        commitUnknown: undefined,
        next: undefined,
      };
      this.pending++;
      const previous = this.newest.get(item.operationId);
      if (waitMs === 0) this.newest.set(item.operationId, item);
      if (previous && waitMs === 0) previous.next = item;
      else this.enqueue(item);
    });
  }

  private enqueue(item: Pending): void {
    // A batch is answered as a whole, so a command that may wait travels alone.
    if (item.waitMs > 0) return void this.post([item]);
    this.queue.push(item);
    this.schedule();
  }

  private schedule(): void {
    if (this.scheduled || this.queue.length === 0) return;
    this.scheduled = true;
    setImmediate(this.flush);
  }

  private readonly flush = (): void => {
    this.scheduled = false;
    const nowMs = performance.now();
    while (this.queue.length > 0 && this.inFlight < BATCHES_IN_FLIGHT) {
      const batch: Pending[] = [];
      let taken = 0;
      let characters = 0;
      for (const item of this.queue) {
        characters += item.json.length;
        if (batch.length === BATCH_COMMANDS || (taken > 0 && characters > BATCH_CHARACTERS)) break;
        taken++;
        if (item.deadlineMs > nowMs) batch.push(item);
        else
          this.finish(
            item,
            item.commitUnknown ?? localAnswer(503, 'overloaded', 'Earmark is not keeping up with this client', true),
          );
      }
      this.queue.splice(0, taken);
      if (batch.length === 0) continue;
      this.inFlight++;
      void this.post(batch).then(() => {
        this.inFlight--;
        this.schedule();
      });
    }
  };

  private async post(batch: Pending[]): Promise<void> {
    const { node } = this.transport;
    const { waitMs } = batch[0]!;
    const json = `{"hand_back_waits":${waitMs === 0},"commands":[${batch.map((item) => item.json).join(',')}]}`;
    let whole = await this.transport.exchange('/v1/batch', json, this.limits.timeoutMs + waitMs);
    if ((whole.status === 400 || whole.status === 413) && batch.length > 1) {
      // One command spoiled the body. Halving finds it, and its neighbours go through.
      const half = batch.length >> 1;
      await Promise.all([this.post(batch.slice(0, half)), this.post(batch.slice(half))]);
      return;
    }
    let { results } = whole.body as { results?: Answer[] };
    if (whole.status < 300 && results?.length !== batch.length) {
      whole = localAnswer(503, 'ledger_unavailable', 'The answer to a batch did not hold a result for each command');
      results = undefined;
    }
    this.conclude(batch, results ?? batch.map(() => whole), node);
  }

  /** Gives each command its answer, or sends it again. Those that failed together go again together. */
  private conclude(batch: readonly Pending[], answers: readonly Answer[], node: number): void {
    const again: Pending[] = [];
    let delayMs = 0;
    for (let index = 0; index < batch.length; index++) {
      const item = batch[index]!;
      const answer = answers[index]!;
      if (answer.status === 202 && item.waitMs === 0) {
        // It would wait for a throttling rule or for held room, and may then wait for the other.
        item.waitMs = Math.max((answer.body as { wait_ms: number }).wait_ms, HELD_ROOM_WAIT_MS);
        item.deadlineMs += item.waitMs;
        this.enqueue(item);
        continue;
      }
      if (answer.status < 500) {
        this.finish(item, answer);
        continue;
      }
      this.transport.leave(node);
      if (!answer.unsent && mayHaveCommitted(answer.body as Problem)) item.commitUnknown = answer;
      const pauseMs = Math.max(retryAfterMs(answer), backoffMs(++item.tries));
      if (item.tries > item.retries || performance.now() + pauseMs > item.deadlineMs) {
        this.finish(item, item.commitUnknown ?? { ...answer, unsent: true });
        continue;
      }
      again.push(item);
      delayMs = Math.max(delayMs, pauseMs);
    }
    if (again.length > 0) setTimeout(() => again.forEach((item) => this.enqueue(item)), delayMs);
  }

  private finish(item: Pending, answer: Answer): void {
    this.pending--;
    if (item.next) this.enqueue(item.next);
    else if (this.newest.get(item.operationId) === item) this.newest.delete(item.operationId);
    item.resolve(answer);
  }
}
