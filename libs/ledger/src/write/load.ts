import { MAX_ENVELOPE_DEPTH } from '#domain/operation/envelope';
import { isOperation, type Operation, restore, type Stream } from '#domain/operation/operation';
import type { StreamVersion } from '#postgres/append';
import type { Queryable } from '#postgres/database';
import { readStreams } from '#postgres/read-events';
import { type Job, streamKey } from '../scheduling/request.js';

/** What a job is decided on. */
export interface Loaded {
  readonly job: Job;
  stream: Stream | undefined;
  readonly ancestors: Operation[];
  /** A parent that the job names, and that does not exist. */
  missingParent: string | undefined;
}

const MAX_RECENT = 15_000;

/** These usually begin their stream, so it is not looked for until the append says otherwise. */
const BEGINNERS = new Set(['reserve', 'usage', 'adjust', 'alert']);

function nextParent({ job: { command }, stream, ancestors, missingParent }: Loaded): string | undefined {
  if (missingParent !== undefined || ancestors.length > MAX_ENVELOPE_DEPTH) return undefined;
  const child = ancestors.at(-1) ?? stream;
  return child ? child.reserved?.parent : command.name === 'reserve' ? command.body.parent : undefined;
}

/** The state of open operations. It may be stale: every append confirms the versions that it was decided on. */
export class Streams {
  /** Written since the last turnover, and before it. Most entries live for one call, too briefly to repay an LRU's upkeep. */
  private recent = new Map<string, Stream>();
  private older = new Map<string, Stream>();

  constructor(private readonly database: Queryable) {}

  async load(jobs: readonly Job[]): Promise<Loaded[]> {
    const fetched = new Map<string, Stream | undefined>();
    const wanted = new Map<string, StreamVersion>();
    const want = (key: string, { command, reload }: Job, operationId: string): void => {
      const known = this.cached(key);
      if ((known && !reload) || fetched.has(key)) return;
      fetched.set(key, known);
      wanted.set(key, { tenantId: command.tenantId, operationId, version: known?.version ?? 0 });
    };
    const fetch = async (): Promise<void> => {
      for (const event of await readStreams(this.database, [...wanted.values()])) {
        const key = streamKey(event.tenantId, event.operationId);
        fetched.set(key, restore(fetched.get(key), event));
      }
      for (const key of wanted.keys()) this.keep(fetched.get(key), key);
      wanted.clear();
    };
    const find = (key: string): Stream | undefined => fetched.get(key) ?? this.cached(key);

    for (const job of jobs)
      if (job.reload || !BEGINNERS.has(job.command.name)) want(job.key, job, job.command.operationId);
    if (wanted.size > 0) await fetch();
    const all = jobs.map((job): Loaded => ({ job, stream: find(job.key), ancestors: [], missingParent: undefined }));

    for (let children = all; (children = children.filter((child) => nextParent(child) !== undefined)).length > 0;) {
      const parents = children.map((child) => {
        const id = nextParent(child) ?? '';
        const key = streamKey(child.job.command.tenantId, id);
        want(key, child.job, id);
        return { child, id, key };
      });
      if (wanted.size > 0) await fetch();
      for (const { child, id, key } of parents) {
        const parent = find(key);
        if (isOperation(parent)) child.ancestors.push(parent);
        else child.missingParent = id;
      }
    }
    return all;
  }

  /** An ended operation is rarely asked for again, but an ended envelope still has children to hear from. */
  keep(stream: Stream | undefined, key: string): void {
    if (this.older.size > 0) this.older.delete(key);
    if (stream?.reserved && (stream.status === 'open' || stream.reserved.envelope)) this.recent.set(key, stream);
    else this.recent.delete(key);
    if (this.recent.size >= MAX_RECENT) [this.older, this.recent] = [this.recent, new Map()];
  }

  clear(): void {
    this.recent.clear();
    this.older.clear();
  }

  private cached(key: string): Stream | undefined {
    return this.recent.get(key) ?? this.older.get(key);
  }
}
