import type { NewEvent } from '#contracts/events';
import { spendLines } from '#domain/spend/spend-lines';
import { counter, type Family } from './family.js';
import { Labelled, OTHERS } from './labelled.js';

export const MAX_TENANT_LABELS = 100;
const MAX_CLASS_LABELS = 5;

const FIGURES = {
  cost: ['spend_usd_total', 'Cost charged, measured or estimated.'],
  retry: ['retry_spend_usd_total', 'The part of the cost that went on any attempt but the first.'],
  estimated: ['estimated_spend_usd_total', 'The part of the cost that was charged as an estimate.'],
  reversed: ['reversed_spend_usd_total', 'Cost taken back: estimates that were replaced, and credits.'],
  overrun: ['overrun_usd_total', 'Cost charged above what its attempt held.'],
  tokens: ['tokens_total', 'Input and output tokens charged.'],
  attempts: ['attempts_total', 'Attempts and usage reports charged.'],
} as const;

type Figures = Record<keyof typeof FIGURES, number>;

const none = (): Figures => ({ cost: 0, retry: 0, estimated: 0, reversed: 0, overrun: 0, tokens: 0, attempts: 0 });

/** What this process has charged, by tenant and class. These are floats for graphs; the books are exact. */
export class Spending {
  private readonly tenants = new Labelled(MAX_TENANT_LABELS, () => new Labelled(MAX_CLASS_LABELS, none));

  committed(event: NewEvent): void {
    for (const { sign, usage, attributes, retry, estimated, attempts } of spendLines(event)) {
      const figures = this.at(event.tenantId, attributes.class);
      const cost = sign * Number(usage.cost ?? 0);
      // A counter may not fall, so what is taken back has one of its own.
      if (cost < 0) figures.reversed -= cost;
      else {
        figures.cost += cost;
        if (retry) figures.retry += cost;
        if (estimated) figures.estimated += cost;
      }
      if (sign < 0) continue;
      figures.tokens += Math.max(0, Number(usage.input_tokens ?? 0) + Number(usage.output_tokens ?? 0));
      figures.attempts += attempts;
    }
    if (event.type !== 'AttemptCharged' || event.data.was?.held?.cost === undefined) return;
    const overrun = Number(event.data.usage.cost) - Number(event.data.was.held.cost);
    if (overrun > 0) this.at(event.tenantId, event.data.attributes.class).overrun += overrun;
  }

  sweep(): void {
    this.tenants.sweep();
    for (const classes of this.tenants.flatMap((_, each) => each)) classes.sweep();
  }

  families(): Family[] {
    const series = this.tenants.flatMap((tenant_id, classes) =>
      classes.flatMap((name, figures) => ({ labels: { tenant_id, class: name }, figures })),
    );
    return Object.entries(FIGURES).map(([figure, [name, help]]) =>
      counter(
        name,
        help,
        series.map(({ labels, figures }) => ({ labels, value: figures[figure as keyof Figures] })),
      ),
    );
  }

  private at(tenantId: string, name: string | undefined): Figures {
    return this.tenants.at(tenantId).at(name ?? OTHERS);
  }
}
