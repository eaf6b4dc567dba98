import { collectDefaultMetrics, Registry } from 'prom-client';
import type { Plan } from '#domain/operation/decide';
import { platformRules } from '#domain/policy/tenant';
import { HOUR_MS } from '#domain/limits/window';
import type { Ledger } from '#ledger/ledger';
import { type ReaderPosition, readerPositions } from '#postgres/readers';
import { type Family, gauge, register, type Sample } from './family.js';
import { FullestLimits } from './fullest-limits.js';
import { OTHERS } from './labelled.js';
import { Spending } from './spending.js';
import { Traffic } from './traffic.js';

let processRegistry: Registry | undefined;

/** Its monitors start at the first scrape, so a process that nobody watches does not pay for them. */
function processMetrics(): Registry {
  if (!processRegistry)
    collectDefaultMetrics({ register: (processRegistry = new Registry()), eventLoopMonitoringPrecision: 100 });
  return processRegistry;
}

/** Listens to one ledger. The listeners run inside the write path, and only add to plain numbers. */
export class Metrics {
  private readonly traffic = new Traffic();
  private readonly spending = new Spending();
  private readonly limits: FullestLimits;
  private sweptMs: number;

  constructor(private readonly ledger: Ledger) {
    this.limits = new FullestLimits(ledger);
    this.sweptMs = ledger.log.clock();
    ledger.signals
      .on('answered', (command, result, elapsedMs, plan) => {
        this.traffic.answered(command.name, result, elapsedMs);
        if (plan && result.kind === 'decision' && !result.body.dry_run) this.limits.checked(plan.checks);
      })
      .on('committed', (plans) => this.committed(plans))
      .on('copies_healed', (count) => (this.traffic.copiesHealed += count))
      .on('copies_corrected', (count) => (this.traffic.copiesCorrected += count))
      .on('append_refused', (status) => this.traffic.appendRefused(status));
  }

  /** Without `keyed`, nothing that names a tenant or tells an amount. */
  async text(keyed: boolean): Promise<string> {
    this.sweep();
    const [health, limits] = await Promise.all([this.health(), keyed ? this.limits.families() : []]);
    const shared = this.sharedRuleIds();
    const families = [
      gauge('scrape_keyed', 'Whether this scrape came with a key that may see all tenants.', [{ value: +keyed }]),
      ...this.traffic.families((ruleId) => keyed || shared.has(ruleId)),
      ...health,
      ...limits,
      ...(keyed ? this.spending.families() : []),
    ];
    const registry = Registry.merge([processMetrics()]);
    for (const family of families) register(registry, family);
    return registry.metrics();
  }

  private committed(plans: readonly Plan[]): void {
    for (const plan of plans) {
      for (const event of plan.events) {
        if (event.type === 'UsageRecorded' || event.type === 'Adjusted')
          this.limits.recorded(plan, event.data.attributes);
        if (event.type === 'Expired') this.traffic.expiries++;
        else this.spending.committed(event);
      }
    }
  }

  private sweep(): void {
    const nowMs = this.ledger.log.clock();
    if (nowMs < this.sweptMs + HOUR_MS) return;
    this.sweptMs = nowMs;
    this.traffic.sweep();
    this.spending.sweep();
  }

  private sharedRuleIds(): Set<string> {
    const { shared } = this.ledger.log.control;
    const rules = [...platformRules(shared), ...Object.values(shared.plans ?? {}).flatMap((plan) => plan.rules ?? [])];
    return new Set([OTHERS, ...rules.map(({ id }) => id)]);
  }

  private async health(): Promise<Family[]> {
    const [{ checks }, readers] = await Promise.all([
      this.ledger.health.report(),
      readerPositions(this.ledger.database).catch(() => []),
    ]);
    const byReader = (read: (reader: ReaderPosition) => number): Sample[] =>
      readers.map((reader) => ({ labels: { reader: reader.name }, value: read(reader) }));
    return [
      gauge(
        'reader_lag_events',
        'Events that each reader of the log has yet to read.',
        byReader(({ head, position }) => head - position),
      ),
      gauge(
        'reader_position',
        'The last position that each reader has read.',
        byReader(({ position }) => position),
      ),
      gauge(
        'check_ok',
        'Whether each check of /readyz passes.',
        Object.entries(checks).map(([check, finding]) => ({ labels: { check }, value: +(finding === 'ok') })),
      ),
      gauge('open_commands', 'Commands accepted and not yet answered.', [{ value: this.ledger.writer.queue.open }]),
    ];
  }
}
