-- Precedes each lone statement of a node, in the same round trip and the same transaction. Behind a pooler the next
-- transaction may get another session, so nothing is set for longer.
create procedure earmark.enter(version text) language plpgsql as $$
declare
  ignored text;
begin
  -- Each statement of the append must see the latest commits. The level can only be chosen as a transaction starts.
  if current_setting('transaction_isolation') <> 'read committed' then
    commit;
    set transaction isolation level read committed;
  end if;
  if current_setting('synchronous_commit') = 'off' then
    ignored := set_config('synchronous_commit', 'on', true);
  end if;
  ignored := set_config('jit', 'off', true) || set_config('earmark.version', version, true);
end $$;

-- Stops a node that was built for another schema. A node's version is the number of migrations that it has; 0.1.0 states
-- none. To every version an error of class 57 is an outage, so callers are told to send their requests again.
create function earmark.require_version() returns boolean language plpgsql as $$
begin
  -- A migration takes this lock, and so waits for whoever has passed.
  if not pg_try_advisory_xact_lock_shared(1701999984, 2) then
    raise exception 'The database is being migrated for a newer version of Earmark.' using errcode = '57E01';
  end if;
  if current_setting('earmark.version', true) is distinct from (select count(*)::text from earmark.migrations) then
    raise exception 'The database has the schema of another version of Earmark. Upgrade this node.' using errcode = '57E01';
  end if;
  return true;
end $$;

-- Changes when a dump is restored in place and when the server restarts. Behind a pooler, neither need cut a connection.
create function earmark.incarnation(ledger_table oid) returns text language plpgsql stable as $$
begin
  return case when earmark.require_version() then ledger_table || ' ' || extract(epoch from pg_postmaster_start_time()) end;
end $$;

-- Every version reads `tableoid` here before it appends, repairs the log or checks a key, so this is where it is stopped.
-- The other columns can be read by anyone.
alter table earmark.ledger rename to ledger_row;
create view earmark.ledger as
select id, epoch, lost_position, earmark.incarnation(tableoid) as tableoid from earmark.ledger_row;

create function earmark.check_version() returns trigger language plpgsql as $$
begin
  perform earmark.require_version();
  return null;
end $$;
-- A projection is written together with its reader's position, by `earmark.advance_reader`, which sets this name.
create trigger same_version before update on earmark.readers
  for each statement when (current_setting('earmark.reader', true) <> '') execute function earmark.check_version();
create trigger same_version before insert on earmark.leases for each statement execute function earmark.check_version();
delete from earmark.leases;
