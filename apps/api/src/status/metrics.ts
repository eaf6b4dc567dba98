import { collectDefaultMetrics, Gauge, Registry } from 'prom-client';
import { HOUR_MS } from '#domain/limits/window';
import { EventService } from '#ledger/events';
import { FullestLimits } from '#ledger/fullest-limits';
import type { Ledger } from '#ledger/ledger';
import { isBeingChecked, isSharedTopic } from '#ledger/usage/usage-topics';
import { OTHERS } from './bounded-label.js';
import { Spending } from './spending.js';
import { Traffic } from './traffic.js';

const LIMIT_LABELS = ['rule_id', 'tenant_id', 'kind', 'resource', 'mode'];
const LIMIT_GAUGES = [
  ['fullness', 'limit_utilization_ratio', 'Used and held, over the limit.'],
  ['headroom', 'limit_headroom', 'What is left.'],
  ['used', 'limit_used', 'What is used.'],
  ['held', 'limit_held', 'What open reservations hold.'],
  ['overshoot', 'limit_overshoot', 'What is used past the limit.'],
] as const;

let processRegistry: Registry | undefined;

/** Its monitors start at the first scrape, so a process that nobody watches does not pay for them. */
function processMetrics(): Registry {
  if (!processRegistry)
    collectDefaultMetrics({ register: (processRegistry = new Registry()), eventLoopMonitoringPrecision: 100 });
  return processRegistry;
}

function gauge(registry: Registry, name: string, help: string, labelNames: string[] = []): Gauge {
  return new Gauge({ name: `earmark_${name}`, help, labelNames, registers: [registry] });
}

/** One node's metrics. Counters follow the ledger's signals, and gauges are read afresh for each scrape. */
export class Metrics {
  private readonly traffic = new Traffic();
  private readonly spending = new Spending();
  private readonly limits: FullestLimits;
  private sweptMs: number;

  constructor(private readonly ledger: Ledger) {
    this.limits = new FullestLimits(ledger);
    this.sweptMs = ledger.clock();
    ledger.signals
      .on('answered', (command, result, elapsedMs) => this.traffic.answered(command.name, result, elapsedMs))
      .on('copies_corrected', (count) => this.traffic.copiesCorrected.inc(count))
      .on('append_refused', (cause) => this.traffic.appendRefusals.inc({ cause }))
      .on('committed', (plans) => {
        for (const event of plans.flatMap(({ events }) => events)) {
          if (event.type === 'Expired') this.traffic.expiries.inc();
          else this.spending.committed(event);
        }
      });
  }

  /** Without `keyed`, nothing that names a tenant or tells an amount. */
  async text(keyed: boolean): Promise<string> {
    await this.sweep();
    const parts = await Promise.all([this.status(keyed), keyed ? this.keyedMetrics() : this.publicMetrics()]);
    return Registry.merge([processMetrics(), ...parts]).metrics();
  }

  private async sweep(): Promise<void> {
    const nowMs = this.ledger.clock();
    if (nowMs < this.sweptMs + HOUR_MS) return;
    this.sweptMs = nowMs;
    await Promise.all([this.traffic.sweep(), this.spending.sweep()]);
  }

  private publicMetrics(): Promise<Registry> {
    return this.traffic.registryFor(new Set([OTHERS, ...this.ledger.policies.sharedRuleIds()]));
  }

  private async keyedMetrics(): Promise<Registry> {
    const registry = Registry.merge([this.traffic.registry, this.spending.registry]);
    const levels = await this.limits.levels();
    for (const [figure, name, help] of LIMIT_GAUGES) {
      const metric = gauge(registry, name, help, LIMIT_LABELS);
      for (const level of levels) metric.set(level.labels, level[figure]);
    }
    await this.spending.fillZeros();
    return registry;
  }

  private async status(keyed: boolean): Promise<Registry> {
    const { health, commands } = this.ledger;
    const events = new EventService(this.ledger);
    const [{ checks }, jobs, readers, topics] = await Promise.all([
      health.report(),
      events.jobs().catch(() => []),
      events.readers().catch(() => []),
      events.usageTopics().catch(() => []),
    ]);
    const registry = new Registry();
    gauge(registry, 'scrape_keyed', 'Whether this scrape came with a key that may see all tenants.').set(+keyed);
    gauge(registry, 'open_commands', 'Commands accepted and not yet answered.').set(commands.open);
    const checkOk = gauge(registry, 'check_ok', 'Whether each check of /readyz passes.', ['check']);
    for (const [check, finding] of Object.entries(checks)) checkOk.set({ check }, +(finding === 'ok'));
    const jobOk = gauge(registry, 'background_job_ok', 'Whether each job is neither failing nor stuck.', ['name']);
    for (const { name, trouble } of jobs) jobOk.set({ name }, +!trouble);
    const lags = gauge(registry, 'reader_lag_events', 'Events that each reader has yet to read.', ['reader']);
    const positions = gauge(registry, 'reader_position', 'The last position that each reader has read.', ['reader']);
    for (const { name: reader, position, head } of readers) {
      lags.set({ reader }, head - position);
      positions.set({ reader }, position);
    }
    const unread = gauge(registry, 'usage_lag_records', 'Records of each usage topic that are yet to be read.', [
      'topic',
    ]);
    const lost = gauge(registry, 'usage_lost_records', 'Records that Kafka deleted before they were read.', ['topic']);
    for (const each of topics) {
      const labels = { topic: keyed || isSharedTopic(each.topic) ? each.topic : OTHERS };
      if (isBeingChecked(each)) unread.inc(labels, each.unread);
      lost.inc(labels, each.lost);
    }
    return registry;
  }
}
