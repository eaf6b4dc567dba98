import { setTimeout as sleep } from 'node:timers/promises';
import { publish, type PublishedEvent } from '#contracts/events';
import { invalid } from '#contracts/problem';
import { type EventFilter, readEvents, readLedgerState } from '#postgres/read-events';
import { moveReader, type ReaderPosition, readerPositions } from '#postgres/readers';
import { exportEvents } from './archive/event-export.js';
import type { Ledger } from './ledger.js';
import { RELAY } from './projections/relay.js';

/** A little longer than a page of an export takes to make. */
const EXPORT_PAUSE_MS = 6;

/** Reads the event log, and tells how far its background readers have got. */
export class EventService {
  constructor(private readonly ledger: Ledger) {}

  async list(filter: EventFilter): Promise<PublishedEvent[]> {
    return (await readEvents(this.ledger.database, filter)).map(publish);
  }

  /** Pauses after each page while the node has commands to answer, since they share its event loop. */
  async *export(after: number, keyHashes: boolean): AsyncGenerator<Buffer> {
    for await (const page of exportEvents(this.ledger.database, after, keyHashes)) {
      yield page;
      if (this.ledger.commands.open > 0) await sleep(EXPORT_PAUSE_MS);
    }
  }

  /** The log's last position. */
  async head(): Promise<number> {
    return (await readLedgerState(this.ledger.database)).head;
  }

  readers(): Promise<ReaderPosition[]> {
    return readerPositions(this.ledger.database);
  }

  async relayProgress(): Promise<{ sent: number; head: number }> {
    const [{ position, head }] = (await readerPositions(this.ledger.database, [RELAY])) as [ReaderPosition];
    return { sent: position, head };
  }

  /** Makes the relay send the events to Kafka again, starting with the position `from`. */
  async restartRelay(from: number): Promise<{ sent: number; head: number }> {
    const sent = Math.max(0, from - 1);
    const head = await this.head();
    if (sent > head) throw invalid({ field: 'from', message: `is past the end of the log, which is at ${head}` });
    await moveReader(this.ledger.database, RELAY, sent);
    return { sent, head };
  }
}
