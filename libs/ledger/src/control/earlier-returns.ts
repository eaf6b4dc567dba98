import { PLATFORM } from '#contracts/events';
import { UnheldCapacity } from '#domain/operation/capacity';
import type { Rule } from '#domain/policy/rule';
import type { Queryable } from '#postgres/database';
import { scanEvents } from '#postgres/read-events';
import type { CommandService } from '../commands.js';
import type { Log } from '../log.js';

const COMMANDS_AT_ONCE = 100;

/** Holds the reports from before a new capacity rule to what their tenants held, as the write path does with later ones. */
export class EarlierReturns {
  private readonly unheld = new UnheldCapacity();
  private position = 0;

  constructor(
    private readonly log: Log,
    private readonly database: Queryable,
    private readonly commands: CommandService,
    /** The new rules of each tenant. PLATFORM stands for all unlisted tenants. */
    private readonly rules: ReadonlyMap<string, readonly Rule[]>,
    /** Reads only this tenant's events. */
    private readonly tenantId: string | undefined,
  ) {}

  /** Reads on to the log's head, and writes `CapacityKept` for what it finds. It is safe to interrupt. */
  async keepUnheld(): Promise<void> {
    const { rules, unheld, tenantId } = this;
    if (!rules.values().some((each) => each.some(({ returns }) => returns))) return;
    const { head } = await this.log.sync();
    for await (const { events } of scanEvents(this.database, { after: this.position, to: head, tenantId }))
      for (const event of events) unheld.read(event, rules.get(event.tenantId) ?? rules.get(PLATFORM) ?? []);
    this.position = head;
    const due = [...unheld.due.values()];
    while (due.length > 0) {
      const results = await Promise.all(due.splice(0, COMMANDS_AT_ONCE).map((each) => this.commands.submit(each)));
      for (const result of results) if (result.kind === 'fault') throw result.body;
    }
  }
}
