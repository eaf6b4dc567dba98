import { gzipSync, zstdCompressSync } from 'node:zlib';
import Record from 'kafkajs/src/protocol/recordBatch/record/v0/index.js';
import { RecordBatch } from 'kafkajs/src/protocol/recordBatch/v0/index.js';
import lz4 from 'lz4js';
import snappy from 'snappyjs';
import { expect, test } from 'vitest';
import { CODECS } from '#kafka/codecs';
import { readPage, splitBatches } from '#kafka/record-batches';

const LIMITS = { batchBytes: 1 << 22, recordBytes: 1 << 20 };
const [, gzip, unsnappy, unlz4, unzstd] = CODECS;
const int32 = (value) => Buffer.from(Int32Array.of(value).buffer).reverse();

async function batch(firstOffset, values, { producerId = -1, isMarker = false, headers = {} } = {}) {
  const records = values.map((value, offsetDelta) =>
    Record({ offsetDelta, timestampDelta: offsetDelta, value, headers }),
  );
  const lastOffsetDelta = values.length - 1;
  const transactional = producerId >= 0;
  const { buffer } = await RecordBatch({
    firstOffset,
    firstTimestamp: 1000,
    lastOffsetDelta,
    producerId,
    transactional,
    records,
  });
  if (isMarker) buffer[22] |= 0x20;
  return buffer;
}

const pageOf = (bytes, offset, aborted = []) =>
  readPage(splitBatches(Buffer.concat(bytes), aborted), { topic: 't', partition: 0, offset }, LIMITS);

test('a page begins at its offset, and ends before a batch that was cut short', async () => {
  const bytes = [
    await batch(0, ['a', 'b', null], { headers: { CE_Id: '1' } }),
    (await batch(3, ['d'])).subarray(0, -1),
  ];
  const place = { topic: 't', partition: 0, headers: { ce_id: '1' } };
  expect(await pageOf(bytes, 1)).toEqual({
    records: [
      { ...place, offset: 1, timeMs: 1001, value: Buffer.from('b') },
      { ...place, offset: 2, timeMs: 1002, value: undefined },
    ],
    next: 3,
  });
});

test('a page is bounded by records and by bytes', async () => {
  expect((await pageOf([await batch(0, Array(5000).fill('x'))], 1000)).next).toBe(3000);
  expect((await pageOf([await batch(0, Array(5).fill('x'.repeat(400_000)))], 0)).next).toBe(3);
});

test('aborted transactions are left out, also those that began before the fetch', async () => {
  const aborted = [1, 2].map((id) => ({ producerId: String(id), firstOffset: String(id) }));
  const bytes = await Promise.all([
    batch(10, ['aborted'], { producerId: 2 }),
    batch(11, ['plain']),
    batch(12, ['aborted'], { producerId: 1 }),
    batch(13, ['marker'], { producerId: 2, isMarker: true }),
    batch(14, ['committed'], { producerId: 2 }),
    batch(15, ['marker'], { producerId: 2, isMarker: true }),
  ]);
  const { records, next } = await pageOf(bytes, 10, aborted);
  expect([records.map(({ value }) => String(value)), next]).toEqual([['plain', 'committed'], 16]);
});

test('a damaged batch is reported, and passed', async () => {
  const damaged = await batch(1, ['b', 'c']);
  damaged[22] |= 1;
  const { records, next } = await pageOf([await batch(0, ['a']), damaged], 0);
  expect(records).toMatchObject([{ offset: 0 }, { offset: 1, unread: expect.stringContaining('offsets 1 to 2') }]);
  expect(next).toBe(3);
});

test("snappy is read in the blocks that Java's producer writes, which share the limit", () => {
  const blocks = ['one ', 'two'].map((text) => snappy.compress(Buffer.from(text)));
  const header = [Buffer.from('\x82SNAPPY\0', 'latin1'), int32(1), int32(1)];
  const framed = Buffer.concat([...header, ...blocks.flatMap((block) => [int32(block.length), block])]);
  expect(String(unsnappy(framed, 7))).toBe('one two');
  expect(() => unsnappy(framed, 6)).toThrow(/too big/);
});

test('the size that an lz4 frame states is not believed, and gzip stops at the limit', async () => {
  const bytes = Buffer.alloc(5 << 20, 'x');
  const frame = Buffer.from(lz4.compress(bytes));
  const lying = Buffer.concat([frame.subarray(0, 6), Buffer.of(1, 0, 0, 0, 0, 0, 0, 0), frame.subarray(6)]);
  lying[4] |= 0x08;
  expect(bytes.equals(await unlz4(lying, 16 << 20))).toBe(true);
  expect(() => unlz4(lying, 1 << 20)).toThrow(/too large/);
  await expect(gzip(gzipSync(bytes), 1 << 20)).rejects.toThrow(/larger than/);
});

test('zstd is read in several frames, stops at the limit, and fails if it is cut short', async () => {
  const frames = Buffer.concat(['one ', 'two'].map((text) => zstdCompressSync(text)));
  expect(String(await unzstd(frames, 7))).toBe('one two');
  await expect(unzstd(frames, 6)).rejects.toThrow(/larger than/);
  await expect(unzstd(frames.subarray(0, -1), 7)).rejects.toThrow(/end of file/);
});
