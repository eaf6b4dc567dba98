import { Counter, Registry } from 'prom-client';
import type { NewEvent } from '#contracts/events';
import { spendLines } from '#domain/spend/spend-lines';
import { BoundedLabel, OTHERS, removeSeries } from './bounded-label.js';

export const MAX_TENANT_LABELS = 100;
const MAX_CLASS_LABELS = 5;

/** What this process has charged, by tenant and class. These are floats for graphs; the books are exact. */
export class Spending {
  readonly registry = new Registry();
  private readonly tenants = new BoundedLabel(MAX_TENANT_LABELS);
  private readonly classes = new Map<string, BoundedLabel>();
  private readonly totals = {
    cost: this.counter('spend_usd', 'Cost charged, measured or estimated.'),
    retry: this.counter('retry_spend_usd', 'The part of the cost that went on any attempt but the first.'),
    estimated: this.counter('estimated_spend_usd', 'The part of the cost that was charged as an estimate.'),
    reversed: this.counter('reversed_spend_usd', 'Cost taken back: estimates that were replaced, and credits.'),
    overrun: this.counter('overrun_usd', 'Cost charged above what its attempt held.'),
    tokens: this.counter('tokens', 'Input and output tokens charged.'),
    attempts: this.counter('attempts', 'Attempts and usage reports charged.'),
  };

  committed(event: NewEvent): void {
    const { totals } = this;
    for (const { sign, usage, attributes, retry, estimated, attempts } of spendLines(event)) {
      const labels = this.labelsOf(event.tenantId, attributes.class);
      const cost = sign * Number(usage.cost ?? 0);
      // A counter may not fall, so what is taken back has one of its own.
      if (cost < 0) totals.reversed.inc(labels, -cost);
      else {
        totals.cost.inc(labels, cost);
        if (retry) totals.retry.inc(labels, cost);
        if (estimated) totals.estimated.inc(labels, cost);
      }
      if (sign < 0) continue;
      totals.tokens.inc(labels, Math.max(0, Number(usage.input_tokens ?? 0) + Number(usage.output_tokens ?? 0)));
      if (attempts > 0) totals.attempts.inc(labels, attempts);
    }
    if (event.type !== 'AttemptCharged' || event.data.was?.held?.cost === undefined) return;
    const overrun = Number(event.data.usage.cost) - Number((event.data.was.bound ?? event.data.was.held).cost);
    if (overrun > 0) totals.overrun.inc(this.labelsOf(event.tenantId, event.data.attributes.class), overrun);
  }

  async sweep(): Promise<void> {
    const totals = Object.values(this.totals);
    for (const tenant_id of this.tenants.sweep()) {
      this.classes.delete(tenant_id);
      await removeSeries(totals, { tenant_id });
    }
    for (const [tenant_id, classes] of this.classes)
      for (const name of classes.sweep()) await removeSeries(totals, { tenant_id, class: name });
  }

  /** Starts the missing series at 0, since a series that first appears above 0 shows no increase. */
  async fillZeros(): Promise<void> {
    const totals = Object.values(this.totals);
    for (const { labels } of (await this.totals.cost.get()).values) for (const each of totals) each.inc(labels, 0);
  }

  private labelsOf(tenantId: string, className = OTHERS): Record<string, string> {
    const tenant_id = this.tenants.use(tenantId);
    let classes = this.classes.get(tenant_id);
    if (!classes) this.classes.set(tenant_id, (classes = new BoundedLabel(MAX_CLASS_LABELS)));
    return { tenant_id, class: classes.use(className) };
  }

  private counter(name: string, help: string): Counter {
    const labelNames = ['tenant_id', 'class'];
    return new Counter({ name: `earmark_${name}_total`, help, labelNames, registers: [this.registry] });
  }
}
