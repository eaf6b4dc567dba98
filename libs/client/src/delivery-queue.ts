import { setTimeout as sleep } from 'node:timers/promises';
import { type Answer, EarmarkError, localAnswer, retryAfterMs } from './answer.js';
import { backoffMs, type Batcher } from './batcher.js';
import { operationKey } from './journal-capacity.js';
import type { Command } from './wire.js';

const MAX_PAUSE_MS = 60_000;
const CLOSED = localAnswer(503, 'ledger_unavailable', 'The client is closed');

export interface Delivery {
  readonly command: Command;
  /** Called after each failed try of this command, or of one that it waits behind. */
  delayed(failure: Answer): void;
  answered(answer: Answer): Promise<void> | void;
}

interface Queue {
  readonly deliveries: Delivery[];
  /** The answer to the last try, if it failed. */
  failure?: Answer;
  wake?: () => void;
}

/** Whether Earmark's last word on a write is a failure. Releasing a reservation that was never made is not one. */
export function isRejected(command: Command, { status }: Answer): boolean {
  return status >= 300 && !(command.command === 'release' && status === 404);
}

/** Sends writes until Earmark answers them, each operation's in order. Its pauses do not keep the process alive. */
export class DeliveryQueue {
  private readonly queues = new Map<string, Queue>();
  private pause: Promise<void> | undefined;
  private pauses = 0;
  private closed = false;

  constructor(
    private readonly batcher: Batcher,
    private readonly report: (error: Error) => void,
  ) {}

  /** Whether this command would wait behind another of its operation. */
  isBehind(command: Command): boolean {
    return this.queues.size > 0 && this.queues.has(operationKey(command));
  }

  /** `failure` is the answer to a try that was already made, so that the next one follows a pause. */
  add(delivery: Delivery, failure?: Answer): void {
    const key = operationKey(delivery.command);
    const queue = this.queues.get(key);
    if (!queue) return void this.deliver(key, { deliveries: [delivery], failure });
    queue.deliveries.push(delivery);
    if (queue.failure) delivery.delayed(queue.failure);
  }

  /** Ends the pause for this command's operation. */
  retryNow(command: Command): void {
    const queue = this.queues.get(operationKey(command));
    if (!queue) return;
    queue.failure = undefined;
    queue.wake?.();
  }

  close(): void {
    this.closed = true;
  }

  private async deliver(key: string, queue: Queue): Promise<void> {
    this.queues.set(key, queue);
    const { deliveries } = queue;
    for (let next = deliveries[0]; next; next = deliveries[0]) {
      if (queue.failure) {
        for (const delivery of deliveries) delivery.delayed(queue.failure);
        const pause = (this.pause ??= this.backOff(queue.failure, next.command));
        await new Promise<void>((resolve) => void pause.then((queue.wake = resolve)));
      }
      if (this.closed) break;
      const answer = await this.batcher.send(next.command, 0);
      // A bad key says nothing about the command, which a restart with a good key will deliver.
      queue.failure = answer.status >= 500 || answer.status === 401 ? answer : undefined;
      if (queue.failure) continue;
      this.pauses = 0;
      deliveries.shift();
      await next.answered(answer);
    }
    for (const delivery of deliveries) delivery.delayed(CLOSED);
    this.queues.delete(key);
  }

  /** One pause shared by all operations, so that a backlog is retried in full batches. */
  private async backOff(answer: Answer, command: Command): Promise<void> {
    if (this.pauses++ === 0 && answer.status === 401) this.report(new EarmarkError(answer, command));
    await sleep(Math.min(Math.max(retryAfterMs(answer), backoffMs(this.pauses)), MAX_PAUSE_MS), 0, { ref: false });
    this.pause = undefined;
  }
}
