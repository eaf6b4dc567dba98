import { promisify } from 'node:util';
import { gunzip, zstdDecompress } from 'node:zlib';
import lz4 from 'lz4js';
import snappy from 'snappyjs';

/** Throws, before the costly work, if the result would pass `maxBytes`. */
type Decompress = (bytes: Buffer, maxBytes: number) => Uint8Array | Promise<Uint8Array>;

const JAVA_SNAPPY = Buffer.from('\x82SNAPPY\0', 'latin1');
const JAVA_SNAPPY_HEADER_BYTES = 16;
const LZ4_HAS_SIZE = 0x08;

/** Java's producer writes a header, then blocks that each follow their length. Others write one bare block. */
function unsnappy(bytes: Buffer, maxBytes: number): Uint8Array {
  if (!bytes.subarray(0, JAVA_SNAPPY.length).equals(JAVA_SNAPPY)) return snappy.uncompress(bytes, maxBytes);
  const blocks = [];
  for (let at = JAVA_SNAPPY_HEADER_BYTES, room = maxBytes; at < bytes.length;) {
    const end = at + 4 + bytes.readUInt32BE(at);
    const block = snappy.uncompress(bytes.subarray(at + 4, end), room);
    blocks.push(block);
    room -= block.length;
    at = end;
  }
  return Buffer.concat(blocks);
}

/** The size that a frame states may be false, so it is taken out, and lz4js bounds the frame by its blocks. */
function unlz4(bytes: Buffer, maxBytes: number): Uint8Array {
  const flags = bytes.readUInt8(4);
  const frame = Buffer.concat([bytes.subarray(0, 6), bytes.subarray(flags & LZ4_HAS_SIZE ? 14 : 6)]);
  frame[4] = flags & ~LZ4_HAS_SIZE;
  const bound = lz4.decompressBound(frame) as unknown as number;
  if (bound > maxBytes) throw new RangeError('The lz4 frame is too large.');
  return lz4.decompress(frame, bound);
}

/** In the order of their numbers in a record batch's attributes. Producers choose among them. */
export const CODECS: readonly Decompress[] = [
  (bytes): Buffer => bytes,
  (bytes, maxOutputLength): Promise<Buffer> => promisify(gunzip)(bytes, { maxOutputLength }),
  unsnappy,
  unlz4,
  (bytes, maxOutputLength): Promise<Buffer> => promisify(zstdDecompress)(bytes, { maxOutputLength }),
];
