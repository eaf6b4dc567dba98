import { type Queryable, QUICK_TIMEOUT_MS } from './database.js';

export interface ReaderPosition {
  readonly name: string;
  readonly position: number;
  /** The log's last position. */
  readonly head: number;
  /** `stopped` if no worker leads it. */
  readonly state: JobTrouble | 'running' | 'stopped';
}

export type JobTrouble = 'failing' | 'stuck';

export interface Job {
  readonly name: string;
  readonly trouble: JobTrouble | null;
}

/** Takes or renews whichever of the jobs' leases are free or the holder's own, and returns those. */
export function takeLeases(
  database: Queryable,
  holder: string,
  jobs: readonly Job[],
  leaseMs: number,
): Promise<Omit<ReaderPosition, 'state'>[]> {
  return database.query(
    `insert into earmark.leases as l
     select name, $1, now() + $3 * interval '1 ms', trouble
     from json_to_recordset($2) job (name text, trouble text) order by name
     on conflict (name) do update set holder = excluded.holder, expires_at = excluded.expires_at, trouble = excluded.trouble
       where l.holder = excluded.holder or l.expires_at < now() or l.expires_at > excluded.expires_at + interval '1 minute'
     returning name, earmark.reader_position(name)::float8 as position, earmark.head()::float8 as head`,
    [holder, JSON.stringify(jobs), leaseMs],
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
}

export async function giveUpLeases(database: Queryable, holder: string): Promise<void> {
  await database.query(
    'delete from earmark.leases where name in (select name from earmark.leases where holder = $1 order by name for update)',
    [holder],
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
}

/** The jobs that a running worker leads. */
export function readJobs(database: Queryable): Promise<Job[]> {
  return database.query('select name, trouble from earmark.leases where expires_at > now() order by name', [], {
    timeoutMs: QUICK_TIMEOUT_MS,
  });
}

/**
 * Of the named readers, or else of all that have begun and are still on. One that no running worker leads has been
 * turned off; its row stays, so that it can go on from there. A reader's lag is `head - position`.
 */
export function readerPositions(database: Queryable, names?: readonly string[]): Promise<ReaderPosition[]> {
  return database.query<ReaderPosition>(
    `with led as (select name, coalesce(trouble, 'running') as state from earmark.leases where expires_at > now())
     select name, earmark.reader_position(name)::float8 as position, earmark.head()::float8 as head,
       coalesce(state, 'stopped') as state
     from unnest(coalesce($1::text[], array(
       select name::text from earmark.readers where name in (select name from led) or not exists (table led) order by name
     ))) name left join led using (name) order by name`,
    [names],
    { timeoutMs: QUICK_TIMEOUT_MS },
  );
}

/** Does nothing unless the reader is still at `after`. */
export async function advanceReader(database: Queryable, name: string, after: number, to: number): Promise<void> {
  await database.query('select earmark.advance_reader($1, $2, $3)', [name, after, to]);
}

/** Makes a reader go on after the position. A step that is under way does not undo this. */
export async function moveReader(database: Queryable, name: string, position: number): Promise<void> {
  await database.query(
    'insert into earmark.readers values ($1, $2) on conflict (name) do update set position = excluded.position',
    [name, position],
  );
}
