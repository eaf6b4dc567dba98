import { LRUCache } from 'lru-cache';
import { MAX_ENVELOPE_DEPTH } from '#domain/operation/envelope';
import { evolve, isOperation, type Operation, type Stream } from '#domain/operation/operation';
import type { StreamVersion } from '#postgres/append';
import type { Queryable } from '#postgres/database';
import { scanStreams } from '#postgres/read-events';
import { streamKey } from '../scheduling/request.js';
import type { Job, RetryReason } from './job.js';

/** A job with the state of its operation. */
export interface Loaded {
  readonly job: Job;
  readonly stream: Stream | undefined;
  /** The envelopes above it, nearest first. */
  readonly ancestors: readonly Operation[];
  /** A parent that the job names, and that does not exist. */
  readonly missingParent: string | undefined;
}

const MAX_CACHED = 30_000;

/** These commands usually begin their stream, so it is not looked for until the append says that it exists. */
const BEGINNERS = new Set(['reserve', 'usage', 'adjust', 'alert']);

const DISTRUST_CACHE = new Set<RetryReason | undefined>(['stale', 'commit_unknown', 'batch_failed']);
const mustReload = ({ retries }: Job): boolean => DISTRUST_CACHE.has(retries.at(-1));

function nextParent({ job, stream, ancestors, missingParent }: Loaded): string | undefined {
  if (missingParent !== undefined || ancestors.length > MAX_ENVELOPE_DEPTH) return undefined;
  const { command } = job.request;
  const child = ancestors.at(-1) ?? stream;
  return child ? child.reserved?.parent : command.name === 'reserve' ? command.body.parent : undefined;
}

/** Stage 1: loads each job's operation. The cache may be stale, since every append confirms the versions that it relies on. */
export class Loader {
  private readonly cache = new LRUCache<string, Stream>({ max: MAX_CACHED });

  constructor(private readonly database: Queryable) {}

  async load(jobs: readonly Job[]): Promise<Loaded[]> {
    const existing = jobs.filter((job) => mustReload(job) || !BEGINNERS.has(job.request.command.name));
    const streams = await this.find(existing, ({ request }) => request.command.operationId);
    const loaded = jobs.map((job): Loaded => {
      const stream = streams.get(job) ?? this.cache.get(job.request.key);
      return { job, stream, ancestors: [], missingParent: undefined };
    });
    return this.withAncestors(loaded);
  }

  /** An ended operation is rarely asked for again, but an ended envelope still has children to hear from. */
  remember(stream: Stream, position: number, key = streamKey(stream.tenantId, stream.operationId)): void {
    if (!stream.reserved || (stream.status !== 'open' && !stream.reserved.envelope)) this.cache.delete(key);
    else this.cache.set(key, stream.position ? stream : { ...stream, position });
  }

  clear(): void {
    this.cache.clear();
  }

  /** Loads one more level of envelopes with each query. */
  private async withAncestors(loaded: Loaded[]): Promise<Loaded[]> {
    const parentIds = new Map<Job, string>();
    for (const each of loaded) {
      const parentId = nextParent(each);
      if (parentId !== undefined) parentIds.set(each.job, parentId);
    }
    if (parentIds.size === 0) return loaded;
    const parents = await this.find([...parentIds.keys()], (job) => parentIds.get(job) ?? '');
    const deeper = loaded.map((each) => {
      if (!parentIds.has(each.job)) return each;
      const parent = parents.get(each.job);
      if (isOperation(parent)) return { ...each, ancestors: [...each.ancestors, parent] };
      return { ...each, missingParent: parentIds.get(each.job) };
    });
    return this.withAncestors(deeper);
  }

  /** One stream for each job, from the cache or from its events. Only the events after the cached version are read. */
  private async find(jobs: readonly Job[], idOf: (job: Job) => string): Promise<Map<Job, Stream | undefined>> {
    const streams = new Map<string, Stream | undefined>();
    const wanted = new Map<string, StreamVersion>();
    const keys = jobs.map((job) => {
      const { command, key: ownKey } = job.request;
      const { tenantId } = command;
      const operationId = idOf(job);
      const key = operationId === command.operationId ? ownKey : streamKey(tenantId, operationId);
      const cached = this.cache.get(key);
      streams.set(key, cached);
      if (!cached || mustReload(job)) wanted.set(key, { tenantId, operationId, version: cached?.version ?? 0 });
      return key;
    });
    for await (const { events } of scanStreams(this.database, [...wanted.values()])) {
      for (const event of events) {
        const key = streamKey(event.tenantId, event.operationId);
        const stream = evolve(streams.get(key), event);
        streams.set(key, stream);
        this.remember(stream, event.position, key);
      }
    }
    return new Map(jobs.map((job, index) => [job, streams.get(keys[index] ?? '')]));
  }
}
