import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from '#domain/operation/command';
import { DAY_MS, HOUR_MS } from '#domain/limits/window';
import type { Ledger } from '#ledger/ledger';
import { type Workload, WORKLOADS } from './companies.js';

/** Between half and one and a half times, now and then much more. */
const about = (typical: number): number =>
  Math.round(typical * (0.5 + Math.random()) * (Math.random() < 0.04 ? 2.2 : 1));

/** People work by day and rest at weekends; batch jobs do not. Each workload also swells and ebbs over the weeks. */
function pace(workload: Workload, timeMs: number): number {
  const date = new Date(timeMs);
  const day = Math.floor(timeMs / DAY_MS);
  const swell = 1 + 0.18 * Math.sin(day / 3 + workload.perDay) + 0.15 * Math.sin(day * workload.perDay);
  if (workload.class === 'batch') return swell;
  const hour = 1 + 0.8 * Math.cos(((date.getUTCHours() - 15) / 24) * 2 * Math.PI);
  return swell * hour * (date.getUTCDay() % 6 === 0 ? 0.45 : 1.15);
}

/** Made-up calls, sent through the real write path. */
export class Traffic {
  private serial = 0;

  constructor(private readonly ledger: Ledger) {}

  /** All the calls of a stretch of time, at once. They end when the ledger has answered them. */
  async burst(timeMs: number, lengthMs: number, working?: () => Promise<unknown>): Promise<void> {
    const calls = WORKLOADS.flatMap((workload) => {
      const expected = (workload.perDay * pace(workload, timeMs) * lengthMs) / DAY_MS;
      return Array.from({ length: Math.floor(expected + Math.random()) }, () => this.call(workload, working));
    });
    await Promise.all(calls);
  }

  /** A few calls are always under way, so that there are holds to see. */
  async flow(stopping: AbortSignal): Promise<void> {
    const pause = (ms: number): Promise<unknown> => sleep(ms, undefined, { signal: stopping }).catch(() => undefined);
    const open = new Set<Promise<unknown>>();
    while (!stopping.aborted) {
      const working = (): Promise<unknown> => pause(about(15_000));
      // On a weekend's night the pace alone would leave long silences.
      const steady = this.call(WORKLOADS[this.serial % WORKLOADS.length] as Workload, working);
      const calls = Promise.all([steady, this.burst(Date.now(), HOUR_MS / 60, working)]);
      open.add(calls);
      void calls.then(() => open.delete(calls));
      await pause(3000);
    }
    await Promise.all(open);
  }

  private async call(workload: Workload, working?: () => Promise<unknown>): Promise<void> {
    const { tenant: tenantId, team, feature, model, users } = workload;
    const operationId = `${feature}-${++this.serial}`;
    const admits = async (name: Command['name'], body: object): Promise<boolean> => {
      const result = await this.ledger.submit({ name, body, tenantId, operationId } as Command);
      return result.kind === 'decision' && result.body.reason_code === undefined;
    };
    const [input_tokens, output_tokens] = [about(workload.input), about(workload.output)];
    const reserved = await admits('reserve', {
      operation_id: operationId,
      // A few users make most of the calls.
      subject: { team_id: team, user_id: `${team}-${101 + Math.floor(Math.random() ** 1.6 * users)}` },
      dimensions: { model, feature, class: workload.class },
      estimate: { input_tokens, output_tokens: workload.output * 2 },
    });
    if (!reserved) return;
    await working?.();
    const luck = Math.random();
    if (luck < 0.01) return void (await admits('release', { reason: 'Answered from the cache.' }));
    if (luck < 0.03) return void (await admits('settle', { outcome: 'interrupted' }));
    if (luck < 0.09) {
      await admits('charge', { attempt_id: '1', outcome: 'failed', usage: { input_tokens, output_tokens: 0 } });
      if (!(await admits('attempt', { attempt_id: '2' }))) return void (await admits('settle', { outcome: 'failed' }));
    }
    const cache_read_tokens = Math.floor(input_tokens * Math.random() * 0.5);
    await admits('settle', { usage: { input_tokens, cache_read_tokens, output_tokens } });
  }
}
