import { setTimeout as sleep } from 'node:timers/promises';
import { type EventList, MAX_LIST_BYTES, publish, type PublishedEvent } from '#contracts/events';
import { invalid } from '#contracts/problem';
import type { Queryable } from '#postgres/database';
import { type EventFilter, readEvents } from '#postgres/read-events';
import { nextRange } from '#postgres/tenant-ranges';
import { type Job, moveReader, type ReaderPosition, readJobs, readerPositions } from '#postgres/readers';
import { readUsageTopics, type UsageTopic } from '#postgres/usage-topics';
import { exportEvents } from './archive/event-export.js';
import type { Ledger } from './ledger.js';
import { RELAY } from './projections/relay.js';
import type { Asker } from './scheduling/reads.js';

type Search = Omit<EventFilter, 'to'> & { limit: number };

/** A little longer than a page of an export takes to make. */
const EXPORT_PAUSE_MS = 6;

/** A search for events that are rare answers with what it has after this long. */
const SEARCH_MS = 10_000;

/** Reads the event log, and tells how far its background readers have got. */
export class EventService {
  constructor(private readonly ledger: Ledger) {}

  list(asker: Asker, filter: Search): Promise<EventList> {
    const advice = 'Start at a later position with after, or give an operation_id.';
    return this.ledger.reads.query(asker, advice, (snapshot) => this.search(snapshot, filter));
  }

  /** Searches in short queries, and answers with what it has once that is large or has taken long. */
  private async search(database: Queryable, filter: Search): Promise<EventList> {
    const untilMs = performance.now() + SEARCH_MS;
    let events: PublishedEvent[] = [];
    let bytes = 0;
    for (let { after } = filter; ;) {
      const { head, ...range } = await nextRange(database, after, filter.tenantId);
      const to = (filter.operationId ?? filter.providerRequestId) === undefined ? range.to : head;
      if (range.after >= to) return { events, next: range.after, more: false };
      const limit = filter.limit - events.length;
      const page = await readEvents(database, { ...filter, after: range.after, to, limit });
      events = events.concat(page.events.map(publish));
      after = page.position;
      bytes += page.bytes;
      const full = events.length === filter.limit || bytes >= MAX_LIST_BYTES;
      if (after === head || full || performance.now() > untilMs) return { events, next: after, more: after < head };
    }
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
    return (await this.ledger.log.sync()).head;
  }

  /** With the party of the caller who asks, if one does. */
  /** The background jobs that running workers lead. */
  jobs(): Promise<Job[]> {
    return readJobs(this.ledger.database);
  }

  readers(party?: string): Promise<ReaderPosition[]> {
    return this.ledger.reads.lookUp(party, () => readerPositions(this.ledger.database));
  }

  /** What the workers last found on Kafka. */
  usageTopics(): Promise<UsageTopic[]> {
    return readUsageTopics(this.ledger.database);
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
