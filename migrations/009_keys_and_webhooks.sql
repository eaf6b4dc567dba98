-- When each key was last used, to within a minute. A use writes no event, so this is a record and not a projection.
create table earmark.key_uses (
  key_id text collate "C" primary key,
  used_at_ms bigint not null
) with (fillfactor = 50);

-- The alerts that the webhook's receiver has not taken yet.
create table earmark.webhook_queue (
  id text collate "C" primary key,
  tenant_id text collate "C" not null,
  position bigint not null,
  alerted_at_ms bigint not null,
  body text not null,
  failures integer not null default 0,
  due_at_ms bigint not null default 0
);
create index webhooks_by_tenant on earmark.webhook_queue (tenant_id, due_at_ms, position);
