import { max } from '#domain/amounts';
import { counterChanges } from '#domain/limits/counter-changes';
import { movementsOf } from '#domain/limits/movements';
import { levelOf } from '#domain/limits/reading';
import { scanEvents } from '#postgres/read-events';
import type { Copy } from '#redis/counters';
import type { Ledger } from '../ledger.js';
import type { Finding } from './verifier.js';
import { copyFinding, ruleOfCounter } from './counter-findings.js';

/** A copy in Redis that is not what its total was when that was read, later, at `position`. */
interface Mismatch {
  readonly copy: Copy;
  readonly total: bigint;
  readonly position: number;
}

/** Mismatches held in memory for one read of the log. */
const MAX_SUSPECTS = 50_000;

/** Takes each total back to the position that its copy claims. A copy that was right there is only behind. */
async function* wrongOnes({ database, log }: Ledger, suspects: readonly Mismatch[]): AsyncGenerator<Finding> {
  await log.sync();
  const { control } = log;
  const rewound = new Map(suspects.map((suspect) => [suspect.copy.counter, { ...suspect, earlier: suspect.total }]));
  const after = suspects.reduce((least, { copy }) => Math.min(least, copy.position), Infinity);
  for await (const { events } of scanEvents(database, { after, to: suspects.at(-1)?.position ?? 0 })) {
    for (const event of events) {
      const { tenantId, position } = event;
      const { shapes } = control.tenant(tenantId);
      for (const { counter, used, held } of counterChanges(shapes, tenantId, movementsOf([event]))) {
        const suspect = rewound.get(counter);
        if (suspect && position > suspect.copy.position && position <= suspect.position) suspect.earlier -= used + held;
      }
    }
  }
  for (const { copy, total, earlier } of rewound.values()) {
    const rule = ruleOfCounter(control, copy.counter);
    // A new rule's history is added to its totals without an event, and so after some copies of them were made.
    const predatesHistory = copy.position < control.policyPosition;
    if (rule && !predatesHistory && copy.level !== max(0n, earlier)) yield copyFinding(rule, copy, total);
  }
}

/** The copies in Redis that say something that their totals never did. With `repair`, all that differ are overwritten. */
export async function* wrongCopies(ledger: Ledger, repair: boolean): AsyncGenerator<Finding> {
  const suspects: Mismatch[] = [];
  for await (const copies of ledger.counters.copies()) {
    const { totals, position } = await ledger.log.read(copies.map(({ counter }) => counter));
    for (const copy of copies) {
      const total = levelOf(totals.get(copy.counter) ?? { used: 0n, held: 0n });
      if (max(0n, total) === copy.level) totals.delete(copy.counter);
      else suspects.push({ copy, total, position });
    }
    if (repair) await ledger.redis.update({ position, totals, forced: true });
    if (suspects.length >= MAX_SUSPECTS) yield* wrongOnes(ledger, suspects.splice(0));
  }
  if (suspects.length > 0) yield* wrongOnes(ledger, suspects);
}
