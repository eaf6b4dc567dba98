import { LRUCache } from 'lru-cache';
import type { Command, CommandOf } from '#domain/operation/command';
import { haltScope } from '../control/halts.js';
import type { Refusal } from '#domain/limits/refusal';
import { Semaphore } from '#postgres/semaphore';
import type { Result } from '../scheduling/request.js';
import type { Log } from '../log.js';

/** The writes that an outcome gives rise to: threshold alerts, the halts that rules set, and the end of an abandoned hold. */
export class FollowUps {
  /** True once the alert is known to be in the log. */
  private readonly alerts = new LRUCache<string, Promise<unknown> | true>({ max: 20_000 });
  /** Control changes are made one at a time, so one tenant's many halts must not all queue for that. */
  private readonly halting = new Semaphore(1, 'halts');

  constructor(
    private readonly log: Log,
    private readonly submit: (command: Command) => Promise<Result>,
  ) {}

  /** Undefined if all the alerts are in the log already. One that fails is sent again by the next request past its threshold. */
  alert(crossings: readonly CommandOf<'alert'>[]): Promise<unknown> | undefined {
    const pending = [];
    for (const crossing of crossings) {
      const key = `${this.log.epoch} ${crossing.operationId}`;
      let state = this.alerts.get(key);
      if (!state) {
        state = this.submit(crossing).then(({ kind }) =>
          kind === 'fault' ? this.alerts.delete(key) : this.alerts.set(key, true),
        );
        this.alerts.set(key, state);
      }
      if (state !== true) pending.push(state);
    }
    return pending.length > 0 ? Promise.all(pending) : undefined;
  }

  /** Stops the scope of the rule that refused, and turns the refusal into that of the halt. */
  async halt(refusal: Refusal): Promise<Refusal> {
    if (!refusal.reading) return refusal;
    const { check } = refusal.reading;
    const haltId = await this.halting.run(() => haltScope(this.log, check, refusal.detail), check.tenantId);
    const detail = `${refusal.detail} Its scope is stopped by the halt "${haltId}" until an admin lifts it.`;
    return { ...refusal, code: 'halted', detail, haltId, retryAfterMs: undefined };
  }

  /** Frees what was admitted for a caller who left just as its wait ended. */
  abandon(command: Command): void {
    const { tenantId, operationId } = command;
    if (command.name === 'reserve')
      void this.submit({ name: 'release', tenantId, operationId, body: { reason: 'The caller left.' } });
    if (command.name !== 'attempt') return;
    const body = { attempt_id: command.body.attempt_id, outcome: 'declined' } as const;
    void this.submit({ name: 'charge', tenantId, operationId, body });
  }
}
