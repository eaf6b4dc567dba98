import { type NewEvent, PLATFORM } from '#contracts/events';
import { addTotal, type Total } from '#domain/limits/counter-changes';
import type { Append, Appended, StreamVersion } from '#postgres/append';
import type { Entry } from './entry.js';
import { guardsOf, readInOrder } from './guard.js';
import { incomplete, type Log } from '../log.js';

export interface Committed {
  readonly head: number;
  /** After the batch. */
  readonly totals: ReadonlyMap<string, Total>;
  readonly changed: Iterable<string>;
}

function appendOf(
  entries: readonly Entry[],
  controlSeen: number,
  owners: Entry[],
): Append & { changes: Map<string, Total> } {
  const events: NewEvent[] = [];
  const streams: StreamVersion[] = [];
  const changes = new Map<string, Total>();
  const reads: string[] = [];
  const controlOwners = new Set([PLATFORM]);
  let admits = false;
  for (const entry of entries) {
    const { plan, writes, job } = entry;
    controlOwners.add(job.command.tenantId);
    for (const check of plan.checks) if (check.durable) reads.push(...check.counters);
    if (!writes) continue;
    admits ||= plan.asking !== undefined;
    entry.addVersions(streams, owners);
    for (const event of plan.events) events.push(event);
    for (const change of plan.changes) if (change.shape.kind !== 'rate') addTotal(changes, change.counter, change);
  }
  const writingStreams = streams.length;
  for (const entry of entries) if (!entry.writes) entry.addVersions(streams, owners);
  return {
    events,
    controlSeen,
    controlOwners,
    streams,
    writingStreams,
    changes,
    reads,
    admits,
    guards: guardsOf(entries),
  };
}

function markStale(entry: Entry): void {
  entry.stale = true;
  entry.writes = false;
}

function setPositions(entries: readonly Entry[], first: number): void {
  let position = first;
  for (const { writes, plan } of entries) {
    if (!writes) continue;
    position += plan.events.length;
    const { stream, ancestors } = plan.draft;
    if (stream) stream.position = position;
    for (const ancestor of ancestors) ancestor.position ||= position;
  }
}

/**
 * Appends what the entries write, and confirms what the others rely on. A refused append is sent again at once without
 * the entries concerned, so one repeat or one full counter never costs its neighbours their commit.
 */
export async function commit(
  log: Log,
  all: readonly Entry[],
  decidedAt: number,
  append: (request: Append) => Promise<Appended>,
): Promise<Committed | undefined> {
  let entries = all;
  let controlSeen = decidedAt;
  // A new epoch brings a new control state, and nothing decided under the old one counts.
  while (entries[0]?.plan.draft.situation.control === log.control) {
    const owners: Entry[] = [];
    const request = appendOf(entries, controlSeen, owners);
    const { status, head, totals, staleStreams, complete } = await append(request);
    if (status === 'new_epoch' || status === 'late') break;
    for (const index of staleStreams) {
      const entry = owners[index] as Entry;
      entry.job.reload = true;
      markStale(entry);
    }
    if (status === 'control_changed') {
      for (const entry of entries)
        if (log.control.changedSince(controlSeen, entry.job.command.tenantId)) markStale(entry);
      controlSeen = log.control.position;
    } else if (!complete) {
      for (const entry of entries) {
        if (!entry.plan.asking || entry.plan.repeat) continue;
        entry.writes = false;
        entry.plan.refusal = { code: 'budget_unverifiable', detail: incomplete().message };
      }
    }
    if (status === 'done' || status === 'guard') readInOrder(entries, totals);
    if (status === 'done') {
      setPositions(entries, head - request.events.length);
      for (const [counter, change] of request.changes) if (totals.has(counter)) addTotal(totals, counter, change);
      return { head, totals, changed: request.changes.keys() };
    }
    entries = entries.filter((entry) => !entry.stale);
  }
  for (const entry of entries) markStale(entry);
  return undefined;
}
