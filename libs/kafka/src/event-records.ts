import { hash } from 'node:crypto';
import { z } from 'zod';
import { STRUCTURED } from '#contracts/cloud-event';
import { cloudEventText, fromCloudEvent, type Origin, outgoingEvent, sourceOf } from '#contracts/outgoing-event';
import type { EventRow } from '#contracts/upcast';
import { bytesOf, type Kafka, MAX_SEND_BYTES, type OutgoingRecord } from './kafka.js';
import type { IncomingRecord } from './record-batches.js';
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

/** In base64 and with its envelope, a part stays under `MAX_SEND_BYTES`. */
const PART_BYTES = 600_000;

const eventOfAnyRelease = outgoingEvent.extend({ type: z.string() });

/** What every record of the relay says, whether it is an event or a part of one. */
const relayedRecord = outgoingEvent.pick({ ledgerid: true, epoch: true, loghead: true });

const eventPart = relayedRecord.extend({
  type: z.literal('earmark.part'),
  partof: z.string(),
  partindex: z.int().min(0),
  partcount: z.int().min(1),
  data_base64: z.string(),
});

/** The key is the stream, so one operation's events share a partition. */
export function encodeEvent(row: EventRow, origin: Origin): OutgoingRecord {
  const key = JSON.stringify([row.tenantId, row.operationId]);
  return { key, value: cloudEventText(row, origin), headers: HEADERS };
}

/** The parts of an event that no record can hold. They are the same when it is sent again, so any copy of each will do. */
function encodeParts(row: EventRow, { ledgerId, epoch, head }: Origin): OutgoingRecord[] {
  const whole = encodeEvent(row, { ledgerId, epoch, head: row.position });
  const bytes = Buffer.from(whole.value);
  const partof = hash('sha256', bytes);
  const partcount = Math.ceil(bytes.length / PART_BYTES);
  return Array.from({ length: partcount }, (_, partindex) => {
    const part: z.infer<typeof eventPart> = {
      type: 'earmark.part',
      ledgerid: ledgerId,
      epoch,
      loghead: String(Math.max(head, row.position)),
      partof,
      partindex,
      partcount,
      data_base64: bytes.toString('base64', partindex * PART_BYTES, (partindex + 1) * PART_BYTES),
    };
    const identity = { specversion: '1.0', id: `${partof}-${partindex}`, source: sourceOf(ledgerId) };
    return { ...whole, value: JSON.stringify({ ...identity, datacontenttype: 'application/octet-stream', ...part }) };
  });
}

export function sendEvents(kafka: Kafka, rows: readonly EventRow[], origin: Origin): Promise<void> {
  const records = rows.flatMap((row) => {
    const record = encodeEvent(row, origin);
    return bytesOf(record) > MAX_SEND_BYTES ? encodeParts(row, origin) : record;
  });
  return kafka.send(EVENTS_TOPIC, records);
}

/** The JSON of each record that the relay of this ledger wrote, with where it came from. */
function* recordsOf(records: readonly IncomingRecord[], ledgerId: string): Generator<[unknown, Origin]> {
  for (const { value } of records) {
    try {
      const sent: unknown = JSON.parse(String(value));
      const { ledgerid, epoch, loghead } = relayedRecord.parse(sent);
      if (ledgerid === ledgerId) yield [sent, { ledgerId, epoch, head: Number(loghead) }];
    } catch {
      continue;
    }
  }
}

/** All of one ledger's events on the topic, in pages. They are in order only within a stream, and may repeat. */
export async function* readRelayed(kafka: Kafka, ledgerId: string): AsyncGenerator<RelayedEvent[]> {
  const unfinished = new Map<string, Map<number, Buffer>>();
  /** The event, once this is the last of its parts to come. */
  const join = ({ partof, partindex, partcount, data_base64 }: z.infer<typeof eventPart>): unknown => {
    const parts = unfinished.get(partof) ?? new Map<number, Buffer>();
    unfinished.set(partof, parts.set(partindex, Buffer.from(data_base64, 'base64')));
    if (parts.size < partcount) return undefined;
    unfinished.delete(partof);
    const inOrder = [...parts].toSorted(([a], [b]) => a - b).map(([, bytes]) => bytes);
    return JSON.parse(String(Buffer.concat(inOrder)));
  };
  for await (const records of kafka.readAll(EVENTS_TOPIC)) {
    yield [...recordsOf(records, ledgerId)].flatMap(([sent, from]) => {
      try {
        const event = (sent as { type?: unknown }).type === 'earmark.part' ? join(eventPart.parse(sent)) : sent;
        return event === undefined ? [] : { ...from, row: fromCloudEvent(eventOfAnyRelease.parse(event)) };
      } catch {
        return [];
      }
    });
  }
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
        for (const [, { epoch, head }] of recordsOf(records, ledgerId)) mark = higher(mark, { epoch, position: head });
      if (mark !== NO_MARK) break;
    }
    return mark;
  });
  return (await Promise.all(marks)).reduce(higher, NO_MARK);
}
