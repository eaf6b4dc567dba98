-- What the workers last found on each Kafka topic of usage. Kafka forgets the offsets of a group that is away for long,
-- so only this can tell how many records retention deleted before they were read.
create table earmark.usage_topics (
  topic text collate "C" primary key,
  -- Why the topic cannot be used, if so.
  problem text,
  -- For each partition, the offset below which every record was either read or counted as lost.
  reached bigint[] not null default '{}',
  unread bigint not null default 0,
  lost bigint not null default 0,
  lost_at timestamptz,
  -- When records were last read, or none were waiting.
  moved_at timestamptz not null default now(),
  checked_at timestamptz not null default now()
) with (fillfactor = 20);
