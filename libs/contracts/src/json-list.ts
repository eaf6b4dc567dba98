import { isObject, parseJson, readJson } from './json.js';
import { endOfValue, excessOf, REQUEST_JSON } from './json-limits.js';
import { invalid } from './problem.js';

/** One item of a batch. It is parsed when it is called, and throws a Fault if it is malformed or past a limit. */
export type JsonItem = () => unknown;

export interface JsonList {
  /** The body. Its list may have been emptied. */
  readonly outer: unknown;
  /** Undefined if it has no list. */
  readonly items: JsonItem[] | undefined;
}

/** A body of up to this size is quicker to parse whole, and holds nobody up. */
const WHOLE_BYTES = 256 << 10;
/** How many fields before the list are passed over, and how many bytes of each are looked at. */
const MAX_FIELDS = 8;
const HEAD_BYTES = 1024;
const COMMA = 0x2c;

/** Where the first item starts, if the body or its field of this name is a list that has one. */
function startOfList(body: Buffer, field: string | undefined): number | undefined {
  const after = (at: number, pattern: string): number | undefined => {
    const [found] = new RegExp(`^\\s*${pattern}`).exec(body.toString('utf8', at, at + HEAD_BYTES)) ?? [];
    return found === undefined ? undefined : at + Buffer.byteLength(found);
  };
  const list = '\\[(?!\\s*\\])';
  if (field === undefined) return after(0, list);
  for (let at = after(0, '\\{'), count = 0; at !== undefined && count < MAX_FIELDS; count++) {
    const start = after(at, `"${field}"\\s*:\\s*${list}`);
    if (start !== undefined) return start;
    at = endOfValue(body, at) + 1;
  }
  return undefined;
}

/**
 * Reads a batch: a body that is a list, or has one in `field`. The limits on JSON count for each item by itself, and a
 * large body is only cut into items, so that nothing has to parse all of it at once. It yields after each cut.
 */
export function* readJsonList(body: Buffer = Buffer.of(), maxItems: number, field?: string): Generator<void, JsonList> {
  const tooMany = (): Error => invalid({ field: field ?? '', message: `must have at most ${maxItems} items` });
  const isSmall = body.length <= WHOLE_BYTES && !excessOf(body, REQUEST_JSON);
  const start = isSmall ? undefined : startOfList(body, field);
  if (start === undefined) {
    const outer = isSmall ? parseJson(body) : readJson(body);
    const list = field === undefined ? outer : isObject(outer) && outer[field];
    if (!Array.isArray(list)) return { outer, items: undefined };
    if (list.length > maxItems) throw tooMany();
    return { outer, items: list.map((item: unknown) => () => item) };
  }
  const items: JsonItem[] = [];
  let end = start - 1;
  do {
    if (items.length === maxItems) throw tooMany();
    const item = body.subarray(end + 1, (end = endOfValue(body, end + 1)));
    items.push(() => readJson(item));
    yield;
  } while (body[end] === COMMA);
  return { outer: readJson(Buffer.concat([body.subarray(0, start), body.subarray(end)])), items };
}
