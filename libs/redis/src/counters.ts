import { randomBytes, randomUUID } from 'node:crypto';
import { crc32 } from 'node:zlib';
import type { Logger } from 'pino';
import { PLATFORM } from '#contracts/events';
import type { Limit } from '#domain/limits/check';
import type { Total } from '#domain/limits/counter-changes';
import type { Rule } from '#domain/policy/rule';
import { parseCounter } from '#domain/limits/shape';
import {
  ALGORITHM_CODES,
  type Candidate,
  decodeAdmit,
  encodeAdmit,
  LIST_SEPARATOR,
  type Verdict,
} from './admit-call.js';
import { Calls } from './calls.js';
import { connect } from './connection.js';

/** The highest point of a ledger's log that someone has seen. */
export interface HighWaterMark {
  readonly epoch: number;
  readonly position: number;
}

export interface RateCorrection {
  readonly counter: string;
  readonly rate: NonNullable<Rule['rate']>;
  readonly limit: bigint;
  readonly takenAtMs: number;
  readonly change: bigint;
}

export interface Publication {
  readonly nowMs: number;
  /** Where the log stood when the totals were read, or 0 if there is no news of the log. */
  readonly position: number;
  readonly totals?: Iterable<readonly [counter: string, total: Total]>;
  /** Overwrites even a copy from a later position. */
  readonly forced?: boolean;
  readonly corrections?: Iterable<RateCorrection>;
  /** The lane whose batch has ended: what it took from rates is no longer pending. */
  readonly lane?: string | undefined;
}

export interface Copy {
  readonly counter: string;
  readonly position: number;
  readonly level: bigint;
}

const TENANT_GROUPS = 16;
/** Names a group's hash of copies. No counter's name begins with a colon. */
const COPIES = ':copies';
const PENDING = ':pending';
export const PLATFORM_GROUP = 'p';

const OUT_OF_MEMORY = /OOM command not allowed/;
const FULL = 'is at its maxmemory, so rates may not be kept';
const UNREACHABLE = 'is unreachable';
/** The server's own words may name hosts and users, and go only to the log. */
const TROUBLES: [RegExp, string][] = [
  [OUT_OF_MEMORY, FULL],
  [/READONLY/, 'is read-only'],
  [/MISCONF|NOREPLICAS|NOPERM|ACL/, 'refuses writes: see the log'],
];

function copyIn(counter: string, value: unknown): Copy[] {
  const [, position, level] = /^(\d+) (\d+)$/.exec(String(value)) ?? [];
  return level === undefined ? [] : [{ counter, position: Number(position), level: BigInt(level) }];
}

/** Redis as the admission projection: copies of totals, and the rate windows. A call that fails gives undefined. */
export class Counters {
  private readonly calls: Calls;
  private readonly connection: { close(): void };
  private readonly nodeId = randomBytes(6).toString('base64url');
  /** For each lane, the groups in which its batch may have amounts pending. */
  private readonly pendingGroups = new Map<string, Set<string>>();
  private token = 0;
  private ledger = { id: '', epoch: 0 };
  /** Settles once the first attempt to connect has succeeded or failed. */
  readonly started: Promise<void>;
  /** Rises with each connection, after which Redis may hold something else. */
  connections = 0;

  constructor(url: string, logger: Logger) {
    this.calls = new Calls(logger);
    let start: () => void;
    this.started = new Promise((resolve) => {
      start = resolve;
      setTimeout(resolve, 2000).unref();
    });
    this.connection = connect(url, logger, (client) => {
      if (client) this.calls.client = client;
      this.connections++;
      start();
    });
  }

  get reachable(): boolean {
    return this.calls.answering;
  }

  /** Keys carry the ledger and its epoch, so another ledger's copies, or those from before a recovery, are never read. */
  serve(id: string, epoch: number): void {
    this.ledger = { id, epoch };
  }

  /** The keys of one group share a slot, so one script can reach them all. A single server has one group. */
  groupOf(owner: string): string {
    return owner === PLATFORM || !this.calls.client?.isCluster ? PLATFORM_GROUP : String(crc32(owner) % TENANT_GROUPS);
  }

  groupOfLimit({ rule, tenantId }: Limit): string {
    return this.groupOf(rule.shape.platform ? PLATFORM : tenantId);
  }

  /**
   * Runs `lua/admit.lua`. A `lane` has one call in flight to a group at a time. If the reply comes after the wait is over,
   * `late` is given it. Null if Redis is out of memory.
   */
  async admit(
    group: string,
    lane: string,
    nowMs: number,
    candidates: readonly Candidate[],
    late?: (verdicts: Verdict[]) => void,
  ): Promise<Verdict[] | null | undefined> {
    const prefix = this.prefix(group);
    const owner = `${this.nodeId}:${lane}`;
    const { keys, packed } = encodeAdmit(candidates, prefix);
    const allKeys = [`${prefix}:admit:${owner}`, prefix + COPIES, prefix + PENDING, ...keys];
    const values = [...allKeys, ++this.token, nowMs, ...packed, owner];
    const verdictsIn = (reply: number[]): Verdict[] => {
      const verdicts = decodeAdmit(candidates, reply);
      if (keys.length > 0 && verdicts.some(({ fits }, index) => fits && candidates[index]?.takes))
        this.pendingGroups.set(lane, (this.pendingGroups.get(lane) ?? new Set<string>()).add(group));
      return verdicts;
    };
    const reply = await this.calls.make(
      group,
      (client) => client.admit(allKeys.length, values).catch((error: Error) => this.nullIfFull(error)),
      (lateReply) => lateReply && late?.(verdictsIn(lateReply)),
    );
    return reply && verdictsIn(reply);
  }

