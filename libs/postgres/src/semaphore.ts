import { Semaphore as UnboundedSemaphore, type SemaphoreInterface, withTimeout } from 'async-mutex';
import { Fault } from '#contracts/problem';

const MAX_WAITING = 1000;
const MAX_WAIT_MS = 30_000;

/** Lets a few jobs run at once. The rest queue in order, and get `overloaded` if the queue is too long or too slow. */
export class Semaphore {
  private readonly overloaded: Fault;
  private readonly permits: SemaphoreInterface;
  private jobs = 0;

  constructor(
    private readonly size: number,
    jobsName: string,
  ) {
    this.overloaded = new Fault('overloaded', `Too many ${jobsName} are under way. Send this one again.`);
    this.permits = withTimeout(new UnboundedSemaphore(size), MAX_WAIT_MS, this.overloaded);
  }

  async run<Result>(job: () => Promise<Result>): Promise<Result> {
    if (this.jobs >= this.size + MAX_WAITING) throw this.overloaded;
    this.jobs++;
    return this.permits.runExclusive(() => job()).finally(() => this.jobs--);
  }
}
