import { eventData, type NewEvent, SCHEMA_VERSION } from '#contracts/events';
import { Fault } from '#contracts/problem';
import { readRelayed } from '#kafka/event-records';
import type { Kafka } from '#kafka/kafka';
import type { Ledger } from '../ledger.js';
import type { EventRow } from '#postgres/event-rows';
import { type LedgerState, readLedgerState } from '#postgres/read-events';
import { Copies, markIncomplete, repairing, setLedger } from '#postgres/repair';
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

export const rowOf = (event: NewEvent, position: number): EventRow => ({
  ...event,
  position,
  schemaVersion: SCHEMA_VERSION,
  data: JSON.stringify(event.data),
});

async function* fromExport(input: AsyncIterable<Uint8Array>, ledgerId: string): AsyncGenerator<Page> {
  const { header, pages } = await readExport(input);
  if (header.ledger_id !== ledgerId) {
    const detail = `The export is of ledger ${header.ledger_id}, and the database holds ledger ${ledgerId}. For an empty database use "earmark restore".`;
    throw new Fault('conflict', detail);
  }
  const position = Math.max(header.head, header.lost_position ?? 0);
  for await (const rows of pages) yield { epoch: header.epoch, position, rows };
}

async function* fromKafka(kafka: Kafka, { id, head }: LedgerState): AsyncGenerator<Page> {
  for await (const records of readRelayed(kafka, id)) {
    const pages = new Map<number, { epoch: number; position: number; rows: EventRow[] }>();
    for (const { epoch, head: position, event } of records) {
      const page = pages.get(epoch) ?? { epoch, position, rows: [] };
      page.position = Math.max(page.position, position);
      // The log can never drop an event that it cannot replay, so a malformed one stays missing.
      if (event.position <= head || eventData[event.type].safeParse(event.data).success)
        page.rows.push(rowOf(event, event.position));
      pages.set(epoch, page);
    }
    yield* pages.values();
  }
}

/**
 * Puts back the events that follow the log's head, as far as they go without a gap. The ledger is trusted again, in a
 * new epoch, only if that reaches all that anyone has seen.
 */
export async function recover(ledger: Ledger, { input, kafka, progress }: Recovering): Promise<Repair> {
  const before = await readLedgerState(ledger.database);
  const pages = input ? fromExport(input, before.id) : kafka && fromKafka(kafka, before);
  if (!pages)
    throw new Fault(
      'invalid_request',
      'There is nothing to recover from: name an export, or set EARMARK_KAFKA_BROKERS.',
    );
  return ledger.database.session(async (session) => {
    const copies = await Copies.open(session);
    const reach = new Map<number, number>();
    let eventsRead = 0;
    for await (const { epoch, position, rows } of pages) {
      reach.set(epoch, Math.max(position, reach.get(epoch) ?? 0));
      await copies.add(
        epoch,
        rows.filter((row) => row.position > before.head - OVERLAP),
      );
      progress?.((eventsRead += rows.length));
    }
    const { seen, unheard } = await readHighWaterMarks(ledger, before.id, kafka);
    seen.push(...[...reach].map(([epoch, position]) => ({ epoch, position })));

    return repairing(session, async (state) => {
      const { id, head } = state;
      if (id !== before.id) throw new Fault('conflict', 'The database was replaced meanwhile. Nothing was changed.');
      const attestedEpoch = await copies.dropAbandoned();
      const differs = await copies.firstDisagreement();
      if (differs !== undefined) {
        const detail = `${input ? 'The export' : 'Kafka'} has another event at position ${differs} than the ledger or an earlier copy, so it is of another history. Nothing was changed.`;
        throw new Fault('conflict', detail);
      }
      const { reached, highest } = await copies.putBack(head);
      requireSameHistory(seen, { epoch: Math.max(state.epoch, attestedEpoch, ...reach.keys()), position: reached });
      const witnessed = Math.max(highestPosition(seen, attestedEpoch), highest, state.lostPosition ?? 0);
      const lostPosition = witnessed > reached ? witnessed : null;
      const isBehind = reached > head || state.lostPosition !== null || seen.some(({ epoch }) => epoch > state.epoch);
      const epoch = isBehind && lostPosition === null ? unseenEpoch([state, ...seen], state.nowMs) : state.epoch;
      await setLedger(session, { id, epoch, lostPosition });
      if (reached > head) await markIncomplete(session);
      return { ledger_id: id, events_added: reached - head, position: reached, lost_position: lostPosition, unheard };
    });
  });
}
