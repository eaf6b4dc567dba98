import { type NewEvent, PLATFORM } from '#contracts/events';
import type { Check } from '#domain/limits/check';
import { addTotal, type Total } from '#domain/limits/counter-changes';
import { guardsOf } from '#domain/limits/guard';
import { type Reading, readingOf, readTotals, refuses } from '#domain/limits/reading';
import type { Append, AppendResult, StreamVersion } from '#postgres/append';
import type { Database } from '#postgres/database';
import { incomplete, type Log } from '../log.js';
import type { Prechecked, RetryReason } from './job.js';
import { holdingsOf, overReturning, returnGuards } from './returns.js';

/** A job after the append. Unless it has a reason to `retry`, what it `writes` is committed and the rest confirmed. */
export interface Appended {
  readonly entry: Prechecked;
  readonly retry: RetryReason | undefined;
  /** One for each of its checks. An admission that writes is read in its turn, and anything else after the batch. */
  readonly readings: readonly Reading[];
  /** The position of its operation's last event. */
  readonly position: number;
  /** Redis let it through, and the guard did not. */
  readonly stoppedByGuard: boolean;
  /** With `not_held`: the capacity that its tenant holds after the batch. */
  readonly holdings?: ReadonlyMap<string, bigint>;
}

export interface AppendedBatch {
  readonly status: AppendResult['status'];
  readonly entries: readonly Appended[];
  /** The log's position after the append, the totals there that were read, and those of them that it changed. */
  readonly head: number;
  readonly totals: ReadonlyMap<string, Total>;
  readonly changed: ReadonlyMap<string, Total>;
}

const NO_TOTALS: ReadonlyMap<string, Total> = new Map();

/** What is left to the guard: a total that `on_failure` lets pass unchecked has none. */
function guardedChecks({ plan, readings }: Prechecked): readonly Check[] {
  if (!readings.some(({ unchecked }) => unchecked)) return plan.checks;
  const isUnchecked = (check: Check): boolean => readings.some((each) => each.check === check && each.unchecked);
  return plan.checks.map((check) => (isUnchecked(check) ? { ...check, maxLevel: undefined } : check));
}

/** The append, and the entry that each of its `streams` belongs to. */
function appendOf(entries: readonly Prechecked[]): { request: Append; owners: Prechecked[] } {
  const writing = entries.filter(({ writes }) => writes);
  const events: NewEvent[] = [];
  const changes = new Map<string, Total>();
  for (const { plan } of writing) {
    events.push(...plan.events);
    for (const change of plan.changes) if (change.shape.kind !== 'rate') addTotal(changes, change.counter, change);
  }
  const streams: StreamVersion[] = [];
  const owners: Prechecked[] = [];
  const reads: string[] = [];
  const controlOwners = new Set([PLATFORM]);
  for (const entry of [...writing, ...entries.filter(({ writes }) => !writes)]) {
    for (const version of entry.versions) {
      streams.push(version);
      owners.push(entry);
    }
    for (const check of entry.plan.checks) reads.push(...check.totals);
    for (const { counter } of entry.plan.returns) reads.push(counter);
    controlOwners.add(entry.plan.command.tenantId);
  }
  const admissions = writing.filter(({ plan }) => plan.admission);
  const request: Append = {
    events,
    controlSeen: entries[0]?.controlSeen ?? 0,
    controlOwners,
    streams,
    writingStreams: writing.reduce((count, { versions }) => count + versions.length, 0),
    changes,
    reads,
    admits: admissions.length > 0,
    guards: guardsOf(admissions.map(guardedChecks)).concat(returnGuards(writing)),
  };
  return { request, owners };
}

function readingsOf(entry: Prechecked, totals: ReadonlyMap<string, Total>, earlier = NO_TOTALS): Reading[] {
  return entry.plan.checks.map((check) => {
    const known = entry.readings.find((reading) => reading.check === check);
    if (check.totals.length === 0) return known ?? readingOf(check);
    const reading = readTotals(check, totals, earlier.get(check.counter));
    return known ? { ...reading, unchecked: true } : reading;
  });
}

