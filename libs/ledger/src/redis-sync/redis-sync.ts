import type { Check } from '#domain/limits/check';
import type { Total } from '#domain/limits/counter-changes';
import { isShadowed, levelOf, type Reading } from '#domain/limits/reading';
import type { Candidate, Verdict } from '#redis/admit-call';
import { type Counters, PLATFORM_GROUP, type RateCorrection } from '#redis/counters';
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
export interface Update {
  /** The log's position, and the true totals there. 0 and none if the append changed nothing. */
  readonly position: number;
  readonly totals: ReadonlyMap<string, Total>;
  readonly corrections: readonly RateCorrection[];
  /** The lane, if its batch has ended. */
  readonly lane: string | undefined;
}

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

function* levelsOf(totals: ReadonlyMap<string, Total>): Generator<[string, bigint]> {
  for (const [counter, total] of totals) yield [counter, levelOf(total)];
}

/** Keeps Redis in step with the log: takes from rates before an append, and afterwards sends it what came of that. */
export class RedisSync {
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
    const groups = this.byGroup(candidates);
    const ask = async ([group, checksByIndex]: [string, Map<number, Check[]>]): Promise<void> => {
      const parts = [...checksByIndex].map(([index, checks]) => {
        const { takes, skipsCopies } = candidates[index] as Candidate;
        return { index, checks, skipsCopies, takes: takes && answers[index]?.fits === true };
      });
      const answered = await this.askGroup(group, lane, nowMs, parts);
      for (const [at, { index }] of parts.entries())
        answers[index] = merge(answers[index] as Answer, answered[at] as Answer);
    };
    const platform = groups.get(PLATFORM_GROUP);
    groups.delete(PLATFORM_GROUP);
    if (groups.size > 0) await Promise.all([...groups].map(ask));
    if (platform) await ask([PLATFORM_GROUP, platform]);
    return answers;
  }

  /** It waits for no reply: the node's next call follows on the same connection, and so sees all of this. */
  update({ position, totals, corrections, lane }: Update): void {
    void this.counters.publish({ nowMs: this.clock(), position, levels: levelsOf(totals), corrections, lane });
  }

  /** Replaces copies that have proved wrong with the totals at a position, even if they claim a later one. */
  overwrite(position: number, totals: ReadonlyMap<string, Total>): Promise<void> {
    return this.counters.publish({ nowMs: this.clock(), position, levels: levelsOf(totals), forced: true });
  }

  /** For each group, the checks that each candidate has there. */
  private byGroup(candidates: readonly Candidate[]): Map<string, Map<number, Check[]>> {
    const groups = new Map<string, Map<number, Check[]>>();
    for (const [index, { checks }] of candidates.entries()) {
      for (const check of checks) {
        const name = this.counters.groupOfLimit(check);
        let group = groups.get(name);
        if (!group) groups.set(name, (group = new Map()));
        if (!group.get(index)?.push(check)) group.set(index, [check]);
      }
    }
    return groups;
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
