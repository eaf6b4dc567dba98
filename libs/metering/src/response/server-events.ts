import { asBuffer, type BodyReader, MAX_MESSAGE_BYTES, NO_BYTES, Pieces } from './body-reader.js';

const LF = 10;
const CR = 13;
const DATA_LINE = /(?:^\uFEFF?|[\r\n])data: ?([^\r\n]*)/g;

/** Server-sent events. They are cut apart as bytes, so that one can be left out while the others stay as they came. */
export class ServerEvents implements BodyReader {
  private readonly event = new Pieces();
  /** The last byte read. A stream begins as if a line had just ended. */
  private last = LF;
  /** The event that ended at the last byte was left out. */
  private justHidden = false;
  private overflowed = false;

  constructor(
    /** Returns true for an event that is to be left out. */
    private readonly onData: (data: string) => boolean,
    /** Whether any may be. Each event is then held back until it is whole. */
    private readonly filters: boolean,
  ) {}

  read(chunk: Uint8Array): Uint8Array {
    if (this.overflowed || chunk.length === 0) return chunk;
    const bytes = asBuffer(chunk);
    const passed = new Pieces();
    let start = 0;
    let [lf, cr] = [bytes.indexOf(LF), bytes.indexOf(CR)];
    while (lf >= 0 || cr >= 0) {
      const isLf = cr < 0 || (lf >= 0 && lf < cr);
      const at = isLf ? lf : cr;
      if (isLf) lf = bytes.indexOf(LF, at + 1);
      else cr = bytes.indexOf(CR, at + 1);
      const before = at > 0 ? bytes[at - 1] : this.last;
      if (isLf && before === CR) {
        // The second half of a CRLF goes with the first, which may have ended an event.
        if (at > start || this.event.length > 0) continue;
        if (this.filters && !this.justHidden) passed.add(bytes.subarray(at, at + 1));
        start = at + 1;
      } else if (before === LF || before === CR) {
        this.event.add(bytes.subarray(start, (start = at + 1)));
        passed.add(this.endEvent());
      }
    }
    this.event.add(bytes.subarray(start));
    this.last = bytes.at(-1)!;
    this.overflowed = this.event.length > MAX_MESSAGE_BYTES;
    if (this.overflowed) passed.add(this.event.take());
    return this.filters ? passed.take() : chunk;
  }

  /** Some servers leave out the blank line after their last event. */
  end(): Uint8Array {
    return this.endEvent();
  }

  private endEvent(): Uint8Array {
    const bytes = this.event.take();
    const lines = Array.from(bytes.toString().matchAll(DATA_LINE), ([, data]) => data);
    this.justHidden = lines.length > 0 && this.onData(lines.join('\n'));
    return this.filters && !this.justHidden ? bytes : NO_BYTES;
  }
}
