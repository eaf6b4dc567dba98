-- Where each tenant's events lie in each block of 8,192 positions, up to the rollups' position. One tenant's events are
-- found from these, so the log needs no index on the tenant, which every append would pay for.
create table earmark.tenant_ranges (
  tenant_id text collate "C" not null,
  block bigint not null,
  first_position bigint not null,
  last_position bigint not null,
  primary key (tenant_id, block)
) with (fillfactor = 85);
create trigger void_on_loss before delete or truncate on earmark.tenant_ranges
  for each statement execute function earmark.void_projection('spend');

-- A range that is wider than it need be only costs a longer search, so nothing is ever taken out.
create function earmark.add_tenant_ranges(after bigint, reached bigint) returns void language plpgsql
set enable_seqscan = off set jit = off as $$
begin
  insert into earmark.tenant_ranges as r
  select tenant_id, (position - 1) / 8192, min(position), max(position) from earmark.events
  where position > after and position <= reached group by 1, 2
  on conflict (tenant_id, block) do update set
    first_position = least(r.first_position, excluded.first_position),
    last_position = greatest(r.last_position, excluded.last_position);
end $$;

-- The ranges move with the rollups' reader, in the same transaction, whether a worker or a replay moves it.
create function earmark.follow_rollups() returns trigger language plpgsql as $$
begin
  perform earmark.add_tenant_ranges(old.position, new.position);
  return null;
end $$;
create trigger tenant_ranges_follow after update on earmark.readers
  for each row when (new.name = 'spend' and new.position > old.position) execute function earmark.follow_rollups();

select earmark.add_tenant_ranges(0, earmark.reader_position('spend'));
