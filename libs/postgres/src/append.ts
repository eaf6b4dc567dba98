import { type NewEvent, SCHEMA_VERSION } from '#contracts/events';
import type { Total } from '#domain/limits/counter-changes';
import type { Guard } from '#domain/limits/guard';
import { timestamp } from '#domain/timestamp';
import { LOCK_NOT_AVAILABLE, type Queryable, QUICK_TIMEOUT_MS, unavailable } from './database.js';

export interface StreamVersion {
  readonly tenantId: string;
  readonly operationId: string;
  readonly version: number;
}

export interface Append {
  /** They all have the same time. With none, the append only reads and confirms. */
  readonly events: readonly NewEvent[];
  /** The position of the last control event that the decisions knew. */
  readonly controlSeen: number;
  /** Whose later control events would change the decisions; undefined for everyone's. */
  readonly controlOwners?: Iterable<string>;
  /** The versions decided on, those that the events depend on first. */
  readonly streams?: readonly StreamVersion[];
  readonly writingStreams?: number;
  readonly changes?: ReadonlyMap<string, Total>;
  readonly reads?: Iterable<string>;
  readonly admits?: boolean;
  readonly guards?: readonly Guard[];
}

/** What the node knows of the ledger. The append writes nothing unless the database agrees. */
export interface AppendPreconditions {
  readonly incarnation: string;
  readonly epoch: number;
  readonly position: number;
  /** By the database's clock. */
  readonly deadlineMs: number;
}

export interface AppendResult {
  readonly status: 'done' | 'new_epoch' | 'untrusted' | 'control_changed' | 'late' | 'incomplete' | 'stale' | 'guard';
  /** The log's last position, after any events. */
  readonly head: number;
  readonly controlHead: number;
  readonly nowMs: number;
  readonly complete: boolean;
  /** Indexes into `streams`. */
  readonly staleStreams: readonly number[];
  /** The totals of the counters changed and read, from before the changes. */
  readonly totals: Map<string, Total>;
}

const SQL = `select earmark.append(${Array.from({ length: 23 }, (_, index) => `$${index + 1}`).join(', ')})`;

/** Each item follows a separator, so a list of one empty string is not an empty list. */
const list = (items: readonly string[]): string => (items.length === 0 ? '' : '\x1e' + items.join('\x1e'));

const amountIn = (digits = '0'): bigint => (digits === '0' ? 0n : BigInt(digits));

const numbers = (items: readonly (number | bigint | 'null')[]): string => `{${items.join(',')}}`;

function lockedIsUnavailable(error: Error & { code?: string }): never {
  throw error.code === LOCK_NOT_AVAILABLE ? unavailable(error) : error;
}

/** More than the pages that the log has half filled can take. */
const TRIAL_ROWS = 16;

/** Throws what an append would, and adds nothing to the log. Only a `thorough` trial writes, so only it finds a full disk. */
export async function tryAppend(database: Queryable, thorough: boolean): Promise<void> {
  await database
    .query('select earmark.try_append($1)', [thorough ? TRIAL_ROWS : 0], { timeoutMs: QUICK_TIMEOUT_MS })
    .catch(lockedIsUnavailable);
}

export async function append(
  database: Queryable,
  preconditions: AppendPreconditions,
  request: Append,
): Promise<AppendResult> {
  const { events, streams = [], changes = [], reads = [], guards = [] } = request;
  const numberOf = new Map<string, number>();
  const number = (counter: string): number => {
    const known = numberOf.get(counter);
    if (known === undefined) numberOf.set(counter, numberOf.size + 1);
    return known ?? numberOf.size;
  };
  const used = [];
  const held = [];
  for (const [counter, change] of changes) {
    if (change.used === 0n && change.held === 0n) continue;
    number(counter);
    used.push(change.used);
    held.push(change.held);
  }
  for (const counter of reads) number(counter);
  const guardCounters = [];
  const ceilings: (bigint | 'null')[] = [];
  for (const { totals: counters, maxLevel } of guards) {
    for (const [index, counter] of counters.entries()) {
      guardCounters.push(number(counter));
      ceilings.push(index === counters.length - 1 ? maxLevel : 'null');
    }
  }

  const values = [
    preconditions.incarnation,
    preconditions.epoch,
    preconditions.position,
    preconditions.deadlineMs,
    request.controlSeen,
    request.controlOwners && list([...request.controlOwners]),
    list(streams.map((stream) => stream.tenantId)),
    list(streams.map((stream) => stream.operationId)),
    numbers(streams.map((stream) => stream.version)),
    request.writingStreams ?? 0,
    list([...numberOf.keys()]),
    numbers(used),
    numbers(held),
    request.admits ?? false,
    numbers(guardCounters),
    numbers(ceilings),
    timestamp(events[0]?.timeMs ?? 0),
    SCHEMA_VERSION,
    list(events.map((event) => event.tenantId)),
    list(events.map((event) => event.operationId)),
    numbers(events.map((event) => event.version)),
    list(events.map((event) => event.type)),
    list(events.map((event) => JSON.stringify(event.data))),
  ];
  const [row] = await database
    .query<[string]>(SQL, values, { rowMode: 'array', timeoutMs: QUICK_TIMEOUT_MS, entersItself: true })
    .catch(lockedIsUnavailable);
  const [status, head, controlHead, nowMs, complete, stale, found = ''] = row?.[0].split(';') ?? [];

  const totals = new Map<string, Total>();
  const amounts = found.split(' ');
  let at = 0;
  for (const counter of numberOf.keys()) {
    totals.set(counter, { used: amountIn(amounts[at++]), held: amountIn(amounts[at++]) });
  }
  return {
    status: status as AppendResult['status'],
    head: Number(head),
    controlHead: Number(controlHead),
    nowMs: Number(nowMs),
    complete: complete === 't',
    staleStreams: stale ? stale.split(' ').map((n) => Number(n) - 1) : [],
    totals,
  };
}
