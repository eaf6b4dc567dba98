import type { Check } from '#domain/limits/check';
import type { Admission } from '#domain/operation/command';
import type { Refusal } from '#domain/limits/refusal';
import { type Job, WouldWait } from './request.js';

const MAX_WAITING = 10_000;
const MAX_LINE = 1000;

/** A permit or a hold may be freed on any node at any moment, so the head of a line looks again this often. */
const POLL_MS = 25;
const MAX_SLEEP_MS = 250;

interface Place {
  readonly lineName: string;
  readonly deadline: NodeJS.Timeout;
  nap: NodeJS.Timeout | undefined;
  /** It is not in the write path just now. */
  asleep: boolean;
}

/** How much longer the job may wait on this check: the caller's `wait_ms`, within the rule's `max_wait` if it throttles. */
function patienceMs(job: Job, { stop }: Check): number {
  const { wait_ms: waitMs } = (job.command as Admission).body;
  const allowedMs = stop?.action === 'throttle' ? Math.min(waitMs ?? Infinity, stop.maxWaitMs) : (waitMs ?? 0);
  return job.impatient || allowedMs === 0 ? 0 : job.arrivedMs + allowedMs - performance.now();
}

/** Work that a threshold holds back has a line of its own, or it would block the work that the room is kept for. */
const lineOf = ({ gauge, stop }: Check): string => `${stop?.at} ${gauge}`;

/** Admissions that wait for room: one line for each gauge, first come first served. Only a line's head is tried. */
export class WaitingRoom {
  private readonly lines = new Map<string, Set<Job>>();
  private readonly places = new Map<Job, Place>();
  private closed = false;

  constructor(
    private readonly retry: (job: Job) => void,
    private readonly handBack: (job: Job, answer: WouldWait) => void,
  ) {}

  /** Puts a newcomer behind those who already wait for one of its gauges. */
  queueBehindOthers(job: Job, checks: readonly Check[]): boolean {
    if (this.lines.size === 0 || this.places.has(job)) return false;
    return checks.some(
      (check) => check.bound !== undefined && this.lines.has(lineOf(check)) && this.join(job, check, POLL_MS),
    );
  }

  /** Takes a refused job if waiting can help it in time. */
  hold(job: Job, { check, code, retryAfterMs = Infinity }: Refusal): boolean {
    if (!check || check.hopeless) return false;
    const unforeseeable = code === 'concurrency_exceeded' || (check.durable && check.stop?.action === 'throttle');
    if (!unforeseeable && retryAfterMs > patienceMs(job, check)) return false;
    return this.join(job, check, unforeseeable ? POLL_MS : Math.min(retryAfterMs, MAX_SLEEP_MS));
  }

  /** Gives the job's place to the next in line. */
  leave(job: Job): void {
    const place = this.places.get(job);
    const line = place && this.lines.get(place.lineName);
    if (!place || !line) return;
    clearTimeout(place.deadline);
    clearTimeout(place.nap);
    const [head] = line;
    this.places.delete(job);
    line.delete(job);
    const [next] = line;
    if (!next) this.lines.delete(place.lineName);
    else if (head === job) this.wake(next);
  }

  /** Gives everyone a last try, and takes no more. */
  close(): void {
    this.closed = true;
    for (const job of this.places.keys()) this.wake(job);
  }

  private join(job: Job, check: Check, napMs: number): boolean {
    const leftMs = patienceMs(job, check);
    if (leftMs <= 0 || this.closed) return false;
    if (job.handBack) {
      this.handBack(job, new WouldWait(Math.ceil(leftMs)));
      return true;
    }
    const lineName = lineOf(check);
    if (this.places.get(job)?.lineName !== lineName) this.leave(job);
    const line = this.lines.get(lineName) ?? new Set<Job>();
    let place = this.places.get(job);
    if (!place) {
      if (this.places.size >= MAX_WAITING || line.size >= MAX_LINE) return false;
      const deadline = setTimeout(() => {
        job.impatient = true;
        this.wake(job);
      }, leftMs);
      this.places.set(job, (place = { lineName, deadline, nap: undefined, asleep: true }));
      this.lines.set(lineName, line.add(job));
    }
    job.waited = true;
    job.rounds = 0;
    job.retriedForRefunds = false;
    job.degrading = undefined;
    place.asleep = true;
    const [head] = line;
    if (head === job) place.nap = setTimeout(() => this.wake(job), napMs);
    return true;
  }

  private wake(job: Job): void {
    const place = this.places.get(job);
    if (!place?.asleep) return;
    place.asleep = false;
    clearTimeout(place.nap);
    this.retry(job);
  }
}
