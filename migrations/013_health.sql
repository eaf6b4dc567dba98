-- What is wrong with the job, as its leader last said: 'failing' or 'stuck'.
alter table earmark.leases add trouble text;

-- Fails if the log cannot be written to, and adds nothing to it. With no rows it only asks whether it may write. With rows,
-- which it takes back, it also needs the log's lock, room on the disk, and a commit.
create function earmark.try_append(row_count integer) returns void language plpgsql set lock_timeout = '1500ms' as $$
begin
  if row_count > 0 then
    perform earmark.lock_log();
  end if;
  insert into earmark.events
  select -n, now(), n, 0, '', '', E'\x1ftrial', to_json(repeat(' ', 1500)) from generate_series(1, row_count) n;
  raise exception using errcode = 'EUNDO';
exception when sqlstate 'EUNDO' then
  null;
end $$;

-- The identity that each running node last found in its Redis, and a time before it looked.
create unlogged table earmark.redis_users (
  node uuid primary key,
  joined_at timestamptz not null default clock_timestamp(),
  identity text not null,
  read_after_ms float8 not null,
  expires_at timestamptz not null
) with (fillfactor = 20);

-- Notes a node's identity, or with null takes the node out. Gives the row of the node that has run longest, if any runs.
create function earmark.compare_redis(asker uuid, found_identity text, after_ms float8, lease_ms float8)
returns earmark.redis_users language plpgsql as $$
begin
  -- Of two nodes that start together, the second must see the first.
  perform pg_advisory_xact_lock(1701999984, 4);
  delete from earmark.redis_users where (node = asker and found_identity is null) or expires_at < now() - interval '1 hour';
  insert into earmark.redis_users (node, identity, read_after_ms, expires_at)
  select asker, found_identity, after_ms, now() + lease_ms * interval '1 ms' where found_identity is not null
  on conflict (node) do update set
    identity = excluded.identity, read_after_ms = excluded.read_after_ms, expires_at = excluded.expires_at;
  return (select u from earmark.redis_users u where expires_at > now() order by joined_at limit 1);
end $$;
