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
    if (startMs !== this.startMs) [this.startMs, this.counter] = [startMs, this.name + SEPARATOR + startMs];
    return this.counter;
  }
}

/** By tenant, then each value of the scope. Building and hashing a counter's name costs more than checking it. */
type Branch = Map<string, Branch | Series>;

/** A shape's series, and the last question about them, since one command asks it several times. */
interface Known {
  readonly root: Branch;
  tenantId: string;
  attributes: Attributes | undefined;
  series: Series | undefined;
}

const knownByShape = new Map<string, Known>();
const MAX_KNOWN = 20_000;
let knownCount = 0;

function branchOf(parent: Branch, key: string): Branch {
  let branch = parent.get(key) as Branch | undefined;
  if (!branch) {
    parent.set(key, (branch = new Map()));
    knownCount++;
  }
  return branch;
}

/** Undefined if a `per` attribute is absent. */
export function seriesOf(shape: Shape, tenantId: string, attributes: Attributes): Series | undefined {
  if (knownCount > MAX_KNOWN) {
    knownByShape.clear();
    knownCount = 0;
  }
  let known = knownByShape.get(shape.id);
  if (!known) {
    knownByShape.set(shape.id, (known = { root: new Map(), tenantId, attributes: undefined, series: undefined }));
    knownCount++;
  }
  if (known.attributes !== attributes || known.tenantId !== tenantId) {
    known.attributes = attributes;
    known.tenantId = tenantId;
    known.series = findSeries(known.root, shape, tenantId, attributes);
  }
  return known.series;
}

function findSeries(root: Branch, shape: Shape, tenantId: string, attributes: Attributes): Series | undefined {
  let branch = root;
  let key = shape.platform ? PLATFORM : tenantId;
  for (const name of shape.per) {
    const value = attributeOf(name, tenantId, attributes);
    if (value === undefined) return undefined;
    branch = branchOf(branch, key);
    key = value;
  }
  let series = branch.get(key) as Series | undefined;
  if (!series) {
    branch.set(key, (series = new Series(shape, tenantId, scopeOf(shape, tenantId, attributes))));
    knownCount++;
  }
  return series;
}

/** The series that something with these attributes, at this time, is counted in, if any. */
export function countedIn(shape: Shape, tenantId: string, attributes: Attributes, timeMs: number): Series | undefined {
  return timeMs >= shape.sinceMs && shape.matches(tenantId, attributes)
    ? seriesOf(shape, tenantId, attributes)
    : undefined;
}
