import { randomBytes } from 'node:crypto';
import { Fault } from '#contracts/problem';
import type { Kafka } from '#kafka/kafka';
import type { Ledger } from '../ledger.js';
import { loadControl } from '../log.js';
import { clearUnused, loadLog, lockLog, markIncomplete, setLedger } from '#postgres/repair';
import { readExport } from '../archive/read-export.js';
import { readHighWaterMarks, highestPosition, requireSameHistory, unseenEpoch } from './high-water-marks.js';

export interface Restoring {
  /** Gives the ledger an id of its own, so that it can run beside the original. */
  readonly asCopy?: boolean | undefined;
  readonly kafka?: Kafka | undefined;
  readonly progress?: (position: number, head: number) => void;
}

/** How the log stands after a restore, a recovery or an attestation. Its projections are yet to be replayed. */
export interface Repair {
  readonly ledger_id: string;
  readonly events_added: number;
  readonly position: number;
  /** While it is not null, the events up to here are still missing and the ledger is untrusted. */
  readonly lost_position: number | null;
  /** The stores whose high-water marks could not be read. `--json` prints it under this name. */
  readonly unheard: string[];
}

/** Loads an export into an unused ledger, all or nothing. */
export async function restore(
  ledger: Ledger,
  input: AsyncIterable<Uint8Array>,
  { asCopy, kafka, progress }: Restoring = {},
): Promise<Repair> {
  const { header, pages } = await readExport(input);
  const { head, after } = header;
  if (after > 0) {
    const detail = `The export has only the events after position ${after}. Restore a whole one, then "earmark recover" this one.`;
    throw new Fault('invalid_request', detail);
  }
  const id = asCopy ? randomBytes(6).toString('hex') : header.ledger_id;
  const { seen, unreachable } = await readHighWaterMarks(ledger, id, kafka);
  requireSameHistory(seen, { epoch: header.epoch, position: head });
  return ledger.database.transaction(async (transaction) => {
    const state = await lockLog(transaction);
    if (!(await clearUnused(transaction)))
      throw new Fault(
        'conflict',
        `The database holds a ledger in use, with ${state.head} events. Restore into an empty one.`,
      );
    await loadLog(transaction, pages, (position) => progress?.(position, head));
    const { attestedEpoch } = await loadControl(transaction, head);
    const highestSeen = Math.max(highestPosition(seen, attestedEpoch), header.lost_position ?? 0);
    const lostPosition = highestSeen > head ? highestSeen : null;
    // Redis keeps the position of the latest epoch alone, so a new one would make it forget the loss.
    const epoch = lostPosition === null ? unseenEpoch([header, state, ...seen], state.nowMs) : header.epoch;
    await setLedger(transaction, { id, epoch, lostPosition });
    await markIncomplete(transaction);
    return { ledger_id: id, events_added: head, position: head, lost_position: lostPosition, unheard: unreachable };
  });
}