/** Reads the admissions that write in order, each after those before it that fit. This is the guard's view of them. */
function readInTurn(entries: readonly Prechecked[], totals: ReadonlyMap<string, Total>): Map<Prechecked, Reading[]> {
  const earlier = new Map<string, Total>();
  const all = new Map<Prechecked, Reading[]>();
  for (const entry of entries) {
    if (!entry.writes || !entry.plan.admission) continue;
    const readings = readingsOf(entry, totals, earlier);
    all.set(entry, readings);
    if (readings.some(refusesTotal)) continue;
    for (const { takes, totals: rows, counter, amount, uses } of entry.plan.checks) {
      if (takes && rows.length > 0) addTotal(earlier, counter, { used: uses, held: amount - uses });
    }
  }
  return all;
}

const refusesTotal = (reading: Reading): boolean => reading.check.totals.length > 0 && refuses(reading);

/** Without whole totals nothing new can be admitted. */
function unlessIncomplete(entry: Prechecked, complete: boolean): Prechecked {
  if (complete || !entry.plan.admission || entry.plan.repeat) return entry;
  return { ...entry, writes: false, refusal: { code: 'budget_unverifiable', detail: incomplete().message } };
}

const retried = (entry: Prechecked, retry: RetryReason, stoppedByGuard = false): Appended => ({
  entry,
  retry,
  readings: [],
  position: 0,
  stoppedByGuard,
});

function committed(
  entries: readonly Prechecked[],
  stale: Set<Prechecked>,
  request: Append,
  result: AppendResult,
): AppendedBatch {
  const { head, complete } = result;
  const inTurn = readInTurn(entries, result.totals);
  const totals = new Map(result.totals);
  const changed = new Map<string, Total>();
  for (const [counter, { used, held }] of request.changes ?? []) {
    const before = totals.get(counter);
    if (!before) continue;
    const after = { used: before.used + used, held: before.held + held };
    totals.set(counter, after);
    changed.set(counter, after);
  }
  let reached = head - request.events.length;
  const appended = entries.map((entry): Appended => {
    if (stale.has(entry)) return retried(entry, 'stale');
    if (complete && !entry.writes && entry.plan.returns.length > 0)
      return { ...retried(entry, 'not_held'), holdings: holdingsOf(entry, totals) };
    if (entry.writes) reached += entry.plan.events.length;
    return {
      entry: unlessIncomplete(entry, complete),
      retry: undefined,
      readings: inTurn.get(entry) ?? readingsOf(entry, totals),
      position: entry.writes ? reached : (entry.plan.stream?.position ?? 0),
      stoppedByGuard: false,
    };
  });
  return { status: 'done', entries: appended, head, totals, changed };
}

/** Finds the entries that Postgres refused the batch for. The others keep their plans, and their place in line. */
function refused(entries: readonly Prechecked[], stale: Set<Prechecked>, result: AppendResult): AppendedBatch {
  const { status, head, totals, complete } = result;
  const inTurn = status === 'guard' ? readInTurn(entries, totals) : undefined;
  const notHeld = status === 'guard' ? overReturning(entries, totals) : undefined;
  const appended = entries.map((entry): Appended => {
    if (stale.has(entry)) return retried(entry, 'stale');
    const { control } = entry.plan.situation;
    const changed = control.changedSince(entry.controlSeen, entry.plan.command.tenantId);
    if (status === 'new_epoch' || status === 'late' || changed) return retried(entry, 'outdated');
    const stoppedByGuard = inTurn?.get(entry)?.some(refusesTotal) ?? false;
    const writes = entry.writes && !stoppedByGuard && !notHeld?.has(entry);
    const next = { ...entry, controlSeen: control.position, writes };
    return retried(unlessIncomplete(next, complete), 'batch_refused', stoppedByGuard);
  });
  return { status, entries: appended, head, totals, changed: NO_TOTALS };
}

/**
 * Stage 4: one round trip to Postgres. It takes the log's lock, confirms all that the entries rely on, holds the admissions
 * to their caps, and writes either everything or nothing. Admissions must come before reports.
 */
export async function append(log: Log, database: Database, entries: readonly Prechecked[]): Promise<AppendedBatch> {
  // A new epoch brings a new control state, and nothing that was decided under the old one counts.
  if (entries[0]?.plan.situation.control !== log.control) {
    const outdated = entries.map((entry) => retried(entry, 'outdated'));
    return { status: 'new_epoch', entries: outdated, head: 0, totals: NO_TOTALS, changed: NO_TOTALS };
  }
  const { request, owners } = appendOf(entries);
  const result = await log.append(request, database);
  const stale = new Set(result.staleStreams.map((index) => owners[index] as Prechecked));
  return result.status === 'done' ? committed(entries, stale, request, result) : refused(entries, stale, result);
}
