-- Providers were stored as callers spelled them. These are the aliases that Earmark knew when it began to use one name.
create function earmark.provider_id(name text) returns text language sql immutable as $$
  select case
    when letters ~ '^(amazon|(aws|amazon)?bedrock(converse)?)$' then 'aws'
    when letters ~ '^((google|gcp)?(gemini|vertex(ai)?)|google(gla|genai|ai))$' then 'google'
    when letters ~ '^azure(ai)?(openai)?$' then 'azure'
    when letters = 'xai' then 'x-ai'
    when letters in ('mistralai', 'togetherai', 'fireworksai') then left(letters, -2)
    when letters in ('moonshot', 'voyage') then letters || 'ai'
    else lower(name collate "default")
  end from translate(lower(name), ' ._-', '') letters
$$;

update earmark.refusals
set attributes = attributes || jsonb_build_object('provider', earmark.provider_id(attributes ->> 'provider'))
where attributes ->> 'provider' <> earmark.provider_id(attributes ->> 'provider');

-- The worker sums the spend again if any of it is under another name. Until it has, queries read the log.
-- Whether Postgres knows the case of letters beyond ASCII depends on its locale.
do $$ begin
  if exists (
    select from earmark.rollups
    where facet = 1 and (provider <> earmark.provider_id(provider) collate "C" or provider ~ '[^ -~]')
  ) then
    truncate earmark.rollups, earmark.spend_blocks;
    update earmark.readers set position = 0 where name = 'spend';
  end if;
end $$;

drop function earmark.provider_id;
