import { Fault } from '#contracts/problem';

const MAX_LINE = 1000;
const MAX_WAIT_MS = 30_000;

/** Lets a few jobs run at once. The rest wait in order, in a line of bounded length and time. */
export class Semaphore {
  private readonly line = new Set<() => void>();

  constructor(
    private free: number,
    private readonly jobsName: string,
  ) {}

  async run<Result>(job: () => Promise<Result>): Promise<Result> {
    if (this.free > 0) this.free--;
    else await this.wait();
    try {
      return await job();
    } finally {
      const [next] = this.line;
      if (next) next();
      else this.free++;
    }
  }

  private wait(): Promise<void> {
    if (this.line.size >= MAX_LINE) throw this.overloaded();
    return new Promise((resolve, reject) => {
      const seat = (): void => {
        clearTimeout(deadline);
        this.line.delete(seat);
        resolve();
      };
      const deadline = setTimeout(() => {
        this.line.delete(seat);
        reject(this.overloaded());
      }, MAX_WAIT_MS);
      this.line.add(seat);
    });
  }

  private overloaded(): Fault {
    return new Fault('overloaded', `Too many ${this.jobsName} are under way. Send this one again.`);
  }
}
