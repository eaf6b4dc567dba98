import { fieldsOf, parseJson } from '../fields.js';
import { type BodyReader, MAX_MESSAGE_BYTES, NO_BYTES, Pieces } from './body-reader.js';

/** A frame is its length, its headers' length and a checksum, then the headers, the payload and another checksum. */
const PRELUDE_BYTES = 12;
const CHECKSUM_BYTES = 4;
/** A header is its name, 7 for a string, two bytes of length, and the string. */
const KIND_HEADER = /:(event-type|exception-type|error-code)\x07\0([^])/;

/** AWS's binary event stream. Each frame becomes `{ [its event type]: payload }`, or `{ error }`. */
export class AwsEvents implements BodyReader {
  private readonly unread = new Pieces();
  private needed = PRELUDE_BYTES;
  private broken = false;

  constructor(private readonly onMessage: (message: unknown) => void) {}

  read(chunk: Uint8Array): Uint8Array {
    if (this.broken) return chunk;
    this.unread.add(chunk);
    while (this.unread.length >= this.needed) {
      const bytes = this.unread.take();
      const length = bytes.readUInt32BE(0);
      this.broken = length < PRELUDE_BYTES + CHECKSUM_BYTES || length > MAX_MESSAGE_BYTES;
      if (this.broken) break;
      const isWhole = bytes.length >= length;
      if (isWhole) this.readFrame(bytes.subarray(0, length));
      this.unread.add(isWhole ? bytes.subarray(length) : bytes);
      this.needed = isWhole ? PRELUDE_BYTES : length;
    }
    return chunk;
  }

  end(): Uint8Array {
    return NO_BYTES;
  }

  private readFrame(frame: Buffer): void {
    const payloadStart = PRELUDE_BYTES + frame.readUInt32BE(4);
    const headers = frame.toString('latin1', PRELUDE_BYTES, payloadStart);
    const header = KIND_HEADER.exec(headers);
    if (!header) return;
    const kindStart = header.index + header[0].length;
    const kind = headers.slice(kindStart, kindStart + header[2]!.charCodeAt(0));
    const payload = fieldsOf(parseJson(frame.toString('utf8', payloadStart, frame.length - CHECKSUM_BYTES)));
    this.onMessage(header[1] === 'event-type' ? { [kind]: payload } : { error: { type: kind } });
  }
}
