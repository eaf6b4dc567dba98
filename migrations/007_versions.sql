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

-- A version is a number of migrations. The schema's is set by the node that migrates it, under the log's lock.
alter table earmark.ledger rename to ledger_row;
alter table earmark.ledger_row add version integer not null default 0;

-- Stops a node that was built for another schema; 0.1.0 states no version. To every version an error of class 57 is an
-- outage, so callers are told to send their requests again.
create function earmark.require_version() returns boolean language plpgsql as $$
begin
  -- A migration takes this lock, and so waits for whoever has passed.
  if not pg_try_advisory_xact_lock_shared(1701999984, 2) then
    raise exception 'The database is being migrated for a newer version of Earmark.' using errcode = '57E01';
  end if;
  if current_setting('earmark.version', true) is distinct from (select version::text from earmark.ledger_row) then
    raise exception 'The database has the schema of another version of Earmark. Upgrade this node.' using errcode = '57E01';
  end if;
  return true;
end $$;

-- Changes with a migration, a dump restored in place and a restart of the server. Behind a pooler, none need cut a connection.
create function earmark.incarnation(ledger_table oid, version integer) returns text language sql stable as $$
  select concat_ws(' ', ledger_table, version, date_part('epoch', pg_postmaster_start_time()))
$$;

-- Every version reads `tableoid` here to learn the incarnation, to repair the log and to check a key, so this is where it is
-- stopped. The other columns can be read by anyone.
create function earmark.checked_incarnation(ledger_table oid, version integer) returns text language plpgsql stable as $$
begin
  return case when earmark.require_version() then earmark.incarnation(ledger_table, version) end;
end $$;
create view earmark.ledger as
select id, epoch, lost_position, earmark.checked_incarnation(tableoid, version) as tableoid from earmark.ledger_row;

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

-- The one write. It locks first and reads in later statements, each of which sees all that was committed before the lock.
-- Lists are unnested in select lists, which stream their rows; in a from clause they would first be copied.
-- Functions are called in assignments, which unlike `perform` start no executor.
-- With no events it takes no lock, and only confirms what a refusal or a repeat relied on.
-- It needs no `earmark.enter` before it, which would add a tenth to its cost. A node of another version knows another
-- incarnation, so it writes nothing, and is stopped when it asks for the new one.
create or replace function earmark.append(
  -- The ledger that the node knows, and the highest position that anyone has seen in it.
  known_incarnation text, seen_epoch bigint, seen_position bigint,
  -- After this the node has stopped waiting, and has told its callers that nothing is acknowledged.
  deadline_ms float8,
  -- The control events that the node has applied, and the owners whose later ones would matter (null: everyone's).
  control_seen bigint, control_owners text,
  -- The versions that were decided on. Only a change to one of the first `writing_streams` refuses the append.
  stream_tenants text, stream_operations text, stream_versions integer[], writing_streams integer,
  -- Counters to read; the first of them change.
  counter_list text, used_changes numeric[], held_changes numeric[],
  -- A guard is a run of counters, whose last has a ceiling: the highest sum under which the batch's admissions still fit.
  admits boolean, guard_counters integer[], guard_ceilings numeric[],
  event_time timestamptz, event_schema smallint,
  event_tenants text, event_operations text, event_versions integer[], event_types text, event_data text
) returns text language plpgsql volatile
set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off set enable_memoize = off set jit = off
-- An append that its node has given up on must not wait on, or they would pile up until no connection is left.
set lock_timeout = '1500ms'
set plan_cache_mode = force_generic_plan as $$
declare
  writes boolean := cardinality(event_versions) > 0;
  -- The last is the mark that the table is complete.
  counters text[] := earmark.split(counter_list || E'\x1e');
  ledger record;
  levels numeric[];
  complete boolean;
  done boolean;
  level numeric := 0;
  now_ms float8;
  status text;
begin
  if current_setting('transaction_isolation') <> 'read committed' then
    raise exception 'The append must follow a call of earmark.enter.' using errcode = '25E01';
  end if;
  if writes then
    if current_setting('synchronous_commit') = 'off' then
      done := set_config('synchronous_commit', 'on', true) is not null;
    end if;
    done := earmark.lock_log();
  end if;
  -- One statement sees one moment: without the lock, a refusal must not count a hold that a repeat of itself has just made.
  select l.id || ' ' || earmark.incarnation(l.tableoid, l.version) as incarnation, l.epoch, l.lost_position, t.*,
    (select coalesce(max(position), 0) from earmark.events) as head,
    (select coalesce(max(position), 0) from earmark.events where operation_id = E'\x1fcontrol') as control_head,
    array(
      select s.n from (
        select unnest(earmark.split(stream_tenants)), unnest(earmark.split(stream_operations)), unnest(stream_versions),
          generate_series(1, cardinality(stream_versions))
      ) s (tenant_id, operation_id, version, n)
      where s.version <> coalesce((
        select e.version from earmark.events e
        where e.operation_id = s.operation_id and e.tenant_id = s.tenant_id order by e.version desc limit 1), 0)
    ) as stale_streams
  into ledger
  from earmark.ledger_row l, (
    select array_agg(row_id) as row_ids, array_agg(used + held) as levels, string_agg(used || ' ' || held, ' ') as totals
    from (select * from earmark.find_totals(counters) order by n) ordered
  ) t;
  complete := ledger.levels[cardinality(counters)] = 1;
  now_ms := date_part('epoch', clock_timestamp()) * 1000;

  if ledger.incarnation <> known_incarnation or ledger.epoch > seen_epoch then
    status := 'new_epoch';
  elsif ledger.lost_position is not null or ledger.epoch < seen_epoch or ledger.head < seen_position then
    update earmark.ledger_row l set lost_position = seen_position
    where l.epoch = ledger.epoch and (l.lost_position is null or l.lost_position < seen_position);
    status := 'untrusted';
  elsif ledger.control_head > control_seen then
    select 'control_changed' into status from earmark.events
    where operation_id = E'\x1fcontrol' and position > control_seen
      and (control_owners is null or tenant_id = any (earmark.split(control_owners))) limit 1;
  end if;
  status := coalesce(status, case
    when not writes then 'done'
    when now_ms > deadline_ms then 'late'
    when admits and not complete then 'incomplete'
    when writing_streams >= any (ledger.stale_streams) then 'stale'
  end);

  levels := ledger.levels;
  for g in 1 .. cardinality(guard_counters) loop
    level := level + levels[guard_counters[g]];
    continue when guard_ceilings[g] is null;
    if level > guard_ceilings[g] then
      status := coalesce(status, 'guard');
    end if;
    level := 0;
  end loop;

  if status is null then
    insert into earmark.events (position, time, version, schema_version, type, tenant_id, operation_id, data)
    select ledger.head + e.n, event_time, e.version, event_schema, e.type, e.tenant_id, e.operation_id, e.data::json
    from (
      select unnest(earmark.split(event_tenants)), unnest(earmark.split(event_operations)), unnest(event_versions),
        unnest(earmark.split(event_types)), unnest(earmark.split(event_data)), generate_series(1, cardinality(event_versions))
    ) e (tenant_id, operation_id, version, type, data, n);
    ledger.head := ledger.head + cardinality(event_versions);
    if cardinality(used_changes) > 0 then
      done := earmark.add_totals(counters, ledger.row_ids, used_changes, held_changes);
    end if;
  end if;
  -- One column, because the driver describes every column again for each answer.
  return concat_ws(';', coalesce(status, 'done'), ledger.head, ledger.control_head, now_ms, complete,
    array_to_string(ledger.stale_streams, ' '), ledger.totals);
end $$;
