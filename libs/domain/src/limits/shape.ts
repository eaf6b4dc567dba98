import type { Attributes, Match } from '#contracts/attributes';
import { CALENDAR_UNITS, durationMs, resourceOf, type RuleSpec } from '#contracts/policy';
import { SEPARATOR } from '#contracts/text';
import { digest } from '../digest.js';
import { attributeOf, compileMatch, type Matcher } from '../policy/pattern.js';
import { compileWindow, UNENDING, type Window } from './window.js';

/** What a rule counts, apart from its limit. Rules of one shape share their counters, and a new limit resets nothing. */
export interface Shape {
  readonly id: string;
  readonly platform: boolean;
  /** A total (quota or budget) counts used and held; concurrency only what is held; a rate lives in Redis; a ceiling has no counter. */
  readonly kind: 'total' | 'concurrency' | 'rate' | 'ceiling';
  /** The resource, except that an attempt rule's `requests` are `attempts`. */
  readonly counts: string;
  /** It names provider or model, so it sees every attempt as a request. */
  readonly perAttempt: boolean;
  readonly per: readonly string[];
  readonly matches: Matcher;
  readonly window: Window;
  readonly zone: string;
  readonly sinceMs: number;
  readonly isCapacity: boolean;
  /** For the shape of a capacity's returns, that capacity's `id`. Otherwise its own. */
  readonly baseId: string;
  /** It counts what one tenant has given back of a capacity, less what it has used. Holds are no part of it. */
  readonly isReturns: boolean;
}

function canonical(match: Match = {}): unknown {
  return Object.fromEntries(
    Object.entries(match).map(([name, patterns]) => [name, [...new Set([patterns].flat())].toSorted()]),
  );
}

export function compileShape(spec: RuleSpec, platform: boolean, ownerZone: string): Shape {
  const kind = spec.kind === 'quota' || spec.kind === 'budget' ? 'total' : spec.kind;
  const per = [...new Set(spec.per)].toSorted();
  const perAttempt = [...per, ...Object.keys(spec.match ?? {})].some((name) => name === 'model' || name === 'provider');
  const counts = perAttempt && resourceOf(spec) === 'requests' ? 'attempts' : resourceOf(spec);
  const zone = CALENDAR_UNITS.some((unit) => unit === spec.window) ? (spec.timezone ?? ownerZone) : 'UTC';
  const sinceMs = spec.since === undefined ? -Infinity : Date.parse(spec.since);
  // A bucket drains at its own rule's pace, so two rate rules never share one.
  const timing =
    kind === 'rate'
      ? [durationMs(spec.window ?? ''), spec.algorithm ?? 'token_bucket', spec.id]
      : [spec.window, zone, spec.anchor_day ?? 1, sinceMs];
  const id = digest([platform, kind, counts, per, canonical(spec.match), timing], 8);
  return {
    id,
    platform,
    kind,
    counts,
    perAttempt,
    per,
    matches: compileMatch(spec.match),
    window: kind === 'total' ? compileWindow(spec.window ?? '', zone, spec.anchor_day) : UNENDING,
    zone,
    sinceMs,
    isCapacity: spec.window === 'capacity',
    baseId: id,
    isReturns: false,
  };
}

/** A tenant holds as much of a capacity as this shape's level is below zero, so a guard at zero stops it from giving back more. */
export function returnsShape(capacity: Shape): Shape {
  const per = capacity.platform ? [...new Set([...capacity.per, 'tenant_id'])].toSorted() : capacity.per;
  return { ...capacity, id: digest([capacity.id, 'returns'], 8), per, isReturns: true };
}

/** One counter serves all tenants. */
export const isShared = ({ platform, per }: Shape): boolean => platform && !per.includes('tenant_id');

/** No value in a scope has a control character. */
const SLACK_MARK = '\x1d';

/** A total holds bounds. Its slack is a row beside it that holds estimates less bounds, so their sum is the likely level. */
export const slackOf = (counter: string): string => counter + SLACK_MARK;

export function parseCounter(counter: string): { shapeId: string; owner: string; rest: string[]; isSlack: boolean } {
  const [shapeId = '', owner = '', ...rest] = counter.replace(SLACK_MARK, '').split(SEPARATOR);
  return { shapeId, owner, rest, isSlack: counter.endsWith(SLACK_MARK) };
}

export function scopeOf(shape: Shape, tenantId: string, attributes: Attributes): Record<string, string> {
  const scope: Record<string, string> = shape.platform ? {} : { tenant_id: tenantId };
  for (const name of shape.per) scope[name] = attributeOf(name, tenantId, attributes) ?? '';
  return scope;
}

/** Its counters are kept in `totals`. */
export const isDurable = ({ kind }: Shape): boolean => kind === 'total' || kind === 'concurrency';
