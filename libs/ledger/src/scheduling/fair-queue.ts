import { isAdmission } from '#domain/operation/command';
import type { Queued, Request } from './request.js';

export interface QueueLimits {
  /** Admissions in progress, over all tenants and for any one. */
  readonly admissions: number;
  readonly tenantAdmissions: number;
  /** Charges, endings and usage. They have room of their own, so a flood of reserves cannot shut them out. */
  readonly reports: number;
  readonly tenantReports: number;
}

export const QUEUE_LIMITS: QueueLimits = {
  admissions: 32_000,
  tenantAdmissions: 16_000,
  reports: 64_000,
  tenantReports: 48_000,
};

/** Jobs of one kind. Each tenant's are in order, and tenants take turns. */
class Turns<Job extends Queued> {
  private readonly lines = new Map<string, Job[]>();
  private readonly openByTenant = new Map<string, number>();
  size = 0;
  open = 0;

  constructor(
    private readonly limit: number,
    private readonly tenantLimit: number,
  ) {}

  hasRoomFor(tenantId: string): boolean {
    const own = this.openByTenant.get(tenantId) ?? 0;
    // Once the queue is full, a tenant with little in it still gets in, up to a second bound.
    return this.open < (own < this.tenantLimit / 100 ? this.limit * 1.25 : this.limit) && own < this.tenantLimit;
  }

  count(tenantId: string, change: 1 | -1): void {
    this.open += change;
    const own = (this.openByTenant.get(tenantId) ?? 0) + change;
    if (own > 0) this.openByTenant.set(tenantId, own);
    else this.openByTenant.delete(tenantId);
  }

  push(job: Job, first: boolean): void {
    const { tenantId } = job.request.command;
    const line = this.lines.get(tenantId);
    if (!line) this.lines.set(tenantId, [job]);
    else if (first) line.unshift(job);
    else line.push(job);
    this.size++;
  }

  take(limit: number, jobs: Job[]): void {
    let room = Math.min(limit, this.size);
    const everything = room === this.size;
    this.size -= room;
    while (room > 0) {
      const share = everything ? room : Math.ceil(room / this.lines.size);
      // A line that is not emptied goes to the back, and is met again in this same pass if there is room left.
      for (const [tenantId, line] of this.lines) {
        const taken = line.splice(0, Math.min(share, room));
        for (const job of taken) jobs.push(job);
        room -= taken.length;
        this.lines.delete(tenantId);
        if (line.length > 0) this.lines.set(tenantId, line);
        if (room === 0) break;
      }
    }
  }
}

/** Bounds the work that a node has accepted, and hands it out fairly. */
export class FairQueue<Job extends Queued> {
  private readonly admissions: Turns<Job>;
  private readonly reports: Turns<Job>;

  constructor(limits: QueueLimits) {
    this.admissions = new Turns(limits.admissions, limits.tenantAdmissions);
    this.reports = new Turns(limits.reports, limits.tenantReports);
  }

  /** Jobs ready for a batch. */
  get size(): number {
    return this.admissions.size + this.reports.size;
  }

  /** Requests accepted and not yet answered, wherever they are. */
  get open(): number {
    return this.admissions.open + this.reports.open;
  }

  hasRoomFor(request: Request): boolean {
    return this.turnsOf(request).hasRoomFor(request.command.tenantId);
  }

  /** Counts a request in (1) or out (-1). */
  count(request: Request, change: 1 | -1): void {
    this.turnsOf(request).count(request.command.tenantId, change);
  }

  push(job: Job, first = false): void {
    this.turnsOf(job.request).push(job, first);
  }

  /** Up to `limit` reports, then as many admissions, and of each no more than the `share` of those waiting. */
  take(limit: number, share = 1): Job[] {
    const jobs: Job[] = [];
    this.reports.take(Math.min(limit, Math.ceil(this.reports.size * share)), jobs);
    this.admissions.take(Math.min(limit, Math.ceil(this.admissions.size * share)), jobs);
    return jobs;
  }

  private turnsOf({ command }: Request): Turns<Job> {
    return isAdmission(command) ? this.admissions : this.reports;
  }
}
