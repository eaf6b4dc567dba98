-- Where the charges with a provider's request or response id are, up to the rollups' position. It is written behind the
-- log, so no append pays for it. A row only says where to look, so a wrong one does no harm and none is ever taken out.
create table earmark.provider_ids (
  id_hash bigint not null,
  position bigint not null,
  primary key (id_hash, position)
);
create trigger void_on_loss before delete or truncate on earmark.provider_ids
  for each statement execute function earmark.void_projection('spend');

-- An event without the field's name in its text is never parsed.
create function earmark.provider_ids_in(after bigint, reached bigint) returns table (id_hash bigint, "position" bigint)
language sql stable set enable_seqscan = off set jit = off as $$
  select hashtextextended(id, 0), e.position
  from (
    select position, data from earmark.events
    where position > after and position <= reached and type in ('AttemptCharged', 'UsageRecorded')
      and data::text like '%"provider\_request\_id"%'
    offset 0
  ) e, json_to_record(e.data) ids (provider_request_id text, provider_response_id text),
    unnest(array[ids.provider_request_id, ids.provider_response_id]) id
  where id is not null
$$;

create function earmark.add_provider_ids() returns trigger language plpgsql as $$
begin
  insert into earmark.provider_ids select * from earmark.provider_ids_in(old.position, new.position) on conflict do nothing;
  return null;
end $$;
create trigger provider_ids_follow after update on earmark.readers
  for each row when (new.name = 'spend' and new.position > old.position) execute function earmark.add_provider_ids();
