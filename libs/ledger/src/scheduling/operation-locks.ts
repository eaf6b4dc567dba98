import { isAdmission } from '#domain/operation/command';
import type { Job } from './request.js';

/** One command at a time for each operation, or for each tree of envelopes. The others wait here, out of their neighbours' way. */
export class Claims {
  private readonly lines = new Map<string, Job[] | undefined>();

  constructor(private readonly resume: (job: Job) => void) {}

  /** If the key is taken, the job is resumed when it has been handed the key. Reports go first, so contention never starves one. */
  claim(key: string, job: Job): boolean {
    if (job.claim === key) return true;
    this.release(job);
    if (!this.lines.has(key)) {
      this.lines.set(key, undefined);
      job.claim = key;
      return true;
    }
    const line = this.lines.get(key) ?? [];
    const firstAdmission = isAdmission(job.command) ? -1 : line.findIndex(({ command }) => isAdmission(command));
    line.splice(firstAdmission < 0 ? line.length : firstAdmission, 0, job);
    this.lines.set(key, line);
    return false;
  }

  release(job: Job): void {
    const key = job.claim;
    if (key === undefined) return;
    job.claim = undefined;
    const next = this.lines.get(key)?.shift();
    if (!next) {
      this.lines.delete(key);
      return;
    }
    next.claim = key;
    this.resume(next);
  }

  /** Takes out every job that waits for a key. */
  evict(): Job[] {
    return [...this.lines.values()].flatMap((line) => line?.splice(0) ?? []);
  }
}
