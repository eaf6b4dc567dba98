import { type Answer, EarmarkError, localAnswer } from './answer.js';
import type { Batcher } from './batcher.js';
import { DeliveryQueue, isRejected } from './delivery-queue.js';
import { JournalFolder } from './journal-folder.js';
import { JournalCapacity, operationKey } from './journal-capacity.js';
import type { Command } from './wire.js';

const MAX_ENTRY_CHARACTERS = 65_536;

export interface JournalOptions {
  folder: string;
  /** Charges and endings on disk, plus the room kept for open reservations. 20,000 by default. */
  maxEntries?: number;
}

/** Called with Earmark's answer, or with nothing when the command is safe on disk and will be sent later. */
type Respond = (answer: Answer | Promise<Answer> | undefined) => void;

interface Segment {
  readonly name: string;
  readonly entries: number;
  unanswered: number;
}

interface Entry {
  readonly command: Command;
  readonly segment: Segment;
  respond: Respond | undefined;
}

/** Keeps charges and endings on disk from before they are sent until Earmark has answered them. */
export class Journal {
  readonly capacity: JournalCapacity;
  private readonly folder: JournalFolder;
  private readonly queue: DeliveryQueue;
  private unwritten: { command: Command; json: string; respond: Respond }[] = [];
  private writing = false;
  /** Commands that Earmark has not answered yet. */
  backlog = 0;

  constructor(
    options: JournalOptions,
    private readonly batcher: Batcher,
    private readonly report: (error: Error) => void,
  ) {
    this.capacity = new JournalCapacity(options.maxEntries ?? 20_000);
    this.queue = new DeliveryQueue(batcher, report);
    this.folder = new JournalFolder(options.folder);
    for (const { name, commands } of this.folder.recover(report)) {
      this.capacity.add(commands.length);
      this.backlog += commands.length;
      const segment = { name, entries: commands.length, unanswered: commands.length };
      for (const command of commands) this.dispatch({ command, segment, respond: undefined });
    }
  }

  /** Sends a reserve or an attempt, if there is room to record what it will use. */
  async admit(command: Command): Promise<Answer> {
    const refuse = (why: string): Answer =>
      localAnswer(503, 'overloaded', `The journal ${this.folder.path} ${why}`, true);
    try {
      if (!this.folder.writable) await this.folder.prepare();
    } catch (error) {
      return refuse(`cannot be written: ${(error as Error).message}`);
    }
    const key = operationKey(command);
    const entries = command.command === 'reserve' ? 2 : 1;
    if (!this.capacity.claim(key, entries)) return refuse(`is full (${this.capacity.maxEntries} entries)`);
    let answer: Answer | undefined;
    try {
      return (answer = await this.batcher.send(command));
    } finally {
      if (answer?.status === 201) this.capacity.keepUntil(key, (answer.body as { expires_at?: string }).expires_at);
      else this.capacity.unclaim(key, entries);
    }
  }

  /** A command that cannot be kept is still sent, and its caller gets whatever comes of that. */
  record(command: Command): Promise<Answer | undefined> {
    return new Promise((respond) => {
      const json = JSON.stringify(command);
      if (!this.capacity.take(command)) return respond(this.batcher.send(command));
      if (json.length > MAX_ENTRY_CHARACTERS) {
        // It has used up its operation's claim all the same, and takes no place on the disk.
        this.capacity.add(-1);
        return respond(this.batcher.send(command));
      }
      this.backlog++;
      // A copy, so that what is sent is what was written, whatever the caller does with its objects.
      this.unwritten.push({ command: JSON.parse(json) as Command, json, respond });
      if (!this.writing) setImmediate(() => void this.writeAll());
      this.writing = true;
    });
  }

  /** Whatever arrives during one write shares the next, and its fsyncs. */
  private async writeAll(): Promise<void> {
    while (this.unwritten.length > 0) {
      const group = this.unwritten;
      this.unwritten = [];
      try {
        const name = await this.folder.write(group.map(({ json }) => `${json}\n`).join(''));
        const segment = { name, entries: group.length, unanswered: group.length };
        for (const { command, respond } of group) this.dispatch({ command, segment, respond });
      } catch (error) {
        this.capacity.add(-group.length);
        this.backlog -= group.length;
        for (const { command, respond } of group) respond(this.batcher.send(command));
        this.report(error as Error);
      }
    }
    this.writing = false;
  }

  private dispatch(entry: Entry): void {
    this.queue.add({
      command: entry.command,
      delayed: () => {
        entry.respond?.(undefined);
        entry.respond = undefined;
      },
      answered: async (answer) => {
        await this.conclude(entry, answer).catch(this.report);
        this.backlog--;
      },
    });
  }

  private async conclude({ command, segment, respond }: Entry, answer: Answer): Promise<void> {
    if (respond) respond(answer);
    else if (isRejected(command, answer)) {
      this.report(new EarmarkError(answer, command));
      await this.folder.setAside({ command, problem: answer.body });
    }
    if (--segment.unanswered > 0) return;
    await this.folder.remove(segment.name);
    this.capacity.add(-segment.entries);
  }

  /** Stops sending. What is unanswered stays on disk for the next process. */
  close(): void {
    this.queue.close();
  }
}
