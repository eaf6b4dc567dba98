import type { Attributes } from '#contracts/attributes';
import { max, min } from '../amounts.js';
import type { CounterChange, Total } from './counter-changes.js';
import type { Grants } from '../policy/grants.js';
import { boundOf, type Rule, type Step } from '../policy/rule.js';
import type { Series } from './series.js';
import { isDurable } from './shape.js';
import { periodsOf } from './window.js';

/** One rule held against one request. */
export class Check implements Total {
  /** Names what is read: a counter, a rolling window's buckets, or a rate's state. */
  readonly gauge: string;
  /** The rule's limit and burst, with grants. */
  readonly limit: bigint;
  capacity: bigint;
  /** What the request adds to the gauge. */
  amount = 0n;
  /** The part of that which is used at once, not held. */
  uses = 0n;
  /** False for all but the first of a request's rules that share a gauge, so that the amount is taken once. */
  takes = false;
  /** The request needs room for its amount, but gives it back in the same write. */
  fleeting = false;
  /** The lowest step that stops this request, and the highest level under it. Undefined if none can. */
  stop: Step | undefined = undefined;
  bound: bigint | undefined = undefined;

  // The reading, from before the request: a total from Postgres, or a rate's level and wait from Redis.
  used = 0n;
  held = 0n;
  waitMs = 0;
  /** A rolling window's levels, by bucket. */
  buckets: bigint[] | undefined = undefined;
  /** Redis could not be asked, and the rule lets that pass. */
  unchecked = false;
  private share: number | undefined = undefined;

  constructor(
    readonly rule: Rule,
    readonly tenantId: string,
    readonly attributes: Attributes,
    readonly series: Series,
    readonly timeMs: number,
    grants: Grants,
  ) {
    const raise = grants.raise(rule, tenantId, series.scope, timeMs);
    this.gauge = series.counterIn(rule.shape.window.periodAt(timeMs));
    this.limit = raise === 0n ? rule.limit : rule.limit + raise;
    this.capacity = raise === 0n ? rule.burst : rule.burst + raise;
  }

  /** It is read from `totals`. */
  get durable(): boolean {
    return isDurable(this.rule.shape);
  }

  get counters(): string[] {
    const { window } = this.rule.shape;
    return window.rollingMs
      ? periodsOf(window, this.timeMs).map((period) => this.series.counterIn(period))
      : [this.gauge];
  }

  /** How full the gauge is with the request in it. A limit of zero counts as full. */
  get fullness(): number {
    return (this.share ??=
      this.capacity > 0n ? Number(this.used + this.held + this.amount) / Number(this.capacity) : 1);
  }

  /** It is larger than the whole limit, so no reading lets it through. */
  get hopeless(): boolean {
    return this.bound !== undefined && this.amount > this.bound;
  }

  /** A shadow rate takes nothing from a request that it would have refused. */
  get shadowed(): boolean {
    return this.rule.shadow && this.rule.rate !== undefined && this.used + this.amount > this.capacity;
  }

  get refuses(): boolean {
    if (this.bound === undefined) return false;
    return this.hopeless || (this.rule.rate ? this.waitMs > 0 : this.used + this.held + this.amount > this.bound);
  }

  /** Sets the amount from what the request does to the counters under this gauge. */
  measure(changes: readonly CounterChange[]): void {
    const { id, kind, window } = this.rule.shape;
    const fromMs = window.rollingMs ? window.periodAt(this.timeMs - window.rollingMs).startMs : Infinity;
    for (const change of changes) {
      if (change.shape.id !== id) continue;
      if (change.counter !== this.gauge && !(change.timeMs >= fromMs && change.series.name === this.series.name))
        continue;
      this.amount += change.used + change.held;
      this.uses += kind === 'rate' ? change.used + change.held : change.used;
    }
  }

  /** Finds what can stop the request. A request that asks for none of the resource is not stopped. */
  arm(canDegradeTo: (model: string) => boolean): void {
    // A leaky bucket has room for one request, whatever its size.
    if (this.rule.rate?.algorithm === 'leaky_bucket') this.capacity = min(max(this.amount, 1n), this.limit);
    if (this.amount <= 0n || this.rule.shadow) return;
    for (const step of this.rule.steps) {
      if (step.action === 'warn' || !this.concerns(step)) continue;
      if (step.to !== undefined && !step.isLimit && !canDegradeTo(step.to)) continue;
      this.stop = step;
      this.bound = boundOf(step, this.capacity);
      return;
    }
  }

  /** The steps that the request takes the gauge past, or finds it past, lowest first. */
  passed(): Step[] {
    const level = this.used + this.held + this.amount;
    return this.rule.steps.filter((step) => level > boundOf(step, this.capacity) && this.concerns(step));
  }

  /** Takes the reading from totals, plus what earlier requests in the batch add. */
  read(totals: ReadonlyMap<string, Total>, earlier?: Total): void {
    this.share = undefined;
    this.used = earlier?.used ?? 0n;
    this.held = earlier?.held ?? 0n;
    if (this.rule.shape.window.rollingMs) this.buckets = [];
    for (const counter of this.counters) {
      const total = totals.get(counter);
      this.buckets?.push(total ? total.used + total.held : 0n);
      if (!total) continue;
      this.used += total.used;
      this.held += total.held;
    }
  }

  private concerns({ matches }: Step): boolean {
    return matches?.(this.tenantId, this.attributes) ?? true;
  }
}
