import { JSONParser } from '@streamparser/json';
import { parseJson } from '../fields.js';
import { type BodyReader, MAX_MESSAGE_BYTES, NO_BYTES, Pieces } from './body-reader.js';

/** A body that is one JSON value, read when it has ended. One that is cut short gives no message. */
export class JsonBody implements BodyReader {
  private readonly pieces = new Pieces();

  constructor(private readonly onMessage: (message: unknown) => void) {}

  read(chunk: Uint8Array): Uint8Array {
    if (this.pieces.length <= MAX_MESSAGE_BYTES) this.pieces.add(chunk);
    return chunk;
  }

  end(): Uint8Array {
    this.onMessage(parseJson(new TextDecoder().decode(this.pieces.take())));
    return NO_BYTES;
  }
}

/** A JSON object of any size, of which only the named fields are kept. */
export class BulkyJsonBody implements BodyReader {
  private readonly parser: JSONParser;
  private broken = false;

  constructor(names: readonly string[], onMessage: (message: unknown) => void) {
    const kept: Record<string, unknown> = {};
    this.parser = new JSONParser({ paths: names.map((name) => `$.${name}`), keepStack: false });
    this.parser.onValue = ({ key, value }) => void (kept[key as string] = value);
    this.parser.onError = () => void (this.broken = true);
    this.parser.onEnd = () => onMessage(kept);
  }

  read(chunk: Uint8Array): Uint8Array {
    if (!this.broken) this.parser.write(chunk);
    return chunk;
  }

  end(): Uint8Array {
    return NO_BYTES;
  }
}
