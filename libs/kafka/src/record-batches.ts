import { CODECS } from './codecs.js';
import { type AbortedTransaction, Decoder } from './kafkajs.js';

// Reads Kafka's record batches (https://kafka.apache.org/documentation/#recordbatch) one at a time, within limits.

export interface IncomingRecord {
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  readonly timeMs: number;
  readonly headers: Record<string, string>;
  readonly value: Buffer | undefined;
  /** Why it has neither headers nor value here. If its whole batch could not be read, it stands for all of that. */
  readonly unread?: string;
}

/** A batch as the broker stores it, with the two fields by which kafkajs's consumer knows a message. */
export interface StoredBatch {
  /** Of its last record. */
  readonly offset: string;
  /** It holds a transaction's marker, or records that were aborted. */
  readonly isControlRecord: boolean;
  readonly bytes: Buffer;
}

export interface ReadLimits {
  /** After decompression. */
  readonly batchBytes: number;
  readonly recordBytes: number;
}

/** Some records of one partition, in order. */
export interface Page {
  readonly records: IncomingRecord[];
  /** The offset to go on from. */
  readonly next: number;
}

/** Where the fields of a batch's header are. */
const AT = {
  length: 8,
  afterLength: 12,
  magic: 16,
  attributes: 21,
  lastOffsetDelta: 23,
  firstTime: 27,
  lastTime: 35,
  producerId: 43,
  count: 57,
  records: 61,
};
const ATTRIBUTE = { codec: 0x07, appendTime: 0x08, transactional: 0x10, control: 0x20 };
const MAGIC = 2;

/** A page ends once it has reached either. */
const PAGE = { records: 2000, bytes: 1 << 20 };

const int64 = (bytes: Buffer, at: number): number => Number(bytes.readBigInt64BE(at));

/** Splits what a fetch gave for one partition. The broker may have cut the last batch short. */
export function splitBatches(fetched: Buffer, aborted: readonly AbortedTransaction[]): StoredBatch[] {
  const batches: StoredBatch[] = [];
  const notBegun = aborted.toSorted((a, b) => Number(b.firstOffset) - Number(a.firstOffset));
  const aborting = new Set<string | undefined>();
  for (let at = 0, end; at + AT.records <= fetched.length; at = end) {
    end = at + AT.afterLength + fetched.readUInt32BE(at + AT.length);
    if (end > fetched.length) break;
    const bytes = fetched.subarray(at, end);
    if (bytes[AT.magic] !== MAGIC) throw new Error('The topic has records in the format of Kafka 0.10 or earlier.');
    const last = int64(bytes, 0) + bytes.readInt32BE(AT.lastOffsetDelta);
    const attributes = bytes.readInt16BE(AT.attributes);
    const producerId = String(bytes.readBigInt64BE(AT.producerId));
    while (Number(notBegun.at(-1)?.firstOffset) <= last) aborting.add(notBegun.pop()?.producerId);
    const isMarker = (attributes & ATTRIBUTE.control) !== 0;
    const isAborted = (attributes & ATTRIBUTE.transactional) !== 0 && aborting.has(producerId);
    if (isMarker) aborting.delete(producerId);
    batches.push({ offset: String(last), isControlRecord: isMarker || isAborted, bytes });
  }
  return batches;
}

type Place = Pick<IncomingRecord, 'topic' | 'partition' | 'offset'>;

const mebibytes = (bytes: number): string => `${bytes / 2 ** 20} MiB`;

/** The value is a copy, so that a record that is kept does not keep its batch in memory. */
function readContent(decoder: Decoder): Pick<IncomingRecord, 'headers' | 'value'> {
  decoder.readVarIntBytes(); // The key.
  const value = decoder.readVarIntBytes();
  const headers: Record<string, string> = {};
  for (let count = decoder.readVarInt(); count > 0 && decoder.offset < decoder.buffer.length; count--)
    headers[String(decoder.readVarIntBytes()).toLowerCase()] = String(decoder.readVarIntBytes() ?? '');
  return { headers, value: value ? Buffer.from(value) : undefined };
}

/** The records from `start` on, each with the bytes that it took. */
function* readRecords(
  header: Buffer,
  content: Buffer,
  start: Place,
  { recordBytes }: ReadLimits,
): Generator<[IncomingRecord, number]> {
  const { topic, partition } = start;
  const [firstOffset, firstMs, lastMs] = [int64(header, 0), int64(header, AT.firstTime), int64(header, AT.lastTime)];
  const isAppendTime = header.readInt16BE(AT.attributes) & ATTRIBUTE.appendTime;
  const decoder = new Decoder(content);
  for (let count = header.readInt32BE(AT.count), end; count > 0; count--, decoder.offset = end) {
    const size = decoder.readVarInt();
    end = decoder.offset + size;
    if (size <= 0 || end > content.length) throw new RangeError('A record runs past the end of its batch.');
    decoder.offset++; // Attributes, which are unused.
    const afterMs = decoder.readVarLong().toNumber();
    const offset = firstOffset + decoder.readVarInt();
    if (offset < start.offset) continue;
    const timeMs = isAppendTime ? lastMs : firstMs + afterMs;
    const found =
      size > recordBytes
        ? { headers: {}, value: undefined, unread: `The record is larger than ${mebibytes(recordBytes)}.` }
        : readContent(decoder);
    yield [{ topic, partition, offset, timeMs, ...found }, size];
  }
}

/** The first page of the batches' records from `start` on. Only the batches that it needs are decompressed. */
export async function readPage(batches: readonly StoredBatch[], start: Place, limits: ReadLimits): Promise<Page> {
  const records: IncomingRecord[] = [];
  let next = start.offset;
  let pageBytes = 0;
  for (const { offset, isControlRecord, bytes } of batches) {
    const last = Number(offset);
    if (last < next) continue;
    try {
      const decompress = CODECS[bytes.readInt16BE(AT.attributes) & ATTRIBUTE.codec] as (typeof CODECS)[number];
      const content = isControlRecord ? undefined : await decompress(bytes.subarray(AT.records), limits.batchBytes);
      const view = content && Buffer.from(content.buffer, content.byteOffset, content.length);
      for (const [record, size] of view ? readRecords(bytes, view, start, limits) : []) {
        records.push(record);
        next = record.offset + 1;
        if (records.length === PAGE.records || (pageBytes += size) >= PAGE.bytes) return { records, next };
      }
    } catch {
      const from = Math.max(next, int64(bytes, 0));
      const unread = `The batch of offsets ${from} to ${last} is larger than ${mebibytes(limits.batchBytes)} once decompressed, or is damaged.`;
      records.push({
        ...start,
        offset: from,
        timeMs: int64(bytes, AT.lastTime),
        headers: {},
        value: undefined,
        unread,
      });
      return { records, next: last + 1 };
    }
    next = last + 1;
  }
  return { records, next };
}
