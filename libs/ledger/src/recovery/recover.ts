import { eventData } from '#contracts/events';
import { Fault } from '#contracts/problem';
import { type EventRow, isKnown, upcast } from '#contracts/upcast';
import { readRelayed } from '#kafka/event-records';
import type { Kafka } from '#kafka/kafka';
import type { Ledger } from '../ledger.js';
import { type LedgerState, readLedgerState } from '#postgres/read-events';
import { Copies, lockLog, markIncomplete, setLedger } from '#postgres/repair';
import type { HighWaterMark } from '#redis/counters';
import { readExport } from '../archive/read-export.js';
import type { Repair } from './restore.js';
import { readHighWaterMarks, highestPosition, requireSameHistory, unseenEpoch } from './high-water-marks.js';

export interface Recovering {
  /** An export. Without one, the events come from Kafka. */
  readonly input?: AsyncIterable<Uint8Array> | undefined;
  readonly kafka?: Kafka | undefined;
  readonly progress?: (eventsRead: number) => void;
}

/** Copies of events, with how far the log reached when they were made. */
type Page = HighWaterMark & { readonly rows: EventRow[] };

/** Two histories that have parted never meet again, so comparing the log's last events is enough. */
const OVERLAP = 10_000;

async function* fromExport(input: AsyncIterable<Uint8Array>, ledgerId: string): AsyncGenerator<Page> {
  const { header, pages } = await readExport(input);
  if (header.ledger_id !== ledgerId) {
    const detail = `The export is of ledger ${header.ledger_id}, and the database holds ledger ${ledgerId}. For an empty database use "earmark restore".`;
    throw new Fault('conflict', detail);
  }
  const position = Math.max(header.head, header.lost_position ?? 0);
  for await (const rows of pages) yield { epoch: header.epoch, position, rows };
}

/** The log can never drop an event that it cannot replay, so a malformed copy is left out and its event stays missing. */
function isWellFormed(row: EventRow): boolean {
  if (!isKnown(row)) {
    const detail = `Kafka has an event at position ${row.position} that this version of Earmark does not know. Upgrade Earmark.`;
    throw new Fault('conflict', detail);
  }
  const { type, data } = upcast(row);
  return eventData[type].safeParse(data).success;
}

async function* fromKafka(kafka: Kafka, { id, head }: LedgerState): AsyncGenerator<Page> {
  for await (const records of readRelayed(kafka, id)) {
    for (const epoch of new Set(records.map((record) => record.epoch))) {
      const ofEpoch = records.filter((record) => record.epoch === epoch);
      const rows = ofEpoch.map(({ row }) => row).filter((row) => row.position <= head || isWellFormed(row));
      yield { epoch, position: Math.max(...ofEpoch.map((record) => record.head)), rows };
    }
  }
}

/**
 * Puts back the events that follow the log's head, as far as they go without a gap. The ledger is trusted again, in a
 * new epoch, only if that reaches every high-water mark.
 */
export async function recover(ledger: Ledger, { input, kafka, progress }: Recovering): Promise<Repair> {
  const before = await readLedgerState(ledger.database);
  const pages = input ? fromExport(input, before.id) : kafka && fromKafka(kafka, before);
  if (!pages)
    throw new Fault(
      'invalid_request',
      'There is nothing to recover from: name an export, or set EARMARK_KAFKA_BROKERS.',
    );
  return ledger.database.transaction(async (transaction) => {
    const copies = await Copies.open(transaction);
    const marksByEpoch = new Map<number, number>();
    let eventsRead = 0;
    for await (const { epoch, position, rows } of pages) {
      marksByEpoch.set(epoch, Math.max(position, marksByEpoch.get(epoch) ?? 0));
      await copies.add(
        epoch,
        rows.filter((row) => row.position > before.head - OVERLAP),
      );
      progress?.((eventsRead += rows.length));
    }
    const { seen, unreachable: unheard } = await readHighWaterMarks(ledger, before.id, kafka);
    seen.push(...[...marksByEpoch].map(([epoch, position]) => ({ epoch, position })));

    const state = await lockLog(transaction);
    const { id, head } = state;
    if (id !== before.id) throw new Fault('conflict', 'The database was replaced meanwhile. Nothing was changed.');
    const attestedEpoch = await copies.dropAbandoned();
    const differs = await copies.firstDisagreement();
    if (differs !== undefined) {
      const detail = `${input ? 'The export' : 'Kafka'} has another event at position ${differs} than the ledger or an earlier copy, so it is of another history. Nothing was changed.`;
      throw new Fault('conflict', detail);
    }
    const { reached, highest } = await copies.putBack(head);
    requireSameHistory(seen, {
      epoch: Math.max(state.epoch, attestedEpoch, ...marksByEpoch.keys()),
      position: reached,
    });
    const highestSeen = Math.max(highestPosition(seen, attestedEpoch), highest, state.lostPosition ?? 0);
    const lostPosition = highestSeen > reached ? highestSeen : null;
    const isBehind = reached > head || state.lostPosition !== null || seen.some(({ epoch }) => epoch > state.epoch);
    const epoch = isBehind && lostPosition === null ? unseenEpoch([state, ...seen], state.nowMs) : state.epoch;
    await setLedger(transaction, { id, epoch, lostPosition });
    if (reached > head) await markIncomplete(transaction);
    return { ledger_id: id, events_added: reached - head, position: reached, lost_position: lostPosition, unheard };
  });
}
