import { isAdmission } from '#domain/operation/command';
import { Lines, Shares } from '#domain/shares';
import type { Queued, Request } from './request.js';

/** How many places there are for commands in progress. A tenant gets its share of them, which is at most half. */
export interface QueueLimits {
  readonly admissions: number;
  /** Charges, endings and usage. They have room of their own, so a flood of reserves cannot shut them out. */
  readonly reports: number;
}

export const QUEUE_LIMITS: QueueLimits = { admissions: 32_000, reports: 96_000 };

/** A command takes one place for each so many characters. One that takes several is large. */
const PLACE_SIZE = 2048;

/** A batch takes no more large jobs once those that it has are, between them, this many characters over that. */
const LARGE_PER_BATCH = 128 << 10;

/** Makes the test of whether each job in turn may join one batch, by its size. A small one always may. */
export function batchRoom(): (size: number) => boolean {
  let left = LARGE_PER_BATCH;
  return (size) => {
    if (size <= PLACE_SIZE) return true;
    if (left <= 0) return false;
    left -= size - PLACE_SIZE;
    return true;
  };
}

const placesOf = ({ size }: Request): number => Math.ceil(size / PLACE_SIZE);

/** A tenant is busy once it has more than a few places, and floods the node once it has many. Either lasts until it has none. */
const FEW_PLACES = 16;
const MANY_PLACES = 128;

/** The admissions, or the reports. */
interface Kind<Job> {
  readonly lines: Lines<Job>;
  readonly places: Shares;
  readonly busy: Set<string>;
  readonly flooding: Set<string>;
}

const newKind = <Job>(places: number): Kind<Job> => ({
  lines: new Lines(),
  places: new Shares(places),
  busy: new Set(),
  flooding: new Set(),
});

/** Bounds the work that a node has accepted, and hands it out with the tenants taking turns. */
export class FairQueue<Job extends Queued> {
  private readonly admissions: Kind<Job>;
  private readonly reports: Kind<Job>;
  /** Requests accepted and not yet answered, wherever they are. */
  open = 0;

  constructor(limits: QueueLimits) {
    this.admissions = newKind(limits.admissions);
    this.reports = newKind(limits.reports);
  }

  /** Jobs ready for a batch. */
  get size(): number {
    return this.admissions.lines.size + this.reports.lines.size;
  }

  hasRoomFor(request: Request): boolean {
    return this.kindOf(request).places.hasRoom(request.command.tenantId, placesOf(request));
  }

  /** Counts a request in (1) or out (-1). */
  count(request: Request, change: 1 | -1): void {
    this.open += change;
    const { places, busy, flooding } = this.kindOf(request);
    const { tenantId } = request.command;
    const held = places.add(tenantId, change * placesOf(request));
    if (held === 0 && busy.delete(tenantId)) flooding.delete(tenantId);
    if (change < 0 || held <= FEW_PLACES) return;
    busy.add(tenantId);
    if (held > MANY_PLACES) flooding.add(tenantId);
  }

  push(job: Job, first = false): void {
    this.kindOf(job.request).lines.push(job.request.command.tenantId, job, first);
  }

  /** Up to `limit` reports, then as many admissions, and of each no more than the `share` of those waiting. */
  take(limit: number, share: number): Job[] {
    return [this.reports, this.admissions].flatMap(({ lines }) => {
      const fits = batchRoom();
      return lines.take(Math.min(limit, Math.ceil(lines.size * share)), ({ size }) => fits(size));
    });
  }

  /** Whether any tenant floods the node. */
  get flooded(): boolean {
    return this.admissions.flooding.size + this.reports.flooding.size > 0;
  }

  isBusy(tenantId: string): boolean {
    return this.admissions.busy.has(tenantId) || this.reports.busy.has(tenantId);
  }

  /** Up to `limit` small jobs of each kind, of the tenants that do not flood the node. */
  takeExpress(limit: number): Job[] {
    const kinds = [this.reports, this.admissions];
    const mayGo = ({ size }: Job, tenantId: string): boolean =>
      size <= PLACE_SIZE && !kinds.some(({ flooding }) => flooding.has(tenantId));
    return kinds.flatMap(({ lines }) => lines.take(limit, mayGo));
  }

  takeAll(): Job[] {
    return [this.reports, this.admissions].flatMap(({ lines }) => lines.take(Infinity, () => true));
  }

  private kindOf({ command }: Request): Kind<Job> {
    return isAdmission(command) ? this.admissions : this.reports;
  }
}
