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
    return endMs === Infinity ? this.name : this.name + SEPARATOR + startMs;
  }
}

/** Undefined if a `per` attribute is absent. */
export function seriesOf(shape: Shape, tenantId: string, attributes: Attributes): Series | undefined {
  for (const name of shape.per) if (attributeOf(name, tenantId, attributes) === undefined) return undefined;
  return new Series(shape, tenantId, scopeOf(shape, tenantId, attributes));
}

/** The series that something with these attributes, at this time, is counted in, if any. */
export function countedIn(shape: Shape, tenantId: string, attributes: Attributes, timeMs: number): Series | undefined {
  return timeMs >= shape.sinceMs && shape.matches(tenantId, attributes)
    ? seriesOf(shape, tenantId, attributes)
    : undefined;
}
