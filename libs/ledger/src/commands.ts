import type { ReservationDetail } from '#contracts/answers';
import { Fault } from '#contracts/problem';
import type { Command } from '#domain/operation/command';
import { isOperation, evolve, namedAttributes, type Stream } from '#domain/operation/operation';
import { reservationDetailOf } from '#domain/operation/reservation';
import { type Caller, sees } from '#domain/policy/caller';
import type { Queryable } from '#postgres/database';
import { readStreams } from '#postgres/read-events';
import type { Log } from './log.js';
import type { Result } from './scheduling/request.js';
import type { Writer } from './write/writer.js';

/** The entrance to the write path: runs commands, and reads back the reservation that they made. */
export class CommandService {
  constructor(
    private readonly writer: Writer,
    private readonly log: Log,
    private readonly database: Queryable,
  ) {}

  /** How many commands are accepted and not yet answered. */
  get open(): number {
    return this.writer.scheduler.load.open;
  }

  /** The result comes only after any events are committed. `gone` says whether the caller has left. */
  submit(command: Command, gone?: () => boolean, handBack?: boolean): Promise<Result> {
    return this.writer.submit(command, gone, handBack);
  }

  /** Answers the commands that are waiting for room, so that a shutdown need not wait for them. */
  stopWaiting(): void {
    this.writer.scheduler.stopWaiting();
  }

  async reservation(tenantId: string, operationId: string, caller?: Caller): Promise<ReservationDetail> {
    const events = await readStreams(this.database, [{ tenantId, operationId, version: 0 }]);
    const stream = events.reduce<Stream | undefined>(evolve, undefined);
    if (!isOperation(stream) || !sees(caller, namedAttributes(stream.reserved))) {
      throw new Fault('not_found', `There is no reservation "${operationId}".`);
    }
    return reservationDetailOf(stream, this.log.control.tenant(tenantId), events);
  }
}
