import { isAdmission } from '#domain/operation/command';
import { ByStream } from './by-stream.js';
import type { Queued, Request } from './request.js';

/** Lets one request at a time work on each operation, or on each tree of envelopes. The others wait here in line. */
export class OperationLocks<Job extends Queued> {
  /** An operation has a line, perhaps empty, while it is locked. */
  private readonly lines = new ByStream<Job[]>();

  constructor(private readonly resume: (job: Job) => void) {}

  /** If another request has the lock, the job is resumed once it has been handed it. Reports go ahead of admissions. */
  acquire(operationId: string, job: Job): boolean {
    const { request } = job;
    if (request.lock === operationId) return true;
    this.release(request);
    const line = this.lines.get(request.command.tenantId, operationId);
    if (!line) {
      this.lines.set(request.command.tenantId, operationId, []);
      request.lock = operationId;
      return true;
    }
    const place = isAdmission(request.command) ? -1 : line.findIndex((other) => isAdmission(other.request.command));
    line.splice(place < 0 ? line.length : place, 0, job);
    return false;
  }

  release(request: Request): void {
    const { lock, command } = request;
    if (lock === undefined) return;
    request.lock = undefined;
    const next = this.lines.get(command.tenantId, lock)?.shift();
    if (!next) return this.lines.delete(command.tenantId, lock);
    next.request.lock = lock;
    this.resume(next);
  }

  /** Takes out every job that waits for a lock. */
  evict(): Job[] {
    return this.lines.values().flatMap((line) => line.splice(0));
  }
}
