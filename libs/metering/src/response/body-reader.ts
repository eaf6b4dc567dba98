/** Finds the messages in a response's bytes, however they are split. */
export interface BodyReader {
  /** Returns the bytes to pass on. */
  read(chunk: Uint8Array): Uint8Array;
  /** No more bytes will come. Returns those that were held back. */
  end(): Uint8Array;
}

/** A longer message passes unread, so that a server cannot fill the memory. Its call is then charged as an estimate. */
export const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;

export const NO_BYTES = new Uint8Array(0);

export const asBuffer = (bytes: Uint8Array): Buffer => Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);

/** Bytes that arrive in pieces, and are joined once. */
export class Pieces {
  private pieces: Uint8Array[] = [];
  length = 0;

  add(piece: Uint8Array): void {
    if (piece.length > 0) this.pieces.push(piece);
    this.length += piece.length;
  }

  /** Returns them all, and starts again. */
  take(): Buffer {
    const whole = this.pieces.length === 1 ? asBuffer(this.pieces[0]!) : Buffer.concat(this.pieces);
    this.pieces = [];
    this.length = 0;
    return whole;
  }
}
