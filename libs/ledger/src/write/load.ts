import type { StoredEvent } from '#contracts/events';
import { MAX_ENVELOPE_DEPTH } from '#domain/operation/envelope';
import { evolve, isOperation, type Operation, type Stream } from '#domain/operation/operation';
import type { StreamVersion } from '#postgres/append';
import type { Queryable } from '#postgres/database';
import type { Selected } from '#postgres/event-pages';
import { scanStreams } from '#postgres/read-events';
import { batchRoom } from '../scheduling/fair-queue.js';
import { streamKey } from '../scheduling/request.js';
import type { Job, RetryReason } from './job.js';
import { stateSize, StreamCache } from './stream-cache.js';

/** A job with the state of its operation. */
export interface Loaded {
  readonly job: Job;
  readonly stream: Stream | undefined;
  /** The envelopes above it, nearest first. */
  readonly ancestors: readonly Operation[];
  /** A parent that the job names, and that does not exist. */
  readonly missingParent: string | undefined;
}

/** A job that is left out of the batch, why, and its size as far as that is known. */
export type PutOff = [job: Job, reason: 'loading' | 'batch_full', size: number];

/** These commands usually begin their stream, so it is not looked for until the append says that it exists. */
const BEGINNERS = new Set(['reserve', 'usage', 'adjust', 'alert', 'keep']);

const DISTRUST_CACHE = new Set<RetryReason | undefined>(['stale', 'commit_unknown', 'batch_failed']);
const mustReload = ({ retries }: Job): boolean => DISTRUST_CACHE.has(retries.at(-1));

function nextParent({ job, stream, ancestors, missingParent }: Loaded): string | undefined {
  if (missingParent !== undefined || ancestors.length > MAX_ENVELOPE_DEPTH) return undefined;
  const { command } = job.request;
  const child = ancestors.at(-1) ?? stream;
  return child ? child.reserved?.parent : command.name === 'reserve' ? command.body.parent : undefined;
}

const sizeOf = ({ job, stream, ancestors }: Loaded): number =>
  ancestors.reduce((sum, each) => sum + stateSize(each), job.request.size + (stream ? stateSize(stream) : 0));

const keyOf = ({ tenantId, operationId }: StreamVersion): string => streamKey(tenantId, operationId);

/** A stream to read, and its state up to the version that is known. */
interface Wanted extends StreamVersion {
  stream: Stream | undefined;
}

/** Stage 1: loads each job's operation. The cache may be stale, since every append confirms the versions that it relies on. */
export class Loader {
  private cache = new StreamCache();
  /** For each tenant, the last of its reads that are going on outside the write path. */
  private readonly loading = new Map<string, Promise<void>>();

  constructor(
    private readonly database: Queryable,
    private readonly inTurns: (tenantId: string) => Queryable,
  ) {}

  async load(jobs: readonly Job[]): Promise<{ loaded: Loaded[]; putOff: PutOff[] }> {
    const unread = new Set<Job>();
    const existing = jobs.filter((job) => mustReload(job) || !BEGINNERS.has(job.request.command.name));
    const streams = await this.find(existing, ({ request }) => request.command.operationId, unread);
    const own = jobs.map((job): Loaded => {
      const { tenantId, operationId } = job.request.command;
      const stream = streams.get(job) ?? this.cache.get(tenantId, operationId);
      return { job, stream, ancestors: [], missingParent: undefined };
    });
    const fits = batchRoom();
    const putOff: PutOff[] = [];
    const loaded = (await this.withAncestors(own, unread)).filter((each) => {
      const { job } = each;
      const size = sizeOf(each);
      if (unread.has(job)) putOff.push([job, 'loading', job.size]);
      // The queue has allowed for the size that it knew.
      else if (!fits(size - job.size)) putOff.push([job, 'batch_full', size]);
      else return true;
      return false;
    });
    return { loaded, putOff };
  }

  /** Settles once the streams that the tenant's jobs were put off for are in the cache. */
  loaded(tenantId: string): Promise<void> {
    return this.loading.get(tenantId) ?? Promise.resolve();
  }

  /** Takes a stream that was just written. An ended operation is rarely asked for again, but an ended envelope has children to hear from. */
  remember(stream: Stream, position: number): void {
    if (!stream.reserved || (stream.status !== 'open' && !stream.reserved.envelope))
      this.cache.delete(stream.tenantId, stream.operationId);
    else this.cache.set(stream.position ? stream : { ...stream, position });
  }

