

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA earmark;

CREATE FUNCTION earmark.add_totals(counters text[], row_ids tid[], used_changes numeric[], held_changes numeric[]) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
  update earmark.totals t
  set used = t.used + c.used, held = t.held + c.held,
    writes = (t.writes + 1) % 64, generation = t.generation + (t.writes + 1) / 64
  from (select unnest(row_ids), unnest(used_changes), unnest(held_changes)) c (row_id, used, held)
  where t.ctid = c.row_id and c.used is not null;
  if array_position(row_ids[:cardinality(used_changes)], null) is not null then
    insert into earmark.totals
    select c.counter, 0, c.used, c.held
    from unnest(counters, row_ids, used_changes, held_changes) c (counter, row_id, used, held)
    where c.row_id is null and c.used is not null;
  end if;
  return true;
end $$;

CREATE FUNCTION earmark.advance_reader(reader text, after bigint, reached bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
begin
  perform set_config('earmark.reader', reader, true);
  if after = 0 then
    insert into earmark.readers (name) values (reader) on conflict do nothing;
  end if;
  update earmark.readers set position = reached where name = reader and position = after;
  return found;
end $$;

CREATE FUNCTION earmark.append(known_incarnation text, seen_epoch bigint, seen_position bigint, deadline_ms double precision, control_seen bigint, control_owners text, stream_tenants text, stream_operations text, stream_versions integer[], writing_streams integer, counter_list text, used_changes numeric[], held_changes numeric[], admits boolean, guard_counters integer[], guard_ceilings numeric[], event_time timestamp with time zone, event_schema smallint, event_tenants text, event_operations text, event_versions integer[], event_types text, event_data text) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET enable_memoize TO 'off'
    SET jit TO 'off'
    SET lock_timeout TO '1500ms'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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
  if writes then
    done := earmark.lock_log();
  end if;
  -- One statement sees one moment: without the lock, a refusal must not count a hold that a repeat of itself has just made.
  select l.id || ' ' || l.tableoid as incarnation, l.epoch, l.lost_position, t.*,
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
  from earmark.ledger l, (
    select array_agg(row_id) as row_ids, array_agg(used + held) as levels, string_agg(used || ' ' || held, ' ') as totals
    from (select * from earmark.find_totals(counters) order by n) ordered
  ) t;
  complete := ledger.levels[cardinality(counters)] = 1;
  now_ms := date_part('epoch', clock_timestamp()) * 1000;

  if ledger.incarnation <> known_incarnation or ledger.epoch > seen_epoch then
    status := 'new_epoch';
  elsif ledger.lost_position is not null or ledger.epoch < seen_epoch or ledger.head < seen_position then
    update earmark.ledger l set lost_position = seen_position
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

CREATE FUNCTION earmark.correct_totals(counters text[], used_changes numeric[], held_changes numeric[]) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    AS $$
begin
  perform earmark.lock_log();
  perform earmark.add_totals(
    counters, (select array_agg(row_id order by n) from earmark.find_totals(counters)), used_changes, held_changes);
end $$;

CREATE FUNCTION earmark.find_totals(counters text[]) RETURNS TABLE(n bigint, row_id tid, used numeric, held numeric)
    LANGUAGE sql STABLE
    AS $$
  select c.n, t.ctid, coalesce(t.used, 0), coalesce(t.held, 0)
  from unnest(counters) with ordinality c (counter, n)
  left join lateral (
    select ctid, used, held from earmark.totals where counter = c.counter order by generation desc limit 1
  ) t on true
$$;

CREATE FUNCTION earmark.head() RETURNS bigint
    LANGUAGE sql STABLE
    AS $$
  select coalesce(max(position), 0) from earmark.events
$$;

CREATE FUNCTION earmark.lock_log() RETURNS boolean
    LANGUAGE sql
    AS $$
  select pg_advisory_xact_lock(1701999984, 1) is not null
$$;

CREATE FUNCTION earmark.mark_incomplete() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
  if exists (select from gone where used <> 0 or held <> 0) then
    delete from earmark.totals where counter = '';
  end if;
  return null;
end $$;

CREATE FUNCTION earmark.plus(a anyelement, b anyelement) RETURNS anyelement
    LANGUAGE sql IMMUTABLE
    AS $$
  select coalesce(a + b, a, b)
$$;

CREATE FUNCTION earmark.reader_position(reader text) RETURNS bigint
    LANGUAGE sql STABLE
    AS $$
  select coalesce((select position from earmark.readers where name = reader), 0)
$$;

CREATE FUNCTION earmark.refuse_change() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
  raise exception 'earmark.events is append-only: % is refused', tg_op using hint = 'Append a correction instead.';
end $$;

CREATE FUNCTION earmark.roll_up(after bigint, reached bigint, slices text, blocks json, rest_ms double precision) RETURNS void
    LANGUAGE plpgsql
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
declare
  slice text;
begin
  lock earmark.rollups, earmark.spend_blocks in row exclusive mode;
  if not earmark.advance_reader('spend', after, reached) then
    return;
  elsif after <= 0 then
    delete from earmark.rollups;
    delete from earmark.spend_blocks;
  end if;
  foreach slice in array earmark.split(slices) loop
    insert into earmark.rollups as r select * from earmark.rollup_rows(slice::json)
    on conflict (facet, start_ms, tenant_id, user_id, rest) do update set
      first_ms = least(r.first_ms, excluded.first_ms),
      last_ms = greatest(r.last_ms, excluded.last_ms),
      lines = earmark.plus(r.lines, excluded.lines),
      requests = earmark.plus(r.requests, excluded.requests),
      attempts = earmark.plus(r.attempts, excluded.attempts),
      estimated_attempts = earmark.plus(r.estimated_attempts, excluded.estimated_attempts),
      unpriced = earmark.plus(r.unpriced, excluded.unpriced),
      cost = earmark.plus(r.cost, excluded.cost),
      estimated_cost = earmark.plus(r.estimated_cost, excluded.estimated_cost),
      retry_cost = earmark.plus(r.retry_cost, excluded.retry_cost),
      adjusted_cost = earmark.plus(r.adjusted_cost, excluded.adjusted_cost),
      input_tokens = earmark.plus(r.input_tokens, excluded.input_tokens),
      output_tokens = earmark.plus(r.output_tokens, excluded.output_tokens),
      cache_read_tokens = earmark.plus(r.cache_read_tokens, excluded.cache_read_tokens),
      cache_write_tokens = earmark.plus(r.cache_write_tokens, excluded.cache_write_tokens),
      cache_write_1h_tokens = earmark.plus(r.cache_write_1h_tokens, excluded.cache_write_1h_tokens),
      unpriced_tokens = earmark.plus(r.unpriced_tokens, excluded.unpriced_tokens),
      amount = earmark.plus(r.amount, excluded.amount);
    perform pg_sleep(rest_ms / 1000);
  end loop;
  insert into earmark.spend_blocks select * from json_populate_recordset(null::earmark.spend_blocks, blocks)
  on conflict do nothing;
end $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE earmark.rollups (
    start_ms bigint NOT NULL,
    facet smallint NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    user_id text NOT NULL COLLATE pg_catalog."C",
    rest text NOT NULL COLLATE pg_catalog."C",
    provider text NOT NULL COLLATE pg_catalog."C",
    model text NOT NULL COLLATE pg_catalog."C",
    outcome text NOT NULL COLLATE pg_catalog."C",
    team_id text NOT NULL COLLATE pg_catalog."C",
    class text NOT NULL COLLATE pg_catalog."C",
    resource text NOT NULL COLLATE pg_catalog."C",
    first_ms bigint,
    last_ms bigint,
    lines bigint,
    requests bigint,
    attempts bigint,
    estimated_attempts bigint,
    unpriced bigint,
    cost numeric,
    estimated_cost numeric,
    retry_cost numeric,
    adjusted_cost numeric,
    input_tokens numeric,
    output_tokens numeric,
    cache_read_tokens numeric,
    cache_write_tokens numeric,
    cache_write_1h_tokens numeric,
    unpriced_tokens numeric,
    amount numeric
)
WITH (fillfactor='85');

CREATE FUNCTION earmark.rollup_rows(sums json) RETURNS SETOF earmark.rollups
    LANGUAGE sql STABLE
    AS $$
  select (r).* from (select json_array_elements_text(sums)::earmark.rollups as r offset 0) literals
$$;

CREATE FUNCTION earmark.split(list text) RETURNS text[]
    LANGUAGE sql IMMUTABLE
    AS $$
  select (string_to_array(list, E'\x1e'))[2:]
$$;

CREATE FUNCTION earmark.track_reservations(after bigint, reached bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET work_mem TO '16MB'
    AS $$
begin
  -- The table before the reader's row, which is the order that a truncate takes them in.
  lock earmark.open_reservations in row exclusive mode;
  if not earmark.advance_reader('expiry', after, reached) then
    return;
  elsif after <= 0 then
    delete from earmark.open_reservations;
  end if;
  with touched as (
    select tenant_id, operation_id, max(position) as latest, bool_or(type = 'Reserved') as opened,
      bool_or(type not in ('Reserved', 'Extended')) as ended
    from earmark.events
    where position > after and position <= reached and type in ('Reserved', 'Extended', 'Settled', 'Released', 'Expired')
    group by tenant_id, operation_id
  ), closed as (
    delete from earmark.open_reservations where ctid = any (array(
      select (select o.ctid from earmark.open_reservations o where o.operation_id = t.operation_id and o.tenant_id = t.tenant_id)
      from touched t where t.ended and not t.opened))
  )
  insert into earmark.open_reservations
  select (e.data ->> 'expires_at_ms')::bigint, t.tenant_id, t.operation_id
  from touched t join earmark.events e on e.position = t.latest where not t.ended
  on conflict (operation_id, tenant_id) do update set expires_at_ms = excluded.expires_at_ms;
end $$;

CREATE FUNCTION earmark.void_projection() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
begin
  if current_setting('earmark.reader', true) is distinct from tg_argv[0] then
    update earmark.readers set position = -1 where name = tg_argv[0];
  end if;
  return null;
end $$;

CREATE TABLE earmark.events (
    "position" bigint NOT NULL,
    "time" timestamp with time zone NOT NULL,
    version integer NOT NULL,
    schema_version smallint NOT NULL,
    type text NOT NULL COLLATE pg_catalog."C",
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    operation_id text NOT NULL COLLATE pg_catalog."C",
    data json NOT NULL
);
ALTER TABLE ONLY earmark.events ALTER COLUMN "position" SET STATISTICS 10;
ALTER TABLE ONLY earmark.events ALTER COLUMN "time" SET STATISTICS 10;
ALTER TABLE ONLY earmark.events ALTER COLUMN version SET STATISTICS 10;
ALTER TABLE ONLY earmark.events ALTER COLUMN schema_version SET STATISTICS 0;
ALTER TABLE ONLY earmark.events ALTER COLUMN type SET STATISTICS 10;
ALTER TABLE ONLY earmark.events ALTER COLUMN tenant_id SET STATISTICS 10;
ALTER TABLE ONLY earmark.events ALTER COLUMN operation_id SET STATISTICS 10;
ALTER TABLE ONLY earmark.events ALTER COLUMN data SET STATISTICS 0;

CREATE UNLOGGED TABLE earmark.leases (
    name text NOT NULL COLLATE pg_catalog."C",
    holder text NOT NULL,
    expires_at timestamp with time zone NOT NULL
)
WITH (fillfactor='20');

CREATE TABLE earmark.ledger (
    id text NOT NULL,
    epoch bigint NOT NULL,
    lost_position bigint
);

CREATE TABLE earmark.migrations (
    name text NOT NULL
);

CREATE TABLE earmark.open_reservations (
    expires_at_ms bigint NOT NULL,
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    operation_id text NOT NULL COLLATE pg_catalog."C"
)
WITH (autovacuum_vacuum_scale_factor='0.05');

CREATE TABLE earmark.readers (
    name text NOT NULL COLLATE pg_catalog."C",
    "position" bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='20');

CREATE VIEW earmark.readable_rollups AS
 SELECT rollups.facet,
    to_timestamp(((rollups.start_ms / 1000))::double precision) AS start,
    NULLIF(rollups.tenant_id, ''::text) AS tenant_id,
    NULLIF(rollups.user_id, ''::text) AS user_id,
    NULLIF(rollups.team_id, ''::text) AS team_id,
    NULLIF(rollups.class, ''::text) AS class,
    NULLIF(rollups.provider, ''::text) AS provider,
    NULLIF(rollups.model, ''::text) AS model,
    NULLIF(rollups.outcome, ''::text) AS outcome,
    NULLIF(rollups.resource, ''::text) AS resource,
    rollups.amount,
    trim_scale((COALESCE(rollups.cost, (0)::numeric) * 0.000000000001)) AS cost,
    trim_scale((COALESCE(rollups.estimated_cost, (0)::numeric) * 0.000000000001)) AS estimated_cost,
    trim_scale((COALESCE(rollups.retry_cost, (0)::numeric) * 0.000000000001)) AS retry_cost,
    trim_scale((COALESCE(rollups.adjusted_cost, (0)::numeric) * 0.000000000001)) AS adjusted_cost,
    COALESCE(rollups.requests, (0)::bigint) AS requests,
    COALESCE(rollups.attempts, (0)::bigint) AS attempts,
    COALESCE(rollups.estimated_attempts, (0)::bigint) AS estimated_attempts,
    COALESCE(rollups.unpriced, (0)::bigint) AS unpriced,
    COALESCE(rollups.unpriced_tokens, (0)::numeric) AS unpriced_tokens,
    COALESCE(rollups.input_tokens, (0)::numeric) AS input_tokens,
    COALESCE(rollups.output_tokens, (0)::numeric) AS output_tokens,
    COALESCE(rollups.cache_read_tokens, (0)::numeric) AS cache_read_tokens,
    COALESCE(rollups.cache_write_tokens, (0)::numeric) AS cache_write_tokens,
    COALESCE(rollups.cache_write_1h_tokens, (0)::numeric) AS cache_write_1h_tokens
   FROM earmark.rollups
  WHERE (((rollups.lines <> 0) OR (rollups.amount <> (0)::numeric)) AND ( SELECT (readers."position" > 0)
           FROM earmark.readers
          WHERE (readers.name = 'spend'::text)));

CREATE TABLE earmark.reconciliations (
    number bigint NOT NULL,
    summary json NOT NULL
);

ALTER TABLE earmark.reconciliations ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME earmark.reconciliations_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE earmark.refusals (
    "time" timestamp with time zone NOT NULL,
    id text NOT NULL COLLATE pg_catalog."C",
    tenant_id text COLLATE pg_catalog."C",
    rule_id text COLLATE pg_catalog."C",
    scope jsonb,
    attributes jsonb NOT NULL,
    reason_code text NOT NULL,
    shadow boolean NOT NULL,
    count bigint NOT NULL
);

CREATE VIEW earmark.resources_by_day AS
 SELECT ((readable_rollups.start AT TIME ZONE 'UTC'::text))::date AS day,
    readable_rollups.tenant_id,
    readable_rollups.team_id,
    readable_rollups.class,
    readable_rollups.provider,
    readable_rollups.model,
    readable_rollups.outcome,
    readable_rollups.resource,
    readable_rollups.amount
   FROM earmark.readable_rollups
  WHERE ((readable_rollups.facet = 4) AND (readable_rollups.resource IS NOT NULL));

CREATE TABLE earmark.spend_blocks (
    block bigint NOT NULL,
    first_ms bigint NOT NULL,
    last_ms bigint NOT NULL,
    labels bytea NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY earmark.spend_blocks ALTER COLUMN labels SET STORAGE MAIN;

CREATE VIEW earmark.spend_by_day AS
 SELECT ((readable_rollups.start AT TIME ZONE 'UTC'::text))::date AS day,
    readable_rollups.tenant_id,
    readable_rollups.team_id,
    readable_rollups.class,
    readable_rollups.provider,
    readable_rollups.model,
    readable_rollups.outcome,
    readable_rollups.cost,
    readable_rollups.estimated_cost,
    readable_rollups.retry_cost,
    readable_rollups.adjusted_cost,
    readable_rollups.requests,
    readable_rollups.attempts,
    readable_rollups.estimated_attempts,
    readable_rollups.unpriced,
    readable_rollups.unpriced_tokens,
    readable_rollups.input_tokens,
    readable_rollups.output_tokens,
    readable_rollups.cache_read_tokens,
    readable_rollups.cache_write_tokens,
    readable_rollups.cache_write_1h_tokens
   FROM earmark.readable_rollups
  WHERE ((readable_rollups.facet = 4) AND (readable_rollups.resource IS NULL));

CREATE VIEW earmark.spend_by_quarter_hour AS
 SELECT readable_rollups.start,
    readable_rollups.tenant_id,
    readable_rollups.provider,
    readable_rollups.model,
    readable_rollups.outcome,
    readable_rollups.cost,
    readable_rollups.estimated_cost,
    readable_rollups.retry_cost,
    readable_rollups.adjusted_cost,
    readable_rollups.requests,
    readable_rollups.attempts,
    readable_rollups.estimated_attempts,
    readable_rollups.unpriced,
    readable_rollups.unpriced_tokens,
    readable_rollups.input_tokens,
    readable_rollups.output_tokens,
    readable_rollups.cache_read_tokens,
    readable_rollups.cache_write_tokens,
    readable_rollups.cache_write_1h_tokens
   FROM earmark.readable_rollups
  WHERE ((readable_rollups.facet = 5) AND (readable_rollups.resource IS NULL));

CREATE VIEW earmark.spend_by_user_day AS
 SELECT ((readable_rollups.start AT TIME ZONE 'UTC'::text))::date AS day,
    readable_rollups.tenant_id,
    readable_rollups.user_id,
    readable_rollups.cost,
    readable_rollups.estimated_cost,
    readable_rollups.retry_cost,
    readable_rollups.adjusted_cost,
    readable_rollups.requests,
    readable_rollups.attempts,
    readable_rollups.estimated_attempts,
    readable_rollups.unpriced,
    readable_rollups.unpriced_tokens,
    readable_rollups.input_tokens,
    readable_rollups.output_tokens,
    readable_rollups.cache_read_tokens,
    readable_rollups.cache_write_tokens,
    readable_rollups.cache_write_1h_tokens
   FROM earmark.readable_rollups
  WHERE ((readable_rollups.facet = 7) AND (readable_rollups.resource IS NULL));

CREATE VIEW earmark.spend_position AS
 SELECT GREATEST(readers."position", (0)::bigint) AS "position"
   FROM earmark.readers
  WHERE (readers.name = 'spend'::text);

CREATE TABLE earmark.totals (
    counter text NOT NULL COLLATE pg_catalog."C",
    generation bigint NOT NULL,
    used numeric NOT NULL,
    held numeric NOT NULL,
    writes smallint DEFAULT 0 NOT NULL
)
WITH (fillfactor='70', autovacuum_vacuum_scale_factor='0.05', autovacuum_vacuum_cost_delay='0');

INSERT INTO earmark.events VALUES (1, '2026-12-15 12:00:00+00', 1, 1, 'CountingStarted', '', 'control', '{"rules":[],"tenant_rules":[{"id":"monthly-spend","kind":"budget","limit":"1000","window":"month","timezone":"UTC"}]}');
INSERT INTO earmark.events VALUES (2, '2026-12-15 12:00:00+00', 2, 1, 'PolicyChanged', '', 'control', '{"policy_version":1,"author":"earmark","policy":{"plans":{"default":{"rules":[{"id":"monthly-spend","kind":"budget","limit":"1000","window":"month"}]}},"default_plan":"default"}}');
INSERT INTO earmark.events VALUES (3, '2026-12-15 12:00:00+00', 3, 1, 'KeyCreated', '', 'control', '{"key_id":"key_90e69120bb79fe23","hash":"FB8AV6U46CfN2htFe4DxO46TmhPWfZZtJKFRIDKHHpA","role":"admin","name":"first admin key","author":"earmark"}');
INSERT INTO earmark.events VALUES (4, '2026-12-15 12:00:00+00', 4, 1, 'KeyCreated', '', 'control', '{"key_id":"key_fa66ccaad30b3ab0","hash":"wcMdet_CIVKx5H8f3txP9dxSgkkSBm8OEOAcRSKlCek","role":"admin","name":"first admin key","author":"earmark"}');
INSERT INTO earmark.events VALUES (5, '2026-12-15 12:00:00+00', 1, 1, 'Reserved', 'acme', 'op-1', '{"attributes":{"provider":"bedrock","model":"nova"},"estimate":{},"policy_version":1,"expires_at_ms":1797336600000,"fingerprint":"vsMbXXTnyU"}');
INSERT INTO earmark.events VALUES (6, '2026-12-15 12:00:00+00', 2, 1, 'AttemptCharged', 'acme', 'op-1', '{"attempt_id":"1","attributes":{"provider":"bedrock","model":"nova"},"admitted_at_ms":1797336000000,"outcome":"complete","usage":{"cost":"10"},"lines":[{"model":"nova","provider":"bedrock"}],"was":{"held":{}}}');
INSERT INTO earmark.events VALUES (7, '2026-12-15 12:00:00+00', 3, 1, 'Settled', 'acme', 'op-1', '{"attributes":{"provider":"bedrock","model":"nova"},"permit":true,"fingerprint":"GfGKQVmRLU","outcome":"complete"}');
INSERT INTO earmark.events VALUES (8, '2026-12-15 12:00:00+00', 1, 1, 'Reserved', 'acme', 'op-2', '{"attributes":{"provider":"Bedrock","model":"nova"},"estimate":{},"policy_version":1,"expires_at_ms":1797336600000,"fingerprint":"36bV-tO7Zw"}');
INSERT INTO earmark.events VALUES (9, '2026-12-15 12:00:00+00', 2, 1, 'AttemptCharged', 'acme', 'op-2', '{"attempt_id":"1","attributes":{"provider":"Bedrock","model":"nova"},"admitted_at_ms":1797336000000,"outcome":"complete","usage":{"cost":"10"},"lines":[{"model":"nova","provider":"Bedrock"}],"was":{"held":{}}}');
INSERT INTO earmark.events VALUES (10, '2026-12-15 12:00:00+00', 3, 1, 'Settled', 'acme', 'op-2', '{"attributes":{"provider":"Bedrock","model":"nova"},"permit":true,"fingerprint":"GfGKQVmRLU","outcome":"complete"}');
INSERT INTO earmark.events VALUES (11, '2026-12-15 12:00:00+00', 1, 1, 'Reserved', 'acme', 'op-3', '{"attributes":{"provider":"aws","model":"nova"},"estimate":{},"policy_version":1,"expires_at_ms":1797336600000,"fingerprint":"rtNYlpwYbO"}');
INSERT INTO earmark.events VALUES (12, '2026-12-15 12:00:00+00', 2, 1, 'AttemptCharged', 'acme', 'op-3', '{"attempt_id":"1","attributes":{"provider":"aws","model":"nova"},"admitted_at_ms":1797336000000,"outcome":"complete","usage":{"cost":"10"},"lines":[{"model":"nova","provider":"aws"}],"was":{"held":{}}}');
INSERT INTO earmark.events VALUES (13, '2026-12-15 12:00:00+00', 3, 1, 'Settled', 'acme', 'op-3', '{"attributes":{"provider":"aws","model":"nova"},"permit":true,"fingerprint":"GfGKQVmRLU","outcome":"complete"}');
INSERT INTO earmark.events VALUES (14, '2027-01-15 12:00:00+00', 5, 1, 'MonthClosed', '', 'control', '{"month":"2026-12","author":"first admin key (key_fa66ccaad30b3ab0)","position":13,"digest":"687b2a44447ce70eb5c237af8d1c86290977422529230a1b005f5e237b372d72","first_position":6,"statements_digest":"f36a58957950b9a85a566349297fb19cd72383c25e7cb680a0c0d9b90ac46132","cost":"30"}');
INSERT INTO earmark.events VALUES (15, '2027-01-15 12:00:00+00', 1, 1, 'Reserved', 'acme', 'op-4', '{"attributes":{"provider":"bedrock","model":"nova"},"estimate":{},"policy_version":1,"expires_at_ms":1800015000000,"fingerprint":"vsMbXXTnyU"}');
INSERT INTO earmark.events VALUES (16, '2027-01-15 12:00:00+00', 2, 1, 'AttemptCharged', 'acme', 'op-4', '{"attempt_id":"1","attributes":{"provider":"bedrock","model":"nova"},"admitted_at_ms":1800014400000,"outcome":"complete","usage":{"cost":"10"},"lines":[{"model":"nova","provider":"bedrock"}],"was":{"held":{}}}');
INSERT INTO earmark.events VALUES (17, '2027-01-15 12:00:00+00', 3, 1, 'Settled', 'acme', 'op-4', '{"attributes":{"provider":"bedrock","model":"nova"},"permit":true,"fingerprint":"GfGKQVmRLU","outcome":"complete"}');
INSERT INTO earmark.events VALUES (18, '2027-01-15 12:00:00+00', 1, 1, 'Reserved', 'acme', 'op-5', '{"attributes":{"provider":"Bedrock","model":"nova"},"estimate":{},"policy_version":1,"expires_at_ms":1800015000000,"fingerprint":"36bV-tO7Zw"}');
INSERT INTO earmark.events VALUES (19, '2027-01-15 12:00:00+00', 2, 1, 'AttemptCharged', 'acme', 'op-5', '{"attempt_id":"1","attributes":{"provider":"Bedrock","model":"nova"},"admitted_at_ms":1800014400000,"outcome":"complete","usage":{"cost":"10"},"lines":[{"model":"nova","provider":"Bedrock"}],"was":{"held":{}}}');
INSERT INTO earmark.events VALUES (20, '2027-01-15 12:00:00+00', 3, 1, 'Settled', 'acme', 'op-5', '{"attributes":{"provider":"Bedrock","model":"nova"},"permit":true,"fingerprint":"GfGKQVmRLU","outcome":"complete"}');
INSERT INTO earmark.events VALUES (21, '2027-01-15 12:00:00+00', 1, 1, 'Reserved', 'acme', 'op-6', '{"attributes":{"provider":"aws","model":"nova"},"estimate":{},"policy_version":1,"expires_at_ms":1800015000000,"fingerprint":"rtNYlpwYbO"}');
INSERT INTO earmark.events VALUES (22, '2027-01-15 12:00:00+00', 2, 1, 'AttemptCharged', 'acme', 'op-6', '{"attempt_id":"1","attributes":{"provider":"aws","model":"nova"},"admitted_at_ms":1800014400000,"outcome":"complete","usage":{"cost":"10"},"lines":[{"model":"nova","provider":"aws"}],"was":{"held":{}}}');
INSERT INTO earmark.events VALUES (23, '2027-01-15 12:00:00+00', 3, 1, 'Settled', 'acme', 'op-6', '{"attributes":{"provider":"aws","model":"nova"},"permit":true,"fingerprint":"GfGKQVmRLU","outcome":"complete"}');
INSERT INTO earmark.events VALUES (24, '2027-01-15 12:00:00+00', 1, 1, 'Adjusted', 'unattributed', 'McOgssarvSaXoCBWz3rMet', '{"adjustment_id":"reconcile-tu0SYbDbyvScWaQI-in7ib","kind":"reconcile","attributes":{"model":"nova","provider":"aws"},"usage":{"cost":"6"},"used_at_ms":1800014400000,"moves_budgets":false,"reason":"Reconciled with upload","details":{"cause":"unexplained","reconciliation_id":"c2d0dd21-5091-4cbe-aa56-3d27d12b4fd7","files":["upload"],"match":{},"parts":1,"provider_cost":"36"},"author":"first admin key (key_fa66ccaad30b3ab0)","fingerprint":"NwKPZAsm15"}');
INSERT INTO earmark.events VALUES (25, '2027-01-15 12:00:00+00', 1, 1, 'Reserved', 'acme', 'open', '{"attributes":{"provider":"Bedrock"},"estimate":{"cost":"5"},"policy_version":1,"expires_at_ms":1800100800000,"fingerprint":"AkMB7n5hDU"}');
INSERT INTO earmark.events VALUES (26, '2027-01-15 12:00:00+00', 6, 1, 'Granted', '', 'control', '{"grant_id":"g","rule_id":"default-concurrency","scope":{},"resource":"requests","amount":"7","level":"1","reason":"launch","author":"first admin key (key_fa66ccaad30b3ab0)","fingerprint":"JDJLi3zUV2V"}');
INSERT INTO earmark.events VALUES (27, '2027-01-15 12:00:00+00', 7, 1, 'PolicyChanged', 'loud', 'control', '{"policy_version":2,"author":"first admin key (key_fa66ccaad30b3ab0)","policy":{}}');
INSERT INTO earmark.events VALUES (28, '2027-01-15 12:00:00+00', 1, 1, 'Reserved', 'loud', 'op-10', '{"attributes":{},"estimate":{},"policy_version":2,"expires_at_ms":1800015000000,"fingerprint":"nu0z0Dr2eu"}');
INSERT INTO earmark.events VALUES (29, '2027-01-15 12:00:00+00', 2, 1, 'AttemptCharged', 'loud', 'op-10', '{"attempt_id":"1","attributes":{},"admitted_at_ms":1800014400000,"outcome":"complete","usage":{"cost":"150000"},"lines":[{}],"was":{"held":{}}}');
INSERT INTO earmark.events VALUES (30, '2027-01-15 12:00:00+00', 3, 1, 'Settled', 'loud', 'op-10', '{"attributes":{},"permit":true,"fingerprint":"gFi2b-M0if","outcome":"complete"}');

INSERT INTO earmark.ledger VALUES ('6bbe3b2ccb1a', 1, NULL);

INSERT INTO earmark.migrations VALUES ('001_ledger.sql');
INSERT INTO earmark.migrations VALUES ('002_readers.sql');
INSERT INTO earmark.migrations VALUES ('003_spend.sql');
INSERT INTO earmark.migrations VALUES ('004_finance.sql');
INSERT INTO earmark.migrations VALUES ('005_refusals.sql');

INSERT INTO earmark.open_reservations VALUES (1800100800000, 'acme', 'open');

INSERT INTO earmark.readers VALUES ('expiry', 30);
INSERT INTO earmark.readers VALUES ('spend', 30);

INSERT INTO earmark.reconciliations OVERRIDING SYSTEM VALUE VALUES (1, '{"reconciliation_id":"c2d0dd21-5091-4cbe-aa56-3d27d12b4fd7","time":"2027-01-15T12:00:00.000Z","author":"first admin key (key_fa66ccaad30b3ab0)","files":[{"name":"upload","format":"table","rows":1,"skipped_rows":0,"partial_days":[]}],"providers":["aws"],"first_day":"2027-01-15","last_day":"2027-01-15","match":{},"status":"applied","provider_cost":"36","ledger_cost":"30","difference":"6","causes":[{"cause":"unexplained","count":1,"amount":"6"}],"adjustments":1,"position":24}');

INSERT INTO earmark.refusals VALUES ('2027-01-15 12:00:00+00', 'c8d0488ec2570', 'acme', 'monthly-spend', '{"tenant_id": "acme"}', '{"provider": "Bedrock"}', 'budget_exhausted', false, 1);
INSERT INTO earmark.refusals VALUES ('2027-01-15 12:00:00+00', 'c8d0488ec2571', 'acme', 'monthly-spend', '{"tenant_id": "acme"}', '{"provider": "aws"}', 'budget_exhausted', false, 1);

INSERT INTO earmark.rollups VALUES (1797292800000, 7, 'acme', '', '', '', '', '', '', '', '', NULL, NULL, 3, 3, 3, NULL, NULL, 30000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 7, 'acme', '', '', '', '', '', '', '', '', NULL, NULL, 3, 3, 3, NULL, NULL, 30000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 7, 'unattributed', '', '', '', '', '', '', '', '', NULL, NULL, 1, NULL, NULL, NULL, NULL, 6000000000000, NULL, NULL, 6000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 7, 'loud', '', '', '', '', '', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 150000000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1796083200000, 6, 'acme', '', '', '', '', '', '', '', '', NULL, NULL, 3, 3, 3, NULL, NULL, 30000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1798761600000, 6, 'acme', '', '', '', '', '', '', '', '', NULL, NULL, 3, 3, 3, NULL, NULL, 30000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1798761600000, 6, 'unattributed', '', '', '', '', '', '', '', '', NULL, NULL, 1, NULL, NULL, NULL, NULL, 6000000000000, NULL, NULL, 6000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1798761600000, 6, 'loud', '', '', '', '', '', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 150000000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797336000000, 5, 'acme', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797336000000, 5, 'acme', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797336000000, 5, 'acme', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 5, 'acme', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 5, 'acme', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 5, 'acme', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 5, 'unattributed', '', 'awsnovaadjustment', 'aws', 'nova', 'adjustment', '', '', '', NULL, NULL, 1, NULL, NULL, NULL, NULL, 6000000000000, NULL, NULL, 6000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 5, 'loud', '', 'complete', '', '', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 150000000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797292800000, 4, 'acme', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797292800000, 4, 'acme', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797292800000, 4, 'acme', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 4, 'acme', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 4, 'acme', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 4, 'acme', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 4, 'unattributed', '', 'awsnovaadjustment', 'aws', 'nova', 'adjustment', '', '', '', NULL, NULL, 1, NULL, NULL, NULL, NULL, 6000000000000, NULL, NULL, 6000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 4, 'loud', '', 'complete', '', '', 'complete', '', '', '', NULL, NULL, 1, 1, 1, NULL, NULL, 150000000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797336000000, 3, '', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797336000000, 3, '', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797336000000, 3, '', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 3, '', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 3, '', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 3, '', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 3, '', '', 'awsnovaadjustment', 'aws', 'nova', 'adjustment', '', '', '', 1800014400000, 1800014400000, 1, NULL, NULL, NULL, NULL, 6000000000000, NULL, NULL, 6000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1800014400000, 3, '', '', 'complete', '', '', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 150000000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797292800000, 2, '', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797292800000, 2, '', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1797292800000, 2, '', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 2, '', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 2, '', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 2, '', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 2, '', '', 'awsnovaadjustment', 'aws', 'nova', 'adjustment', '', '', '', 1800014400000, 1800014400000, 1, NULL, NULL, NULL, NULL, 6000000000000, NULL, NULL, 6000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1799971200000, 2, '', '', 'complete', '', '', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 150000000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1796083200000, 1, '', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1796083200000, 1, '', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1796083200000, 1, '', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', 1797336000000, 1797336000000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1798761600000, 1, '', '', 'bedrocknovacomplete', 'bedrock', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1798761600000, 1, '', '', 'Bedrocknovacomplete', 'Bedrock', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1798761600000, 1, '', '', 'awsnovacomplete', 'aws', 'nova', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 10000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1798761600000, 1, '', '', 'awsnovaadjustment', 'aws', 'nova', 'adjustment', '', '', '', 1800014400000, 1800014400000, 1, NULL, NULL, NULL, NULL, 6000000000000, NULL, NULL, 6000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
INSERT INTO earmark.rollups VALUES (1798761600000, 1, '', '', 'complete', '', '', 'complete', '', '', '', 1800014400000, 1800014400000, 1, 1, 1, NULL, NULL, 150000000000000000, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

INSERT INTO earmark.totals VALUES ('', 0, 1, 0, 0);
INSERT INTO earmark.totals VALUES ('h7s7lipoacme1796083200000', 0, 30000000000000, 0, 2);
INSERT INTO earmark.totals VALUES ('jlyBCShp1797292800000', 0, 30000000000000, 0, 2);
INSERT INTO earmark.totals VALUES ('h7s7lipoacme1798761600000', 0, 30000000000000, 5000000000000, 3);
INSERT INTO earmark.totals VALUES ('GiCONNwD', 0, 0, 1, 14);
INSERT INTO earmark.totals VALUES ('jlyBCShp1799971200000', 0, 150030000000000000, 5000000000000, 4);

SELECT pg_catalog.setval('earmark.reconciliations_number_seq', 1, true);

ALTER TABLE ONLY earmark.events
    ADD CONSTRAINT events_operation_id_tenant_id_version_key UNIQUE (operation_id, tenant_id, version);

ALTER TABLE ONLY earmark.events
    ADD CONSTRAINT events_pkey PRIMARY KEY ("position");

ALTER TABLE ONLY earmark.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (name);

ALTER TABLE ONLY earmark.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (name);

ALTER TABLE ONLY earmark.open_reservations
    ADD CONSTRAINT open_reservations_pkey PRIMARY KEY (operation_id, tenant_id);

ALTER TABLE ONLY earmark.readers
    ADD CONSTRAINT readers_pkey PRIMARY KEY (name);

ALTER TABLE ONLY earmark.reconciliations
    ADD CONSTRAINT reconciliations_pkey PRIMARY KEY (number);

ALTER TABLE ONLY earmark.refusals
    ADD CONSTRAINT refusals_pkey PRIMARY KEY ("time", id);

ALTER TABLE ONLY earmark.rollups
    ADD CONSTRAINT rollups_pkey PRIMARY KEY (facet, start_ms, tenant_id, user_id, rest);

ALTER TABLE ONLY earmark.spend_blocks
    ADD CONSTRAINT spend_blocks_pkey PRIMARY KEY (block);

ALTER TABLE ONLY earmark.totals
    ADD CONSTRAINT totals_pkey PRIMARY KEY (counter, generation);

CREATE INDEX adjustments ON earmark.events USING btree ((((data ->> 'used_at_ms'::text))::bigint)) WHERE (type = 'Adjusted'::text);
ALTER INDEX earmark.adjustments ALTER COLUMN 1 SET STATISTICS 0;

CREATE INDEX control_events ON earmark.events USING btree ("position") WHERE (operation_id = 'control'::text);

CREATE UNIQUE INDEX ledger_has_one_row ON earmark.ledger USING btree ((true));

CREATE INDEX refusals_by_tenant ON earmark.refusals USING btree (tenant_id, "time");

CREATE INDEX reservations_by_expiry ON earmark.open_reservations USING btree (expires_at_ms);

CREATE TRIGGER append_only BEFORE DELETE OR UPDATE OR TRUNCATE ON earmark.events FOR EACH STATEMENT EXECUTE FUNCTION earmark.refuse_change();

CREATE TRIGGER incomplete_after_delete AFTER DELETE ON earmark.totals REFERENCING OLD TABLE AS gone FOR EACH STATEMENT EXECUTE FUNCTION earmark.mark_incomplete();

CREATE TRIGGER void_on_loss BEFORE DELETE OR TRUNCATE ON earmark.open_reservations FOR EACH STATEMENT EXECUTE FUNCTION earmark.void_projection('expiry');

CREATE TRIGGER void_on_loss BEFORE DELETE OR TRUNCATE ON earmark.rollups FOR EACH STATEMENT EXECUTE FUNCTION earmark.void_projection('spend');

CREATE TRIGGER void_on_loss BEFORE DELETE OR TRUNCATE ON earmark.spend_blocks FOR EACH STATEMENT EXECUTE FUNCTION earmark.void_projection('spend');

