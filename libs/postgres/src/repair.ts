import type { EventRow } from '#contracts/upcast';
import type { Queryable } from './database.js';
import { insertRows } from './event-rows.js';
import { type LedgerState, readLedgerState } from './read-events.js';

/** For writing to the log outside the append: nobody else appends until the transaction ends. */
export async function lockLog(transaction: Queryable): Promise<LedgerState> {
  await transaction.query('select earmark.lock_log()');
  return readLedgerState(transaction);
}

/** Every cap stays closed until a replay has counted the events that were written outside the append. */
export async function markIncomplete(transaction: Queryable): Promise<void> {
  await transaction.query("delete from earmark.totals where counter = ''");
}

export async function setLedger(
  transaction: Queryable,
  { id, epoch, lostPosition }: Pick<LedgerState, 'id' | 'epoch' | 'lostPosition'>,
): Promise<void> {
  await transaction.query('update earmark.ledger set id = $1, epoch = $2, lost_position = $3', [
    id,
    epoch,
    lostPosition,
  ]);
}

/** Empties a ledger that has only what a first start writes. False, with nothing changed, if it has more. */
export async function clearUnused(transaction: Queryable): Promise<boolean> {
  const used = await transaction.query(
    `select from earmark.events where type <> 'CountingStarted'
       and (type not in ('PolicyChanged', 'KeyCreated', 'KeyRevoked') or data ->> 'author' <> 'earmark') limit 1`,
  );
  if (used.length > 0) return false;
  await transaction.query(`do $$ begin
    if earmark.head() > 0 then
      alter table earmark.events disable trigger append_only;
      delete from earmark.events;
      alter table earmark.events enable trigger append_only;
    end if;
    delete from earmark.readers;
  end $$`);
  return true;
}

/** Inserts a whole log into an empty table. Each page is inserted while the next one is read. */
export async function loadLog(
  transaction: Queryable,
  pages: AsyncIterable<EventRow[]>,
  progress: (position: number) => void,
): Promise<void> {
  let inserting = Promise.resolve();
  for await (const rows of pages) {
    await inserting;
    inserting = insertRows(transaction, rows);
    // Reading the next page may fail first, and then nobody awaits this.
    inserting.catch(() => undefined);
    const last = rows.at(-1);
    if (last) progress(last.position);
  }
  await inserting;
  await transaction.query('analyze earmark.events');
}

/** What two copies of one event agree on. A copy may lack a key's hash. */
const identity = (
  row: string,
): string => `(${row}.type, ${row}.tenant_id, ${row}.operation_id, ${row}.version, ${row}.time,
  case when ${row}.type = 'KeyCreated' then (${row}.data::jsonb - 'hash')::text else ${row}.data::text end)`;

/** Copies of events, in any order and with repeats, gathered in a transaction's temporary table to be put back in the log. */
export class Copies {
  private constructor(private readonly transaction: Queryable) {}

  static async open(transaction: Queryable): Promise<Copies> {
    await transaction.query('create temporary table copies (like earmark.events, epoch bigint) on commit drop');
    return new Copies(transaction);
  }

  /** `epoch` is the one in which the copies were made. */
  async add(epoch: number, rows: readonly EventRow[]): Promise<void> {
    if (rows.length === 0) return;
    await this.transaction.query(`alter table copies alter epoch set default ${Math.trunc(epoch)}`);
    await insertRows(this.transaction, rows, 'copies');
  }

  /** Drops the copies of events that an attestation gave up. Gives the epoch of the last attestation, or 0. */
  async dropAbandoned(): Promise<number> {
    await this.transaction.query('create index on copies (position); analyze copies');
    const [row] = await this.transaction.query<{ epoch: number }>(
      `with attested as (
         select position, (data ->> 'epoch')::bigint as epoch from (
           select position, data from copies where type = 'Attested' union all
           select position, data from earmark.events where operation_id = E'\\x1fcontrol' and type = 'Attested') a
       ), dropped as (
         delete from copies c using attested a where c.position >= a.position and c.epoch < a.epoch
       )
       select coalesce(max(epoch), 0)::float8 as epoch from attested`,
    );
    return row?.epoch ?? 0;
  }

  /** The first position at which a copy differs from the log, or from another copy. */
  async firstDisagreement(): Promise<number | undefined> {
    const [row] = await this.transaction.query<{ position: number | null }>(
      `select least(
         (select min(position) from copies c join earmark.events e using (position) where ${identity('c')} <> ${identity('e')}),
         (select min(position) from copies c join copies d using (position) where c.ctid < d.ctid and ${identity('c')} <> ${identity('d')})
       )::float8 as position`,
    );
    return row?.position ?? undefined;
  }

  /** Appends the copies that follow the head without a gap. Gives the new head, and the highest position copied. */
  async putBack(head: number): Promise<{ reached: number; highest: number }> {
    const [row] = await this.transaction.query<{ reached: number; highest: number }>(
      `with put as (
         insert into earmark.events
         select position, time, version, schema_version, type, tenant_id, operation_id, data from (
           select distinct on (position) *, dense_rank() over (order by position) as rank
           from copies where position > $1 order by position) c
         where position = $1 + rank returning position
       )
       select (select coalesce(max(position), $1) from put)::float8 as reached,
         (select coalesce(max(position), 0) from copies)::float8 as highest`,
      [head],
    );
    return row as { reached: number; highest: number };
  }
}