  clear(): void {
    this.cache = new StreamCache();
  }

  /** Loads one more level of envelopes with each query. */
  private async withAncestors(loaded: Loaded[], unread: Set<Job>): Promise<Loaded[]> {
    const parentIds = new Map<Job, string>();
    for (const each of loaded) {
      const parentId = nextParent(each);
      if (parentId !== undefined && !unread.has(each.job)) parentIds.set(each.job, parentId);
    }
    if (parentIds.size === 0) return loaded;
    const parents = await this.find([...parentIds.keys()], (job) => parentIds.get(job) ?? '', unread);
    const deeper = loaded.map((each) => {
      if (!parentIds.has(each.job)) return each;
      const parent = parents.get(each.job);
      if (isOperation(parent)) return { ...each, ancestors: [...each.ancestors, parent] };
      return { ...each, missingParent: parentIds.get(each.job) };
    });
    return this.withAncestors(deeper, unread);
  }

  /** One stream for each job, from the cache or from its events after the cached version. Adds to `unread` the jobs that must wait. */
  private async find(
    jobs: readonly Job[],
    idOf: (job: Job) => string,
    unread: Set<Job>,
  ): Promise<Map<Job, Stream | undefined>> {
    const streams = new Map<Job, Stream | undefined>();
    const keys = new Map<Job, string>();
    const wanted = new Map<string, Wanted>();
    for (const job of jobs) {
      const { tenantId } = job.request.command;
      const operationId = idOf(job);
      const stream = this.cache.get(tenantId, operationId);
      streams.set(job, stream);
      if (stream && !mustReload(job)) continue;
      const key = streamKey(tenantId, operationId);
      keys.set(job, key);
      wanted.set(key, { tenantId, operationId, version: stream?.version ?? 0, stream });
    }
    if (wanted.size === 0) return streams;
    const left = await this.readPage(wanted);
    for (const [job, key] of keys) {
      if (left.has(key)) unread.add(job);
      else streams.set(job, wanted.get(key)?.stream);
    }
    return streams;
  }

  /** Brings up to date the streams that one page has room for, and starts on the others. Gives the keys of those. */
  private async readPage(wanted: ReadonlyMap<string, Wanted>): Promise<Set<string>> {
    const { cache } = this;
    // Tenants whose streams are known to be long go last.
    const isSlow = ({ tenantId }: Wanted): number => Number(this.loading.has(tenantId));
    const all = [...wanted.values()].toSorted((a, b) => isSlow(a) - isSlow(b));
    const { value: page } = await scanStreams(this.database, all).next();
    const { events, cutAt } = page as Selected<StoredEvent>;
    for (const event of events) {
      const entry = wanted.get(keyOf(event)) as Wanted;
      entry.stream = evolve(entry.stream, event);
    }
    const left =
      cutAt === undefined ? [] : all.splice(all.indexOf(wanted.get(keyOf(events.at(-1) as StoredEvent)) as Wanted));
    for (const { stream } of all) if (stream) cache.set(stream);
    for (const tenantId of new Set(left.map((each) => each.tenantId)))
      this.readAside(
        tenantId,
        left.filter((each) => each.tenantId === tenantId).map((each) => each.operationId),
        cache,
      );
    return new Set(left.map(keyOf));
  }

  /** A tenant's reads follow each other, and keep one stream at a time outside the cache. */
  private readAside(tenantId: string, operationIds: readonly string[], cache: StreamCache): void {
    const read = this.loaded(tenantId).then(async () => {
      const known = new Map(operationIds.map((operationId) => [operationId, cache.get(tenantId, operationId)]));
      const versions = [...known].map(([operationId, each]) => ({
        tenantId,
        operationId,
        version: each?.version ?? 0,
      }));
      let stream: Stream | undefined;
      for await (const { events } of scanStreams(this.inTurns(tenantId), versions)) {
        for (const event of events) {
          const isNext = event.operationId !== stream?.operationId;
          if (isNext && stream) cache.set(stream);
          stream = evolve(isNext ? known.get(event.operationId) : stream, event);
        }
      }
      if (stream) cache.set(stream);
    });
    this.loading.set(tenantId, read);
    const done = (): unknown => this.loading.get(tenantId) === read && this.loading.delete(tenantId);
    read.then(done, done);
  }
}
