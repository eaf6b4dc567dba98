import type { Plan } from '#domain/operation/decide';
import type { StreamVersion } from '#postgres/append';
import type { Job } from '../scheduling/request.js';
import type { Loaded } from './load.js';

/** One job's passage through one batch. */
export class Entry {
  readonly job: Job;
  /** Its events are to be appended. Redis, the guard or a stale version can each take that away. */
  writes: boolean;
  /** It was decided on a state that has proved old. */
  stale = false;
  /** The groups in which Redis took its rates. */
  readonly takenIn: string[] = [];
  /** Redis and Postgres disagreed about its totals. */
  disputed = false;

  constructor(
    private readonly loaded: Loaded,
    readonly plan: Plan,
  ) {
    this.job = loaded.job;
    this.writes = plan.events.length > 0 && !this.dryRun && !plan.checks.some((check) => check.hopeless);
  }

  get dryRun(): boolean {
    const { command } = this.job;
    return command.name === 'reserve' && command.body.dry_run === true;
  }

  /** Adds the versions that it was decided on. */
  addVersions(versions: StreamVersion[], owners: Entry[]): void {
    const { stream, ancestors, missingParent } = this.loaded;
    const { tenantId, operationId } = this.job.command;
    versions.push(stream ?? { tenantId, operationId, version: 0 }, ...ancestors);
    if (missingParent !== undefined) versions.push({ tenantId, operationId: missingParent, version: 0 });
    while (owners.length < versions.length) owners.push(this);
  }
}
