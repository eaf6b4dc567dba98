import { z } from 'zod';
import { STRUCTURED } from '#contracts/cloud-event';
import { cloudEventText, fromCloudEvent, type Origin, outgoingEvent } from '#contracts/outgoing-event';
import type { EventRow } from '#contracts/upcast';
import type { IncomingRecord, Kafka, OutgoingRecord } from './kafka.js';
import { EVENTS_TOPIC } from './settings.js';

export interface RelayedEvent extends Origin {
  /** As it was stored. It may be of a type or a schema version that only a later release knows. */
  readonly row: EventRow;
}

interface HighWaterMark {
  readonly epoch: number;
  readonly position: number;
}

/** How far back from a partition's end a record of one ledger is looked for, on a topic that several share. */
const LOOK_BACK = 1000;

const HEADERS = { 'content-type': STRUCTURED };

const eventOfAnyRelease = outgoingEvent.extend({ type: z.string() });

/** The key is the stream, so one operation's events share a partition. */
export function encodeEvent(row: EventRow, origin: Origin): OutgoingRecord {
  const key = JSON.stringify([row.tenantId, row.operationId]);
  return { key, value: cloudEventText(row, origin), headers: HEADERS };
}

/** Leaves out the records that the relay of this ledger did not write. */
function decodeEvents(records: readonly IncomingRecord[], ledgerId: string): RelayedEvent[] {
  return records.flatMap(({ value }) => {
    try {
      const sent = eventOfAnyRelease.parse(JSON.parse(String(value)));
      if (sent.ledgerid !== ledgerId) return [];
      return { ledgerId, epoch: sent.epoch, head: Number(sent.loghead), row: fromCloudEvent(sent) };
    } catch {
      return [];
    }
  });
}

/** All of one ledger's events on the topic, in pages. They are in order only within a stream, and may repeat. */
export async function* readRelayed(kafka: Kafka, ledgerId: string): AsyncGenerator<RelayedEvent[]> {
  for await (const records of kafka.readAll(EVENTS_TOPIC)) yield decodeEvents(records, ledgerId);
}

const higher = (a: HighWaterMark, b: HighWaterMark): HighWaterMark =>
  b.epoch > a.epoch || (b.epoch === a.epoch && b.position > a.position) ? b : a;

const NO_MARK: HighWaterMark = { epoch: 0, position: 0 };

/** How far the topic has seen a ledger reach. Each record has the log's head, so a partition's last one is enough. */
export async function readHighWaterMark(kafka: Kafka, ledgerId: string): Promise<HighWaterMark> {
  const marks = (await kafka.spans(EVENTS_TOPIC)).map(async ({ partition, from, to }) => {
    let mark = NO_MARK;
    for (const back of [1, LOOK_BACK]) {
      for await (const records of kafka.read(EVENTS_TOPIC, { partition, from: Math.max(from, to - back), to }))
        for (const { epoch, head } of decodeEvents(records, ledgerId)) mark = higher(mark, { epoch, position: head });
      if (mark !== NO_MARK) break;
    }
    return mark;
  });
  return (await Promise.all(marks)).reduce(higher, NO_MARK);
}
