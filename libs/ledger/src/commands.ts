import type { ReservationDetail } from '#contracts/answers';
import { MAX_LIST_BYTES, type StoredEvent } from '#contracts/events';
import { Fault } from '#contracts/problem';
import type { Command } from '#domain/operation/command';
import { isOperation, evolve, namedAttributes, type Stream } from '#domain/operation/operation';
import { reservationDetailOf } from '#domain/operation/reservation';
import { type Caller, sees } from '#domain/policy/caller';
import type { Queryable } from '#postgres/database';
import { scanStreams } from '#postgres/read-events';
import type { Log } from './log.js';
import type { Asker, Reads } from './scheduling/reads.js';
import type { Result } from './scheduling/request.js';
import type { Writer } from './write/writer.js';

/** The entrance to the write path: runs commands, and reads back the reservation that they made. */
export class CommandService {
  constructor(
    private readonly writer: Writer,
    private readonly log: Log,
    private readonly reads: Reads,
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

  /** With as many of its events after the position `after` as an answer holds. */
  reservation(asker: Asker, tenantId: string, operationId: string, after = 0): Promise<ReservationDetail> {
    const advice = 'Read its events from /v1/events with operation_id, a page at a time.';
    return this.reads.query(asker, advice, (snapshot) =>
      this.detail(snapshot, asker.caller, tenantId, operationId, after),
    );
  }

  private async detail(
    database: Queryable,
    caller: Caller,
    tenantId: string,
    operationId: string,
    after: number,
  ): Promise<ReservationDetail> {
    let stream: Stream | undefined;
    let events: StoredEvent[] = [];
    let bytes = 0;
    for await (const page of scanStreams(database, [{ tenantId, operationId, version: 0 }])) {
      stream = page.events.reduce(evolve, stream);
      if (bytes >= MAX_LIST_BYTES) continue;
      events = events.concat(page.events.filter(({ position }) => position > after));
      if (events.length > 0) bytes += page.bytes;
    }
    if (!isOperation(stream) || !sees(caller, namedAttributes(stream.reserved))) {
      throw new Fault('not_found', `There is no reservation "${operationId}".`);
    }
    const last = events.at(-1)?.position ?? stream.position;
    const detail = reservationDetailOf(stream, this.log.control.tenant(tenantId), events);
    return { ...detail, next: last < stream.position ? last : undefined };
  }
}
