import type { Check } from '#domain/limits/check';
import { isShadowed, type Reading } from '#domain/limits/reading';
import type { Candidate, Verdict } from '#redis/admit-call';
import { type Counters, PLATFORM_GROUP, type Publication } from '#redis/counters';
import { refundsOf } from './rate-corrections.js';

/** What Redis has said of one request, over all the groups that hold its counters. */
export interface Answer {
  /** No group that answered has refused it. */
  readonly fits: boolean;
  readonly rates: readonly Reading[];
  /** The checks whose amounts were taken from rates. */
  readonly taken: readonly Check[];
  /** The checks that Redis could not be asked about. */
  readonly unanswered: readonly Check[];
}

/** What Redis must be told after an append. */
export type Update = Omit<Publication, 'nowMs'>;

export const OTHER_REDIS =
  'This node uses another Redis than the other nodes of its database, so each would admit a rate in full. Give them all the same EARMARK_REDIS_URL.';

const NOT_ASKED: Answer = { fits: true, rates: [], taken: [], unanswered: [] };

function takenBy({ takes }: Candidate, { fits, rates }: Verdict): Check[] {
  return takes && fits ? rates.filter((rate) => rate.check.takes && !isShadowed(rate)).map(({ check }) => check) : [];
}

function merge(a: Answer, b: Answer): Answer {
  if (a === NOT_ASKED) return b;
  return {
    fits: a.fits && b.fits,
    rates: [...a.rates, ...b.rates],
    taken: [...a.taken, ...b.taken],
    unanswered: [...a.unanswered, ...b.unanswered],
  };
}

/** Keeps Redis in step with the log: takes from rates before an append, and afterwards sends it what came of that. */
export class RedisSync {
  /** This Redis is not the one that the ledger's other nodes use. `RedisMonitor` sets it. */
  isOther = false;

  constructor(
    private readonly counters: Counters,
    private readonly clock: () => number,
  ) {}

  /**
   * On Redis Cluster a tenant's counters and the platform's are in different groups. The tenants' groups are asked first,
   * so that a request that its own tenant refuses takes nothing from the rates that all share.
   */
  async admit(lane: string, nowMs: number, candidates: readonly Candidate[]): Promise<Answer[]> {
    const answers = candidates.map(() => NOT_ASKED);
    const groupOf = (check: Check): string => this.counters.groupOfLimit(check);
    const ask = async (group: string): Promise<void> => {
      const parts = candidates.flatMap(({ checks: all, takes, skipsCopies }, index) => {
        const checks = all.filter((check) => groupOf(check) === group);
        return checks.length > 0 ? { index, checks, skipsCopies, takes: takes && answers[index]?.fits === true } : [];
      });
      const answered = await this.askGroup(group, lane, nowMs, parts);
      for (const [at, { index }] of parts.entries())
        answers[index] = merge(answers[index] as Answer, answered[at] as Answer);
    };
    const groups = new Set<string>();
    for (const { checks } of candidates) for (const check of checks) groups.add(groupOf(check));
    const hasPlatform = groups.delete(PLATFORM_GROUP);
    if (groups.size > 0) await Promise.all([...groups].map(ask));
    if (hasPlatform) await ask(PLATFORM_GROUP);
    return answers;
  }

  /** Nobody need wait for it: the node's next call follows on the same connection, and so sees all of this. */
  update(update: Update): Promise<void> {
    return this.counters.publish({ nowMs: this.clock(), ...update });
  }

  private async askGroup(group: string, lane: string, nowMs: number, parts: readonly Candidate[]): Promise<Answer[]> {
    // By the time that an overdue reply comes, the requests have been answered without it.
    const giveBack = (late: Verdict[]): void => {
      const taken = parts.flatMap((part, index) => takenBy(part, late[index] as Verdict));
      void this.counters.publish({ nowMs, position: 0, corrections: refundsOf(taken, nowMs), lane });
    };
    const verdicts = await this.counters.admit(group, lane, nowMs, parts, giveBack);
    return parts.map((part, index) => {
      const verdict = verdicts?.[index];
      if (verdict) return { fits: verdict.fits, rates: verdict.rates, taken: takenBy(part, verdict), unanswered: [] };
      // A Redis that is out of memory has answered, and lacks only room for the rates: the guard decides the totals.
      return {
        ...NOT_ASKED,
        unanswered: verdicts === null ? part.checks.filter(({ rule }) => rule.rate) : part.checks,
      };
    });
  }
}
