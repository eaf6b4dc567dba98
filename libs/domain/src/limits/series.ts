import { LRUCache } from 'lru-cache';
import type { Attributes } from '#contracts/attributes';
import { PLATFORM } from '#contracts/events';
import { SEPARATOR } from '#contracts/text';
import { digest } from '../digest.js';
import { attributeOf } from '../policy/pattern.js';
import { scopeOf, type Shape } from './shape.js';
import type { Period } from './window.js';

/** Longer scopes are hashed, to keep keys within what an index entry can hold. */
const MAX_SCOPE_LENGTH = 160;

/** The counters of one shape and scope, over all periods. */
export class Series {
  readonly name: string;
  private latest = { startMs: NaN, counter: '' };

  constructor(
    { id, platform, per }: Shape,
    tenantId: string,
    readonly scope: Readonly<Record<string, string>>,
  ) {
    let values = '';
    for (const name of per) values += SEPARATOR + scope[name];
    if (values.length > MAX_SCOPE_LENGTH) values = SEPARATOR + SEPARATOR + digest(values, 27);
    this.name = id + SEPARATOR + (platform ? PLATFORM : tenantId) + values;
  }

  counterIn({ startMs, endMs }: Period): string {
    if (endMs === Infinity) return this.name;
    if (startMs !== this.latest.startMs) this.latest = { startMs, counter: this.name + SEPARATOR + startMs };
    return this.latest.counter;
  }
}

/** Requests in flight share their series, instead of each keeping its own names for the garbage collector to move. */
const known = new LRUCache<string, Series>({ max: 20_000 });

/** Undefined if a `per` attribute is absent. */
export function seriesOf(shape: Shape, tenantId: string, attributes: Attributes): Series | undefined {
  let key = shape.platform ? shape.id : shape.id + tenantId;
  for (const name of shape.per) {
    const value = attributeOf(name, tenantId, attributes);
    if (value === undefined) return undefined;
    key += SEPARATOR + value;
  }
  let series = known.get(key);
  if (!series) known.set(key, (series = new Series(shape, tenantId, scopeOf(shape, tenantId, attributes))));
  return series;
}

/** The series that something with these attributes, at this time, is counted in, if any. */
export function countedIn(shape: Shape, tenantId: string, attributes: Attributes, timeMs: number): Series | undefined {
  return timeMs >= shape.sinceMs && shape.matches(tenantId, attributes)
    ? seriesOf(shape, tenantId, attributes)
    : undefined;
}
