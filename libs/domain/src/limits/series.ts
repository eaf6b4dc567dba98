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
  private startMs = NaN;
  private counter = '';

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
    if (startMs !== this.startMs) this.counter = this.name + SEPARATOR + startMs;
    this.startMs = startMs;
    return this.counter;
  }
}

/** Each shape's last series, which one command asks for several times. */
const latestOf = new WeakMap<Shape, Series>();

/** Undefined if a `per` attribute is absent. */
export function seriesOf(shape: Shape, tenantId: string, attributes: Attributes): Series | undefined {
  const latest = latestOf.get(shape);
  let isSame = shape.platform || latest?.scope.tenant_id === tenantId;
  for (const name of shape.per) {
    const value = attributeOf(name, tenantId, attributes);
    if (value === undefined) return undefined;
    isSame &&= latest?.scope[name] === value;
  }
  if (latest && isSame) return latest;
  const series = new Series(shape, tenantId, scopeOf(shape, tenantId, attributes));
  latestOf.set(shape, series);
  return series;
}

/** The series that something with these attributes, at this time, is counted in, if any. */
export function countedIn(shape: Shape, tenantId: string, attributes: Attributes, timeMs: number): Series | undefined {
  return timeMs >= shape.sinceMs && shape.matches(tenantId, attributes)
    ? seriesOf(shape, tenantId, attributes)
    : undefined;
}
