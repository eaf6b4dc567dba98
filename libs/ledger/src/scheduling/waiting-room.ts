import { MAX_WAIT_MS } from '#contracts/commands';
import { type Check, isTooLarge } from '#domain/limits/check';
import type { Refusal } from '#domain/limits/refusal';
import type { Admission } from '#domain/operation/command';
import { Lines, Shares } from '#domain/shares';
import { type Queued, type Request, streamKey, WouldWait } from './request.js';

/** A tenant gets its share of the places, and may have so many of them in one line. */
const PLACES = 20_000;
const MAX_IN_LINE = 1000;

/** A permit or a hold may be freed on any node at any moment, so the head of a line is tried again this often. */
const POLL_MS = 25;
const MAX_SLEEP_MS = 250;

interface Waiter<Job> {
  readonly lineName: string;
  readonly deadline: NodeJS.Timeout;
  timedOut: boolean;
  nextTry: NodeJS.Timeout | undefined;
  /** Undefined while the request is in the write path. */
  sleeping: Job | undefined;
}

/** A request that a threshold holds back has a line of its own, or it would block those that the room is kept for. */
const lineOf = ({ counter, stop }: Check): string => `${stop?.at} ${counter}`;

/** The caller's `wait_ms`, within the rule's `max_wait` if it throttles. A metered call waits for held room unasked. */
function patienceMs({ command }: Request, check: Check | undefined, forHolds: boolean): number {
  const { wait_ms: waitMs } = (command as Admission).body;
  if (check?.stop?.action === 'throttle') return Math.min(waitMs ?? Infinity, check.stop.maxWaitMs);
  return waitMs ?? (forHolds ? MAX_WAIT_MS : 0);
}

/** Admissions that wait for room: one line for each counter, of which only the head is tried. A tenant's keep their order, and tenants take turns. */
export class WaitingRoom<Job extends Queued> {
  private readonly lines = new Map<string, Lines<Request>>();
  private readonly places = new Shares(PLACES);
  private readonly waiters = new Map<Request, Waiter<Job>>();
  private closed = false;

  constructor(
    private readonly resume: (job: Job) => void,
    private readonly handBack: (request: Request, answer: WouldWait) => void,
  ) {}

  get size(): number {
    return this.waiters.size;
  }

  has(request: Request): boolean {
    return this.waiters.has(request);
  }

  /** Puts a newcomer behind those who already wait for one of its counters. */
  queueBehindOthers(job: Job, checks: readonly Check[]): boolean {
    if (this.lines.size === 0 || this.has(job.request)) return false;
    const metered = (job.request.command as Admission).body.bound !== undefined;
    return checks.some((check) => {
      if (!check.stop || !this.lines.has(lineOf(check))) return false;
      const leftMs = this.timeLeftMs(job.request, check, metered && check.rule.shape.kind === 'total');
      return this.join(job, lineOf(check), leftMs, POLL_MS);
    });
  }

  /** Takes a refused job if waiting can help it in time. */
  hold(job: Job, { reading, code, envelopeId, retryAfterMs = Infinity }: Refusal): boolean {
    const { request } = job;
    const check = reading?.check;
    const leftMs = this.timeLeftMs(request, check, code === 'room_held');
    if (envelopeId !== undefined)
      return this.join(job, streamKey(request.command.tenantId, envelopeId), leftMs, POLL_MS);
    if (!check || isTooLarge(check)) return false;
    const unforeseeable =
      code === 'concurrency_exceeded' ||
      code === 'room_held' ||
      (!check.rule.rate && check.stop?.action === 'throttle');
    if (!unforeseeable && retryAfterMs > leftMs) return false;
    return this.join(job, lineOf(check), leftMs, unforeseeable ? POLL_MS : Math.min(retryAfterMs, MAX_SLEEP_MS));
  }

  /** Gives the request's place, if it has one, to the next in line. */
  leave(request: Request): void {
    const waiter = this.waiters.get(request);
    const line = waiter && this.lines.get(waiter.lineName);
    if (!waiter || !line) return;
    clearTimeout(waiter.deadline);
    clearTimeout(waiter.nextTry);
    const head = line.peek();
    this.waiters.delete(request);
    this.places.add(request.command.tenantId, -1);
    line.remove(request.command.tenantId, request);
    const next = line.peek();
    if (!next) this.lines.delete(waiter.lineName);
    else if (head === request) this.wake(next);
  }

  /** Gives everyone a last try, and takes no more. */
  close(): void {
    this.closed = true;
    for (const request of this.waiters.keys()) this.wake(request);
  }

  private timeLeftMs(request: Request, check: Check | undefined, forHolds: boolean): number {
    const allowedMs = patienceMs(request, check, forHolds);
    if (allowedMs === 0 || this.waiters.get(request)?.timedOut) return 0;
    return request.arrivedMs + allowedMs - performance.now();
  }

  private join(job: Job, lineName: string, leftMs: number, sleepMs: number): boolean {
    const { request } = job;
    if (leftMs <= 0 || this.closed) return false;
    if (request.handBack) {
      this.handBack(request, new WouldWait(Math.ceil(leftMs)));
      return true;
    }
    if (this.waiters.get(request)?.lineName !== lineName) this.leave(request);
    const waiter = this.waiters.get(request) ?? this.register(request, lineName, leftMs);
    if (!waiter) return false;
    waiter.sleeping = job;
    if (this.lines.get(lineName)?.peek() === request) waiter.nextTry = setTimeout(() => this.wake(request), sleepMs);
    return true;
  }

  /** Undefined if its tenant has no more places. */
  private register(request: Request, lineName: string, leftMs: number): Waiter<Job> | undefined {
    const { tenantId } = request.command;
    const line = this.lines.get(lineName) ?? new Lines<Request>();
    if (!this.places.hasRoom(tenantId) || line.lengthOf(tenantId) >= MAX_IN_LINE) return undefined;
    this.places.add(tenantId, 1);
    line.push(tenantId, request);
    this.lines.set(lineName, line);
    const deadline = setTimeout(() => {
      waiter.timedOut = true;
      this.wake(request);
    }, leftMs);
    const waiter: Waiter<Job> = { lineName, deadline, timedOut: false, nextTry: undefined, sleeping: undefined };
    this.waiters.set(request, waiter);
    return waiter;
  }

  private wake(request: Request): void {
    const waiter = this.waiters.get(request);
    const job = waiter?.sleeping;
    if (!job) return;
    waiter.sleeping = undefined;
    clearTimeout(waiter.nextTry);
    this.resume(job);
  }
}
