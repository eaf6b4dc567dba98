-- Work that spans many transactions: a policy change, a correction, `verify` or `replay`. Its node renews its row, and a row
-- that has run out is deleted by the next job. A crash empties this table and the scratch tables together.
create unlogged table earmark.long_jobs (
  id uuid primary key,
  -- Its place in the queue for its lock.
  ticket bigint not null,
  lock text collate "C",
  -- The part of the lock that it needs. Null: all of it.
  tenant_id text collate "C",
  expires_at timestamptz not null
);

create function earmark.start_job(job uuid, wanted text, tenant text, lease_ms float8) returns void language plpgsql as $$
begin
  -- Tickets must be in the order of their commits.
  perform pg_advisory_xact_lock(1701999984, 3);
  insert into earmark.long_jobs
  select job, coalesce(max(ticket), 0) + 1, wanted, tenant, now() + lease_ms * interval '1 ms' from earmark.long_jobs;
end $$;

-- Until the transaction ends, the job keeps its lock and its scratch rows.
create function earmark.confirm_job(job uuid) returns boolean language plpgsql as $$
begin
  perform earmark.require_version();
  perform from earmark.long_jobs where id = job for key share;
  if not found then
    raise exception 'The job was given up, because Postgres restarted or had not heard from it. Run it again.'
      using errcode = '57E02';
  end if;
  return true;
end $$;

create function earmark.holds_lock(job uuid) returns boolean language plpgsql as $$
begin
  delete from earmark.long_jobs
  where id in (select id from earmark.long_jobs where expires_at < now() and id <> job for update skip locked);
  perform earmark.confirm_job(job);
  return not exists (
    select from earmark.long_jobs mine join earmark.long_jobs other using (lock)
    where mine.id = job and other.ticket < mine.ticket and (other.tenant_id = mine.tenant_id) is not false);
end $$;

-- Where a job compares a table with the log: `stored` rows are copies from the table, and the others were counted.
create unlogged table earmark.scratch_totals (
  job uuid not null, stored boolean not null, counter text collate "C" not null, used numeric not null, held numeric not null
);
create unlogged table earmark.scratch_rollups (job uuid not null, stored boolean not null, like earmark.rollups);
create unlogged table earmark.scratch_spend_blocks (job uuid not null, stored boolean not null, like earmark.spend_blocks);
create unlogged table earmark.scratch_open_reservations (
  job uuid not null, stored boolean not null, like earmark.open_reservations
);

-- The differences that a job has found, a page to a row.
create unlogged table earmark.scratch_pages (job uuid, page bigint, found json not null, primary key (job, page));

create function earmark.clear_scratch() returns void language sql as $$
  delete from earmark.scratch_totals where job not in (select id from earmark.long_jobs);
  delete from earmark.scratch_rollups where job not in (select id from earmark.long_jobs);
  delete from earmark.scratch_spend_blocks where job not in (select id from earmark.long_jobs);
  delete from earmark.scratch_open_reservations where job not in (select id from earmark.long_jobs);
  delete from earmark.scratch_pages where job not in (select id from earmark.long_jobs);
$$;

drop function earmark.correct_totals;
-- Adds what a recount found missing, beside live traffic. A job that has lost its lock adds nothing.
create function earmark.correct_totals(job uuid, counters text[], used_changes numeric[], held_changes numeric[])
returns void language plpgsql set enable_seqscan = off set enable_hashjoin = off set enable_mergejoin = off as $$
begin
  perform earmark.confirm_job(job);
  perform earmark.lock_log();
  perform earmark.add_totals(
    counters, (select array_agg(row_id order by n) from earmark.find_totals(counters)), used_changes, held_changes);
end $$;
