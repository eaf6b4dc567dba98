import { type Answer, EarmarkError, localAnswer } from './answer.js';
import type { Batcher } from './batcher.js';
import { DeliveryQueue, isRejected } from './delivery-queue.js';
import type { Command, Problem } from './wire.js';

const MAX_WRITES = 20_000;
const MAX_CHARACTERS = 16 * 1024 * 1024;
/** How long kept writes stop a process that has no other work from ending. */
const LINGER_MS = 120_000;
const KEPT = 'The client keeps this write in memory, and goes on trying';

function withNote(answer: Answer, note: string): Answer {
  const problem = answer.body as Problem;
  return { ...answer, body: { ...problem, detail: `${problem.detail}. ${note}` } };
}

/** Without a journal: keeps in memory the charges and endings that could not be delivered, and sends them later. */
export class KeptWrites {
  private queue: DeliveryQueue;
  /** Each kept command, as JSON. */
  private readonly kept = new Set<string>();
  private characters = 0;
  private linger: NodeJS.Timeout | undefined;

  constructor(
    private readonly batcher: Batcher,
    private readonly report: (error: Error) => void,
  ) {
    this.queue = new DeliveryQueue(batcher, report);
  }

  get backlog(): number {
    return this.kept.size;
  }

  /** Memory does not outlive the process, so the caller is given the failure even though the write is kept. */
  async record(command: Command): Promise<Answer> {
    const failure = this.queue.isBehind(command) ? undefined : await this.batcher.send(command);
    if (failure && failure.status < 500) return failure;
    const json = JSON.stringify(command);
    this.queue.retryNow(command);
    const isKept = this.kept.has(json);
    if (!isKept && this.kept.size < MAX_WRITES && this.characters + json.length <= MAX_CHARACTERS) {
      return this.keep(json, failure);
    }
    const answer = failure ?? (await this.batcher.send(command));
    if (answer.status < 500) return answer;
    return withNote(answer, isKept ? KEPT : `It is not kept, because ${this.kept.size} writes are already waiting`);
  }

  private keep(json: string, failure: Answer | undefined): Promise<Answer> {
    if (this.kept.size === 0) {
      this.linger = setTimeout(() => {}, LINGER_MS);
      process.on('beforeExit', this.close);
    }
    this.kept.add(json);
    this.characters += json.length;
    const command = JSON.parse(json) as Command;
    return new Promise((respond) => {
      let callerWaits = true;
      const delayed = (answer: Answer): void => {
        if (callerWaits) respond(withNote(answer, KEPT));
        callerWaits = false;
      };
      const answered = (answer: Answer): void => {
        this.forget(json);
        if (callerWaits) respond(answer);
        else if (isRejected(command, answer)) this.report(new EarmarkError(answer, command));
      };
      this.queue.add({ command, delayed, answered }, failure);
    });
  }

  private forget(json: string): void {
    if (this.kept.delete(json)) this.characters -= json.length;
    if (this.kept.size > 0) return;
    clearTimeout(this.linger);
    process.off('beforeExit', this.close);
  }

  /** Gives up what is kept, and reports each write. */
  readonly close = (): void => {
    this.queue.close();
    this.queue = new DeliveryQueue(this.batcher, this.report);
    const answer = localAnswer(503, 'ledger_unavailable', 'The client ended before it could deliver this write');
    for (const json of this.kept) {
      this.forget(json);
      this.report(new EarmarkError(answer, JSON.parse(json) as Command));
    }
  };
}
