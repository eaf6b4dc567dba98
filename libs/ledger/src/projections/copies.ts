import { max } from '#domain/amounts';
import type { Copy } from '#redis/counters';
import type { BackgroundJob } from './background-jobs.js';
import type { Ledger } from '../ledger.js';

/** A copy in Redis that is not what its total was when that was read, later, at `position`. */
export interface Mismatch {
  readonly copy: Copy;
  readonly total: bigint;
  readonly position: number;
}

export async function mismatches({ log }: Ledger, copies: readonly Copy[]): Promise<Mismatch[]> {
  if (copies.length === 0) return [];
  const { totals, position } = await log.read(new Set(copies.map(({ counter }) => counter)));
  return copies.flatMap((copy) => {
    const { used = 0n, held = 0n } = totals.get(copy.counter) ?? {};
    return max(0n, used + held) === copy.level ? [] : [{ copy, total: used + held, position }];
  });
}

/** The mismatches are from one read. */
export async function overwrite({ counters, log }: Ledger, found: readonly Mismatch[]): Promise<void> {
  if (!found[0]) return;
  const levels = found.map(({ copy, total }) => [copy.counter, total] as const);
  await counters.publish({ nowMs: log.clock(), position: found[0].position, levels, forced: true });
}

const HEALING_PAUSE_MS = 3000;
/** One round's share of the walk through Redis. */
const ROUND_COPIES = 250;
const ROUND_PAGES = 4;

/**
 * Walks through the copies a little at a time. One that differs from its total is given a round for its publication to
 * arrive, and is overwritten if none does. A wrong copy passes no cap: it only costs requests a retry.
 */
export function copyHealing(ledger: Ledger): BackgroundJob {
  const { counters, signals, logger } = ledger;
  let walk: AsyncGenerator<Copy[]> | undefined;
  const unread: Copy[] = [];
  let suspects = new Map<string, Copy>();

  const heal = async (): Promise<void> => {
    const stuck = (await counters.copiesOf([...suspects.keys()])).filter(({ counter, position, level }) => {
      const before = suspects.get(counter);
      return before?.position === position && before.level === level;
    });
    const wrong = await mismatches(ledger, stuck);
    if (wrong.length === 0) return;
    await overwrite(ledger, wrong);
    signals.emit('copies_healed', wrong.length);
    logger.info({ copies: wrong.length }, 'overwrote copies in Redis that differed from their totals');
  };

  const walkOn = async (): Promise<Copy[]> => {
    for (let page = 0; page < ROUND_PAGES && unread.length < ROUND_COPIES; page++) {
      const { done, value } = await (walk ??= counters.copies()).next();
      if (done) {
        walk = undefined;
        break;
      }
      unread.push(...value);
    }
    return unread.splice(0, ROUND_COPIES);
  };

  return {
    name: 'copies',
    async run() {
      if (!counters.reachable) return HEALING_PAUSE_MS;
      await heal();
      suspects = new Map((await mismatches(ledger, await walkOn())).map(({ copy }) => [copy.counter, copy]));
      return HEALING_PAUSE_MS;
    },
  };
}