  /** Runs `lua/publish.lua` in each group that has news. */
  async publish({ nowMs, position, totals = [], forced, corrections = [], lane = '' }: Publication): Promise<void> {
    const groups = new Map<string, { levels: string[]; rates: Map<string, number[]> }>();
    const partIn = (group: string): NonNullable<ReturnType<typeof groups.get>> => {
      let part = groups.get(group);
      if (!part) groups.set(group, (part = { levels: [], rates: new Map() }));
      return part;
    };
    const partOf = (counter: string): ReturnType<typeof partIn> =>
      partIn(this.calls.client?.isCluster ? this.groupOf(parseCounter(counter).owner) : PLATFORM_GROUP);
    // The platform's group keeps the high-water mark.
    if (position > 0) partIn(PLATFORM_GROUP);
    for (const group of this.pendingGroups.get(lane) ?? []) partIn(group);
    this.pendingGroups.delete(lane);
    for (const [counter, { used, held }] of totals)
      partOf(counter).levels.push(counter, `${position} ${used + held > 0n ? used + held : 0}`);
    for (const { counter, rate, limit, takenAtMs, change } of corrections) {
      const { rates } = partOf(counter);
      let spec = rates.get(counter);
      if (!spec) rates.set(counter, (spec = [ALGORITHM_CODES[rate.algorithm], rate.windowMs, Number(limit)]));
      spec.push(takenAtMs, Number(change));
    }
    // The next batch's call usually follows in this same tick, and one write wakes Redis once for both.
    const { client: current } = this.calls;
    const socket = current && 'stream' in current ? current.stream : undefined;
    socket?.cork();
    process.nextTick(() => socket?.uncork());
    const calls = [...groups].map(([group, part]) => {
      const prefix = this.prefix(group);
      const keys = [
        `${prefix}:publish:${this.nodeId}`,
        this.highWaterMarkKey(group),
        prefix + COPIES,
        prefix + PENDING,
      ];
      for (const counter of part.rates.keys()) keys.push(prefix + counter);
      const values = [...keys, ++this.token, nowMs, this.ledger.epoch, position, forced ? 1 : 0];
      values.push(
        part.levels.join(LIST_SEPARATOR),
        JSON.stringify([...part.rates.values()]),
        lane && `${this.nodeId}:${lane}`,
      );
      return this.calls.make(group, (client) => client.publish_totals(keys.length, values));
    });
    await Promise.all(calls);
  }

  /** Null if Redis has seen nothing of this ledger. */
  async highWaterMark(ledgerId = this.ledger.id): Promise<HighWaterMark | null | undefined> {
    const seen = await this.calls.make(PLATFORM_GROUP, (client) =>
      client.get(this.highWaterMarkKey(PLATFORM_GROUP, ledgerId)),
    );
    if (typeof seen !== 'string') return seen;
    const [epoch = 0, position = 0] = seen.split(' ').map((part) => Number(part) || 0);
    return { epoch, position };
  }

  /** The same for all who use this Redis, until it changes, as it does each minute. */
  async identity(): Promise<string | undefined> {
    return (await this.probe(PLATFORM_GROUP)).identity;
  }

  /** What is wrong with any server that holds a group. */
  async trouble(): Promise<string | undefined> {
    const probes = await Promise.all(this.groups().map((group) => this.probe(group)));
    return [...new Set(probes.flatMap(({ trouble }) => trouble ?? []))].join('; ') || undefined;
  }

  /** Every copy of a total, a page at a time. Throws if Redis is unreachable. */
  async *copies(): AsyncGenerator<Copy[]> {
    const { client } = this.calls;
    if (!client || !this.reachable) throw new Error('Redis is unreachable');
    for (const group of this.groups()) {
      for await (const page of client.hscanStream(this.prefix(group) + COPIES, { count: 1000 }) as AsyncIterable<
        string[]
      >)
        yield page.flatMap((counter, index) => (index % 2 ? [] : copyIn(counter, page[index + 1])));
    }
  }

  close(): void {
    this.connection.close();
  }

  private groups(): string[] {
    const length = this.calls.client?.isCluster ? TENANT_GROUPS : 0;
    return [PLATFORM_GROUP, ...Array.from({ length }, (_, group) => String(group))];
  }

  /** Runs `lua/probe.lua`. */
  private async probe(group: string): Promise<{ identity?: string; trouble?: string | undefined }> {
    const values = [`earmark:{${this.ledger.id}:${group}}:identity`, randomUUID()];
    const found = await this.calls.make(group, (client) =>
      client.probe(1, values).then(
        ([identity, full]) => ({ identity, trouble: full ? FULL : undefined }),
        (error: Error) => {
          this.calls.report(error);
          return { trouble: TROUBLES.find(([reply]) => reply.test(error.message))?.[1] ?? UNREACHABLE };
        },
      ),
    );
    return found ?? { trouble: UNREACHABLE };
  }

  private prefix(group: string): string {
    return `earmark:{${this.ledger.id}:${group}}:${this.ledger.epoch}:`;
  }

  private highWaterMarkKey(group: string, ledgerId = this.ledger.id): string {
    return `earmark:{${ledgerId}:${group}}:seen`;
  }

  private nullIfFull(error: Error): null {
    if (!OUT_OF_MEMORY.test(error.message)) throw error;
    this.calls.report(error);
    return null;
  }
}
