import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { type Database, LOCK_NOT_AVAILABLE, type Queryable } from './database.js';
import { MIGRATIONS, MIGRATIONS_FOLDER } from './migrations.js';

const DEADLOCK = '40P01';
const TRIES = 3;

/** The names of the migrations that the database has. */
async function readApplied(transaction: Queryable): Promise<string[]> {
  const [{ encoding, schema, table }] = (await transaction.query(
    `select current_setting('server_encoding') as encoding, to_regnamespace('earmark') as schema,
       to_regclass('earmark.migrations') as table`,
  )) as [Record<'encoding' | 'schema' | 'table', string | null>];
  if (encoding !== 'UTF8')
    throw new Error(`The database's encoding is ${encoding}. Earmark needs one created with ENCODING 'UTF8'.`);
  // "If not exists" would need the right to create one, even where it exists.
  if (!schema) await transaction.query('create schema earmark');
  if (!table) await transaction.query('create table earmark.migrations (name text primary key)');
  return (await transaction.query<{ name: string }>('select name from earmark.migrations')).map(({ name }) => name);
}

async function applyPending(transaction: Queryable): Promise<void> {
  await transaction.query("select pg_advisory_xact_lock(hashtextextended('earmark migrations', 0))");
  const applied = await readApplied(transaction);
  const newer = applied.find((name) => !MIGRATIONS.includes(name));
  if (newer)
    throw new Error(
      `The database has the migration ${newer}, which this version of Earmark does not know. Upgrade Earmark.`,
    );
  const pending = MIGRATIONS.filter((name) => !applied.includes(name));
  if (pending.length === 0) return;
  // Waits for what older nodes have under way. The first lock is that of `earmark.require_version`.
  if (applied.length > 0)
    await transaction.query(`set local lock_timeout = '10s';
      select pg_advisory_xact_lock(1701999984, 2), earmark.lock_log(); lock earmark.ledger`);
  for (const file of pending) {
    await transaction.query(await readFile(join(MIGRATIONS_FOLDER, file), 'utf8'));
    await transaction.query('insert into earmark.migrations values ($1)', [file]);
  }
  await transaction.query('update earmark.ledger_row set version = $1', [MIGRATIONS.length]);
}

/** Brings the schema up to date, all or nothing. Nodes that start together take turns. */
export async function migrate(database: Database): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      return await database.transaction(applyPending);
    } catch (error) {
      const { code } = error as { code?: string };
      if (code === LOCK_NOT_AVAILABLE) {
        const message = 'Something, such as a backup, keeps a lock on the tables. Start Earmark again when it is done.';
        throw new Error(`The schema could not be migrated, and is unchanged. ${message}`, { cause: error });
      }
      if (code !== DEADLOCK || tries === TRIES) throw error;
    }
  }
}

/** The settings, of those that make a commit durable, that are off. */
export async function durabilityGaps(database: Queryable): Promise<string[]> {
  const rows = await database.query<{ name: string }>(
    "select name from pg_settings where name in ('fsync', 'full_page_writes') and setting = 'off'",
  );
  return rows.map(({ name }) => name);
}
