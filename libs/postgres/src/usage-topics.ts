import { type Queryable, QUICK_TIMEOUT_MS } from './database.js';

export interface UsageTopic {
  readonly topic: string;
  readonly problem: string | null;
  /** Records that wait to be read. */
  readonly unread: number;
  /** Records that retention deleted before they were read, in all. */
  readonly lost: number;
  readonly lostMsAgo: number | null;
  readonly movedMsAgo: number;
  readonly checkedMsAgo: number;
}

export interface TopicProgress {
  readonly reached: readonly number[];
  readonly unread: number;
  readonly newlyLost: number;
}

const QUICK = { timeoutMs: QUICK_TIMEOUT_MS };

const msAgo = (column: string): string => `extract(epoch from now() - ${column})::float8 * 1000`;

export function readUsageTopics(database: Queryable): Promise<UsageTopic[]> {
  return database.query(
    `select topic, problem, unread::float8, lost::float8, ${msAgo('lost_at')} as "lostMsAgo",
       ${msAgo('moved_at')} as "movedMsAgo", ${msAgo('checked_at')} as "checkedMsAgo"
     from earmark.usage_topics order by topic`,
    [],
    QUICK,
  );
}

/** Gives the offsets that the topic's partitions were last known to have reached. */
export async function noteTopicChecked(database: Queryable, topic: string, problem: string | null): Promise<number[]> {
  const [row] = await database.query<{ reached: number[] }>(
    `insert into earmark.usage_topics (topic, problem) values ($1, $2)
     on conflict (topic) do update set problem = $2, checked_at = now() returning reached::float8[]`,
    [topic, problem],
    QUICK,
  );
  return row?.reached ?? [];
}

/** False, with nothing changed, if another worker has moved the offsets from `before`, so that a loss counts once. */
export async function noteTopicProgress(
  database: Queryable,
  topic: string,
  before: readonly number[],
  { reached, unread, newlyLost }: TopicProgress,
): Promise<boolean> {
  const rows = await database.query(
    `update earmark.usage_topics set reached = $3, unread = $4, lost = lost + $5,
       lost_at = case when $5::bigint > 0 then now() else lost_at end,
       moved_at = case when reached <> $3 or unread = 0 then now() else moved_at end
     where topic = $1 and reached = $2 returning topic`,
    [topic, before, reached, unread, newlyLost],
    QUICK,
  );
  return rows.length > 0;
}
