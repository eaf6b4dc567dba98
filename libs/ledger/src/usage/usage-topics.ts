import { DAY_MS } from '#domain/limits/window';
import { TopicProblem } from '#kafka/errors';
import type { GroupSpan, Kafka } from '#kafka/kafka';
import { DEAD_TOPIC, USAGE_TOPIC } from '#kafka/settings';
import { noteTopicChecked, noteTopicProgress, type TopicProgress, type UsageTopic } from '#postgres/usage-topics';
import type { Ledger } from '../ledger.js';

/** A topic that has not been checked, or read from, for this long has no worker on it. */
const STALE_MS = 60_000;

/** What a partition had lost before Earmark first saw it is not counted. Offsets past the end are of an earlier topic. */
function progressOf(spans: readonly GroupSpan[], before: readonly number[]): TopicProgress {
  const progress = { reached: [] as number[], unread: 0, newlyLost: 0 };
  for (const { partition, from, to, committed } of spans) {
    const known = [committed, before[partition] ?? -1].filter((offset) => offset >= 0 && offset <= to);
    const reached = known.length > 0 ? Math.max(...known) : from;
    progress.reached[partition] = Math.max(reached, from);
    progress.newlyLost += Math.max(0, from - reached);
    progress.unread += Math.max(0, to - Math.max(committed, from));
  }
  return progress;
}

/** A worker's checks of the usage topics. It creates those that are missing, and notes what it finds in Postgres. */
export class UsageTopics {
  /** Ledgers that shared a group would each get only some of the records. */
  readonly groupId: string;
  private lastCheck: Promise<unknown> = Promise.resolve();
  private readonly problems = new Map<string, string | null>();

  constructor(
    private readonly ledger: Ledger,
    private readonly kafka: Kafka,
  ) {
    this.groupId = `earmark-${ledger.id}`;
  }

  /** Gives the topics that can be read. */
  async checkAll(): Promise<string[]> {
    const readable = [];
    for (const topic of new Set([USAGE_TOPIC, ...(this.kafka.settings.tenantTopics?.keys() ?? [])]))
      if (await this.check(topic)) readable.push(topic);
    await this.inspect(DEAD_TOPIC, () => this.kafka.spans(DEAD_TOPIC));
    return readable;
  }

  /** Whether the topic can be read. Its lag and its losses are noted. Checks run one at a time. */
  check(topic: string): Promise<boolean> {
    const check = this.lastCheck.then(() => this.checkNow(topic));
    this.lastCheck = check.catch(() => undefined);
    return check;
  }

  private async checkNow(topic: string): Promise<boolean> {
    const { database, logger } = this.ledger;
    const { found, before } = await this.inspect(topic, () => this.kafka.progress(topic, this.groupId));
    if (!found) return false;
    const progress = progressOf(found, before);
    if (!(await noteTopicProgress(database, topic, before, progress))) return this.checkNow(topic);
    if (progress.newlyLost > 0)
      logger.error({ topic, lost: progress.newlyLost }, 'Kafka deleted usage records before they were read');
    return true;
  }

  private async inspect<Found>(topic: string, ask: () => Promise<Found>): Promise<{ found?: Found; before: number[] }> {
    const { database, logger } = this.ledger;
    let found: Found | undefined;
    let problem: string | null = null;
    try {
      found = await this.kafka.creatingIfMissing(ask, () => logger.info({ topic }, 'created a Kafka topic'));
    } catch (error) {
      if (!(error instanceof TopicProblem)) throw error;
      problem = error.problem;
      if (this.problems.get(topic) !== problem) logger.error({ topic }, error.message);
    }
    this.problems.set(topic, problem);
    return { found, before: await noteTopicChecked(database, topic, problem) };
  }
}

/** A tenant's topic may be named after the tenant. */
export const isSharedTopic = (topic: string): boolean => topic === USAGE_TOPIC || topic === DEAD_TOPIC;

export const isBeingChecked = ({ checkedMsAgo }: UsageTopic): boolean => checkedMsAgo < STALE_MS;

/** What is wrong with the usage topics, for any node's health. Only with `keyed` does it name a tenant's topic. */
export function troubleOf(topics: readonly UsageTopic[], keyed: boolean): string | undefined {
  const troubles = topics.flatMap((each) => {
    const { topic, problem, unread, lost, lostMsAgo, movedMsAgo } = each;
    const findings = [];
    if ((lostMsAgo ?? Infinity) < DAY_MS) findings.push(`has lost ${lost} records to retention before they were read`);
    if (isBeingChecked(each) && problem) findings.push(problem);
    else if (isBeingChecked(each) && unread > 0 && movedMsAgo > STALE_MS)
      findings.push(`is stuck, with ${unread} records unread`);
    const name = keyed || isSharedTopic(topic) ? `the topic ${topic}` : "a tenant's topic";
    return findings.map((finding) => `${name} ${finding}`);
  });
  if (topics.length > 0 && !topics.some(isBeingChecked))
    troubles.unshift('no worker has reached the topics for a minute');
  return troubles.join('; ') || undefined;
}
