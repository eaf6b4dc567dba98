import { Fault } from '#contracts/problem';
import type { Job, JobTrouble } from '#postgres/readers';

/** Gives what is wrong, or undefined if nothing is. It names no host, and no tenant unless the asker's key sees them all. */
export type Probe = (keyed: boolean) => string | undefined | Promise<string | undefined>;

/** Whether a node is unready when the probe finds trouble. That may depend on the trouble. */
type Vital = boolean | (() => boolean);

export interface HealthReport {
  readonly status: 'ready' | 'degraded' | 'unready';
  readonly checks: Record<string, string>;
}

/** What is wrong with the background jobs, for any node's health. */
export function troubleOfJobs(jobs: readonly Job[]): string | undefined {
  if (jobs.length === 0) return 'is not running, so no hold expires and no reader moves';
  const list = (wanted: JobTrouble, words: string): string[] => {
    const names = jobs.filter(({ trouble }) => trouble === wanted).map(({ name }) => name);
    return names.length > 0 ? [`${words}: ${names.join(', ')}`] : [];
  };
  return [...list('failing', 'is retrying'), ...list('stuck', 'is stuck')].join('; ') || undefined;
}

/** What a node depends on. It is unready only without something `vital`: with Redis or Kafka down it still takes charges. */
export class Health {
  private readonly probes = new Map<string, { probe: Probe; vital: Vital }>();

  watch(name: string, probe: Probe, vital: Vital): void {
    this.probes.set(name, { probe, vital });
  }

  async report(keyed = false): Promise<HealthReport> {
    const findings = await Promise.all(
      [...this.probes].map(async ([name, { probe, vital }]) => {
        try {
          return { name, vital, trouble: await probe(keyed) };
        } catch (error) {
          return { name, vital, trouble: error instanceof Fault ? error.message : 'cannot be checked' };
        }
      }),
    );
    const troubled = findings.filter(({ trouble }) => trouble !== undefined);
    return {
      status: troubled.some(({ vital }) => (typeof vital === 'function' ? vital() : vital))
        ? 'unready'
        : troubled.length > 0
          ? 'degraded'
          : 'ready',
      checks: Object.fromEntries(findings.map(({ name, trouble }) => [name, trouble ?? 'ok'])),
    };
  }
}
