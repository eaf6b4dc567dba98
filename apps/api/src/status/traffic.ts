import type { Decision } from '#contracts/answers';
import { REFUSAL_STATUS } from '#contracts/problem';
import type { Result } from '#ledger/scheduling/request';
import { counter, type Family, histogram, type Sample } from './family.js';
import { Labelled } from './labelled.js';

export const MAX_RULE_LABELS = 200;

const LATENCY_BOUNDS_MS = [1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, Infinity];

type Counts = Map<string, number>;

const add = (counts: Counts, label: string): unknown => counts.set(label, (counts.get(label) ?? 0) + 1);

/** A series that first appears at 1 shows no increase, so the known ones start at 0. */
const zeros = (...labels: string[]): Counts => new Map(labels.map((label) => [label, 0]));

const samples = (counts: Counts, name: string, labels = {}): Sample[] =>
  [...counts].map(([label, value]) => ({ labels: { ...labels, [name]: label }, value }));

/** What this process has answered, and how quickly. It names no tenant and no amount. */
export class Traffic {
  private readonly decisions = {
    ALLOW: zeros(''),
    DEGRADE: zeros(''),
    DEFER: zeros(),
    DENY: zeros(),
  };
  private readonly rules = new Labelled(MAX_RULE_LABELS, () => ({ refused: zeros(), shadow: zeros(), unchecked: 0 }));
  private readonly latencies = new Map<string, { counts: number[]; sumMs: number }>();
  private readonly failures = zeros('internal_error', 'ledger_unavailable', 'overloaded');
  private readonly appendRefusals = zeros('guard', 'stale', 'control_changed');
  private unchecked = 0;
  expiries = 0;
  copiesHealed = 0;
  copiesCorrected = 0;

  constructor() {
    for (const [code, status] of Object.entries(REFUSAL_STATUS))
      this.decisions[status === 429 ? 'DEFER' : 'DENY'].set(code, 0);
  }

  answered(command: string, result: Result, elapsedMs: number): void {
    let latency = this.latencies.get(command);
    if (!latency) this.latencies.set(command, (latency = { counts: LATENCY_BOUNDS_MS.map(() => 0), sumMs: 0 }));
    let bucket = 0;
    while (elapsedMs > (LATENCY_BOUNDS_MS[bucket] as number)) bucket++;
    (latency.counts[bucket] as number)++;
    latency.sumMs += elapsedMs;
    if (result.kind === 'fault') add(this.failures, result.body.code);
    else if (result.kind === 'decision' && !result.replayed && !result.body.dry_run) this.decided(result.body);
  }

  appendRefused(status: string): void {
    add(this.appendRefusals, status);
  }

  sweep(): void {
    this.rules.sweep();
  }

  /** A tenant's own rule may be named after it, so `shows` chooses the rules to list. */
  families(shows: (ruleId: string) => boolean): Family[] {
    const rules = this.rules.flatMap((rule_id, counts) => (shows(rule_id) ? { labels: { rule_id }, ...counts } : []));
    return [
      counter(
        'decisions_total',
        'Admissions decided, without dry runs and repeats.',
        Object.entries(this.decisions).flatMap(([decision, counts]) => samples(counts, 'reason_code', { decision })),
      ),
      counter(
        'rule_refusals_total',
        'Refusals by the rule that was named.',
        rules.flatMap(({ labels, refused }) => samples(refused, 'reason_code', labels)),
      ),
      counter(
        'rule_shadow_refusals_total',
        'Admissions that a shadow rule would have refused.',
        rules.flatMap(({ labels, shadow }) => samples(shadow, 'reason_code', labels)),
      ),
      counter(
        'rule_unchecked_total',
        'Admissions that skipped this rule because Redis was unreachable.',
        rules.flatMap(({ labels, unchecked }) => (unchecked ? { labels, value: unchecked } : [])),
      ),
      counter('unchecked_admissions_total', 'Admissions that skipped any rule.', [{ value: this.unchecked }]),
      counter('command_failures_total', 'Commands that ended in an error.', samples(this.failures, 'reason_code')),
      counter(
        'append_refusals_total',
        'Appends that Postgres turned back; "guard" is a batch that would have passed a cap.',
        samples(this.appendRefusals, 'cause'),
      ),
      counter('copies_healed_total', 'Copies of totals in Redis that the worker found wrong and rewrote.', [
        { value: this.copiesHealed },
      ]),
      counter('copies_corrected_total', 'Copies of totals in Redis rewritten after a wrong verdict.', [
        { value: this.copiesCorrected },
      ]),
      counter('expiries_total', 'Reservations that expired.', [{ value: this.expiries }]),
      histogram('command_duration_seconds', 'From the queue to the answer, with any wait.', this.latencySamples()),
    ];
  }

  private decided({ decision, reason_code, rule_id, shadow, unchecked }: Decision): void {
    add(this.decisions[decision], reason_code ?? '');
    if (reason_code && rule_id) add(this.rules.at(rule_id).refused, reason_code);
    if (shadow) for (const each of shadow) add(this.rules.at(each.rule_id).shadow, each.reason_code);
    if (!unchecked) return;
    this.unchecked++;
    for (const ruleId of unchecked) this.rules.at(ruleId).unchecked++;
  }

  private latencySamples(): Sample[] {
    const name = 'earmark_command_duration_seconds';
    return [...this.latencies].flatMap(([command, { counts, sumMs }]) => {
      let count = 0;
      const buckets = LATENCY_BOUNDS_MS.map((boundMs, index) => ({
        metricName: `${name}_bucket`,
        labels: { command, le: boundMs === Infinity ? '+Inf' : boundMs / 1000 },
        value: (count += counts[index] as number),
      }));
      return [
        ...buckets,
        { metricName: `${name}_sum`, labels: { command }, value: sumMs / 1000 },
        { metricName: `${name}_count`, labels: { command }, value: count },
      ];
    });
  }
}
