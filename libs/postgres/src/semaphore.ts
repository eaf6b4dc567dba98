import { Fault } from '#contracts/problem';
import { Lines, Shares } from '#domain/shares';

const WAITING_ROOM = 2000;
const MAX_WAIT_MS = 30_000;

interface Waiter {
  readonly party: string;
  readonly weight: number;
  readonly start: () => void;
}

/** The party of Earmark's own jobs and the operator's. It may fill the semaphore. */
const OWN = '';

/**
 * Lets a few jobs run at once, and no party have more than its share of them. The rest queue, parties taking turns, and
 * get `overloaded` if their party's line is too long or too slow.
 */
export class Semaphore {
  private readonly overloaded: Fault;
  private readonly running: Shares;
  private readonly waiting = new Shares(WAITING_ROOM);
  private readonly lines = new Lines<Waiter>();

  constructor(
    private readonly size: number,
    jobsName: string,
  ) {
    this.running = new Shares(size);
    this.overloaded = new Fault('overloaded', `Too many ${jobsName} are under way. Send this one again.`);
  }

  async run<Result>(job: () => Promise<Result>, party = OWN, weight = 1): Promise<Result> {
    await this.acquire(party, weight);
    try {
      return await job();
    } finally {
      this.running.add(party, -weight);
      this.startNext();
    }
  }

  hasWaiting(party: string): boolean {
    return this.lines.lengthOf(party) > 0;
  }

  private async acquire(party: string, weight: number): Promise<void> {
    if (!this.waiting.hasRoom(party)) throw this.overloaded;
    const { lines, waiting } = this;
    await new Promise<void>((resolve, reject) => {
      const leave = (): void => {
        clearTimeout(timer);
        lines.remove(party, waiter);
        waiting.add(party, -1);
      };
      const timer = setTimeout(() => {
        leave();
        reject(this.overloaded);
        this.startNext();
      }, MAX_WAIT_MS);
      const waiter = { party, weight, start: (): void => resolve(leave()) };
      lines.push(party, waiter);
      waiting.add(party, 1);
      this.startNext();
    });
  }

  private startNext(): void {
    const { running, size } = this;
    const fits = ({ party, weight }: Waiter): boolean =>
      party === OWN ? running.total + weight <= size : running.hasRoom(party, weight);
    for (let waiter; running.total < size && (waiter = this.lines.peek(fits));) {
      running.add(waiter.party, waiter.weight);
      waiter.start();
    }
  }
}
