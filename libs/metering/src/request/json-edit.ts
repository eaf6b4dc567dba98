import type { FieldPath } from '../fields.js';

const STRUCTURE = /["{}[\],]/g;
const BACKSLASH = 92;

/** The index just past the string that opens at `start`. */
function endOfString(json: string, start: number): number {
  for (let quote = json.indexOf('"', start + 1); ; quote = json.indexOf('"', quote + 1)) {
    let before = quote - 1;
    while (json.charCodeAt(before) === BACKSLASH) before--;
    if ((quote - before) % 2 === 1) return quote + 1;
  }
}

/** Where each value of an object's field stands, with the space around it. A name may be repeated. */
function findValues(json: string, name: string): [start: number, end: number][] {
  const found: [number, number][] = [];
  let depth = 0;
  let expectsName = true;
  let start: number | undefined;
  for (STRUCTURE.lastIndex = 0; STRUCTURE.test(json);) {
    const at = STRUCTURE.lastIndex - 1;
    const mark = json[at];
    if (mark === '"') {
      const end = (STRUCTURE.lastIndex = endOfString(json, at));
      if (expectsName && JSON.parse(json.slice(at, end)) === name) start = json.indexOf(':', end) + 1;
      expectsName = false;
    } else if (mark === '{' || mark === '[') depth++;
    else if ((mark === ',' ? depth : depth--) === 1) {
      if (start !== undefined) found.push([start, at]);
      start = undefined;
      expectsName = true;
    }
  }
  return found;
}

function nested([name, ...rest]: FieldPath, value: unknown): unknown {
  return name === undefined ? value : { [name]: nested(rest, value) };
}

/** Adds a field to the text of an object that lacks it, without reading the rest. */
export function addField(json: string, path: FieldPath, value: unknown): string {
  const end = json.slice(0, json.lastIndexOf('}')).trimEnd().length;
  const field = JSON.stringify(nested(path, value)).slice(1, -1);
  return json.slice(0, end) + (json[end - 1] === '{' ? field : `,${field}`) + json.slice(end);
}

/** Sets a field in valid JSON, and leaves every other character as it is. */
export function setField(json: string, path: FieldPath, value: unknown): string {
  const [name, ...rest] = path;
  if (name === undefined || !json.trimStart().startsWith('{')) {
    const start = json.length - json.trimStart().length;
    return json.slice(0, start) + JSON.stringify(nested(path, value)) + json.slice(json.trimEnd().length);
  }
  const values = findValues(json, name);
  if (values.length === 0) return addField(json, path, value);
  let edited = '';
  let copied = 0;
  for (const [start, end] of values) {
    edited += json.slice(copied, start) + setField(json.slice(start, end), rest, value);
    copied = end;
  }
  return edited + json.slice(copied);
}
