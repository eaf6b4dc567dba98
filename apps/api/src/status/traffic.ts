import { Counter, Histogram, Registry } from 'prom-client';
import type { Decision } from '#contracts/answers';
import { REFUSAL_STATUS } from '#contracts/problem';
import type { Result } from '#ledger/scheduling/request';
import { BoundedLabel, removeSeries } from './bounded-label.js';

export const MAX_RULE_LABELS = 200;

const BY_RULE = ['rule_id', 'reason_code'];

/** What this process has answered, and how quickly. It names no tenant and no amount. */
export class Traffic {
  readonly registry = new Registry();
  readonly expiries = this.counter('expiries', 'Reservations that expired.');
  readonly copiesCorrected = this.counter(
    'copies_corrected',
    'Copies of totals in Redis rewritten after a wrong verdict.',
  );
  readonly appendRefusals = this.counter('append_refusals', 'Appends turned back; "guard" would have passed a cap.', [
    'cause',
  ]);
  private readonly decisions = this.counter('decisions', 'Admissions decided, without dry runs and repeats.', [
    'decision',
    'reason_code',
  ]);
  private readonly failures = this.counter('command_failures', 'Commands that ended in an error.', ['reason_code']);
  private readonly unchecked = this.counter('unchecked_admissions', 'Admissions that skipped any rule.');
  private readonly ruleIds = new BoundedLabel(MAX_RULE_LABELS);
  private readonly byRule = {
    refused: this.counter('rule_refusals', 'Refusals by the rule that was named.', BY_RULE),
    shadow: this.counter('rule_shadow_refusals', 'Admissions that a shadow rule would have refused.', BY_RULE),
    unchecked: this.counter('rule_unchecked', 'Admissions that skipped this rule, with Redis down.', ['rule_id']),
  };
  private readonly duration = new Histogram({
    name: 'earmark_command_duration_seconds',
    help: 'From the queue to the answer, with any wait.',
    labelNames: ['command'],
    buckets: [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10],
    registers: [this.registry],
  });

  constructor() {
    // A series that first appears at 1 shows no increase, so the known ones start at 0.
    for (const decision of ['ALLOW', 'DEGRADE']) this.decisions.inc({ decision, reason_code: '' }, 0);
    for (const [reason_code, status] of Object.entries(REFUSAL_STATUS))
      this.decisions.inc({ decision: status === 429 ? 'DEFER' : 'DENY', reason_code }, 0);
    for (const code of ['internal_error', 'ledger_unavailable', 'overloaded']) this.failures.labels(code).inc(0);
    for (const cause of ['guard', 'stale', 'control_changed']) this.appendRefusals.inc({ cause }, 0);
  }

  answered(command: string, result: Result, elapsedMs: number): void {
    this.duration.observe({ command }, elapsedMs / 1000);
    if (result.kind === 'fault') this.failures.inc({ reason_code: result.body.code });
    else if (result.kind === 'decision' && !result.replayed && !result.body.dry_run) this.decided(result.body);
  }

  async sweep(): Promise<void> {
    for (const rule_id of this.ruleIds.sweep()) await removeSeries(Object.values(this.byRule), { rule_id });
  }

  /** The registry with only these rules' series, since a tenant's own rule may be named after the tenant. */
  async registryFor(ruleIds: ReadonlySet<unknown>): Promise<Registry> {
    const registry = Registry.merge([this.registry]);
    for (const counter of Object.values(this.byRule)) {
      const { name, help, values } = await counter.get();
      registry.removeSingleMetric(name);
      const copy = new Counter({ name, help, labelNames: BY_RULE, registers: [registry] });
      for (const { labels, value } of values) if (ruleIds.has(labels.rule_id)) copy.inc(labels, value);
    }
    return registry;
  }

  private decided({ decision, reason_code, rule_id, shadow = [], unchecked }: Decision): void {
    const { byRule, ruleIds } = this;
    this.decisions.inc({ decision, reason_code: reason_code ?? '' });
    if (reason_code && rule_id) byRule.refused.inc({ rule_id: ruleIds.use(rule_id), reason_code });
    for (const each of shadow) byRule.shadow.inc({ rule_id: ruleIds.use(each.rule_id), reason_code: each.reason_code });
    if (!unchecked) return;
    this.unchecked.inc();
    for (const ruleId of unchecked) byRule.unchecked.inc({ rule_id: ruleIds.use(ruleId) });
  }

  private counter(name: string, help: string, labelNames: string[] = []): Counter {
    return new Counter({ name: `earmark_${name}_total`, help, labelNames, registers: [this.registry] });
  }
}
