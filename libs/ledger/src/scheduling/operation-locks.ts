import { isAdmission } from '#domain/operation/command';
import type { Queued, Request } from './request.js';

/** Lets one request at a time work on each operation, or on each tree of envelopes. The others wait here in line. */
export class OperationLocks<Job extends Queued> {
  /** A key is present while it is locked. */
  private readonly lines = new Map<string, Job[] | undefined>();
  private readonly held = new Map<Request, string>();

  constructor(private readonly resume: (job: Job) => void) {}

  /** If another request has the lock, the job is resumed once it has been handed it. Reports go ahead of admissions. */
  acquire(key: string, job: Job): boolean {
    const { request } = job;
    if (this.held.get(request) === key) return true;
    this.release(request);
    if (!this.lines.has(key)) {
      this.lines.set(key, undefined);
      this.held.set(request, key);
      return true;
    }
    const line = this.lines.get(key) ?? [];
    const place = isAdmission(request.command) ? -1 : line.findIndex((other) => isAdmission(other.request.command));
    line.splice(place < 0 ? line.length : place, 0, job);
    this.lines.set(key, line);
    return false;
  }

  release(request: Request): void {
    const key = this.held.get(request);
    if (key === undefined) return;
    this.held.delete(request);
    const next = this.lines.get(key)?.shift();
    if (!next) {
      this.lines.delete(key);
      return;
    }
    this.held.set(next.request, key);
    this.resume(next);
  }

  /** Takes out every job that waits for a lock. */
  evict(): Job[] {
    return [...this.lines.values()].flatMap((line) => line?.splice(0) ?? []);
  }
}
