import { CONTROL_STREAM, type Fact, type NewEvent } from '#contracts/events';
import { Fault } from '#contracts/problem';
import { Control } from '#domain/policy/control';
import type { Total } from '#domain/limits/counter-changes';
import { MAX_CLOCK_SKEW_MS, MAX_DECISION_AGE_MS } from '#domain/limits/window';
import { type Append, append, type AppendResult, tryAppend } from '#postgres/append';
import { type Database, type Queryable, QUICK_TIMEOUT_MS } from '#postgres/database';
import { type LedgerState, readLedgerState, scanControlEvents } from '#postgres/read-events';
import { createPrices } from '#pricing/price-list';
import type { Counters, HighWaterMark } from '#redis/counters';

/** A control event, with the tenant that it belongs to. */
export type ControlFact = Fact & { owner: string };

const CONTROL_WRITE_MS = 10_000;

export const untrusted = (): Fault =>
  new Fault(
    'budget_unverifiable',
    'The database is behind what this ledger has acknowledged. An operator must run "earmark recover" or "earmark attest".',
  );

export const incomplete = (): Fault =>
  new Fault('budget_unverifiable', 'The table earmark.totals is incomplete. An operator must run "earmark replay".');

/** Applies the control events up to a position. */
export async function loadControl(
  database: Queryable,
  to: number,
  control = new Control(createPrices),
): Promise<Control> {
  for await (const { events } of scanControlEvents(database, control.position, to))
    for (const event of events) control.apply(event);
  return control;
}

/** This node's view of the event log: which ledger it is, its high-water mark, its clock and its control state. */
export class Log {
  control = new Control(createPrices);
  id = '';
  epoch = 0;
  /** Set where Kafka is in use. It passes the topic's high-water mark to `raiseHighWaterMark`, and gives up quickly. */
  askKafka: (() => Promise<void>) | undefined;
  private incarnation = '';
  private incarnations = 0;
  private highWaterMark: HighWaterMark = { epoch: 0, position: 0 };
  /** How many connections had been lost or made when Redis was last asked for its high-water mark. */
  private redisAskedAt = -1;
  /** The database's clock less `performance.now()`: at least this, and at most the uncertainty more. */
  private clockOffsetMs = 0;
  private clockUncertaintyMs = Infinity;
  private syncing: Promise<LedgerState> | undefined;
  private nextSync: Promise<LedgerState> | undefined;
  private changing: Promise<unknown> = Promise.resolve();
  /** The connections on which the last write failed, until one succeeds. */
  private failedOn: Database | undefined;
  private trial: Promise<void> | undefined;

  constructor(
    private readonly database: Database,
    private readonly counters: Counters,
    /** Takes the place of the system's clock, and is not compared with the database's. */
    private readonly givenClock?: () => number,
  ) {}

  /** Whether the system's clock is far from the database's. A jump shows at once, without asking the database. */
  get skewed(): boolean {
    if (this.givenClock) return false;
    const aheadMs = Date.now() - performance.now() - this.clockOffsetMs;
    return aheadMs < -MAX_CLOCK_SKEW_MS || aheadMs - this.clockUncertaintyMs > MAX_CLOCK_SKEW_MS;
  }

  /** A skewed node goes by the database's time, so that it expires nothing early and dates no charge or rate wrongly. */
  readonly clock = (): number =>
    this.givenClock?.() ?? (this.skewed ? Math.round(performance.now() + this.clockOffsetMs) : Date.now());

  /** Catches up with all that was committed before this call. Calls that overlap share a read. */
  sync(): Promise<LedgerState> {
    if (!this.syncing) return (this.syncing = this.catchUp().finally(() => (this.syncing = undefined)));
    const again = (): Promise<LedgerState> => {
      this.nextSync = undefined;
      return this.sync();
    };
    return (this.nextSync ??= this.syncing.then(again, again));
  }

  /** Takes note of a position that someone has seen. The next append finds out whether the database still has it. */
  raiseHighWaterMark({ epoch: given, position }: HighWaterMark): void {
    // Only an attestation gives up events. A restore or a recovery raises the epoch too, and must not hide a loss.
    const epoch = given < this.control.attestedEpoch ? given : Math.max(given, this.epoch);
    if (
      epoch > this.highWaterMark.epoch ||
      (epoch === this.highWaterMark.epoch && position > this.highWaterMark.position)
    )
      this.highWaterMark = { epoch, position };
  }

  /** One round trip. The control state is current again by the time that a `control_changed` or `new_epoch` is returned. */
  async append(request: Append, database: Database = this.database): Promise<AppendResult> {
    const { id: ledgerId, incarnation, epoch } = this;
    // After any lost connection the database may be a restored one, and other nodes may have got further than this one.
    const reconnects = this.database.losses + database.losses + this.counters.connections + this.incarnations;
    if (reconnects > this.redisAskedAt) await Promise.all([this.askRedis(reconnects), this.askKafka?.()]);
    if (this.highWaterMark.epoch > this.epoch) await this.sync();
    // What was decided in an old epoch must be sent as such, whatever has been heard of a newer one.
    const seen = epoch === this.epoch ? this.highWaterMark : { epoch, position: 0 };
    const sentMs = performance.now();
    const nowMs = this.clock();
    const leftMs = (request.events[0]?.timeMs ?? nowMs) + MAX_DECISION_AGE_MS - nowMs;
    const deadlineMs = sentMs + this.clockOffsetMs + Math.min(leftMs, QUICK_TIMEOUT_MS * 0.75);
    const writes = request.events.length > 0;
    let appended: AppendResult;
    try {
      appended = await append(database, { incarnation, ...seen, deadlineMs }, request);
    } catch (error) {
      if (writes) this.failedOn = database;
      throw error;
    }
    if (writes && appended.status === 'done') this.failedOn = undefined;
    this.readClock(appended.nowMs, sentMs);
    if (appended.status === 'untrusted') throw untrusted();
    if (appended.status === 'new_epoch' || appended.status === 'control_changed') await this.sync();
    else if (ledgerId === this.id) this.raiseHighWaterMark({ epoch, position: appended.head });
    // Another tenant's change holds up nobody. If this read fails, the next append asks for it again.
    if (appended.controlHead > this.control.position && !this.syncing) this.sync().catch(() => undefined);
    return appended;
  }

  /** The totals as they are now, and the position that they are at. */
  async read(counters: Iterable<string>): Promise<{ totals: Map<string, Total>; position: number }> {
    const reads = [...counters];
    for (;;) {
      const { status, complete, totals, head } = await this.append({
        events: [],
        controlSeen: this.control.position,
        controlOwners: [],
        reads,
      });
      if (!complete) throw incomplete();
      if (status === 'done') return { totals, position: head };
    }
  }

  /** Throws unless the log can be read and written. A node that is unready gets no traffic, so a trial must show when writes work again. */
  async requireWritable(): Promise<undefined> {
    await Promise.all([this.read([]), (this.trial ??= this.tryWriting().finally(() => (this.trial = undefined)))]);
  }

  /** Appends the control events that `decide` gives for the current state; it is asked again if another change gets in first. */
  changeControl(decide: (control: Control) => ControlFact[] | Promise<ControlFact[]>): Promise<void> {
    const deadlineMs = performance.now() + CONTROL_WRITE_MS;
    const change = this.changing.then(async () => {
      while (performance.now() < deadlineMs) {
        await this.sync();
        const { position: controlSeen, version } = this.control;
        const facts = await decide(this.control);
        if (facts.length === 0) return;
        const timeMs = this.clock();
        const events = facts.map(
          ({ owner, ...fact }, index) =>
            ({
              ...fact,
              tenantId: owner,
              operationId: CONTROL_STREAM,
              version: version + index + 1,
              timeMs,
            }) as NewEvent,
        );
        const { status, head } = await this.append({ events, controlSeen });
        if (status !== 'done') continue;
        void this.counters.publish({ nowMs: timeMs, position: head });
        await this.sync();
        return;
      }
      throw new Fault(
        'overloaded',
        'Too many changes to the policy, keys, grants or halts are under way. Send this one again.',
      );
    });
    this.changing = change.catch(() => undefined);
    return change;
  }

  private async tryWriting(): Promise<void> {
    const { failedOn } = this;
    await tryAppend(failedOn ?? this.database, failedOn !== undefined);
    if (failedOn) this.failedOn = undefined;
  }

  /** A Redis that does not answer is asked again before the next append. */
  private async askRedis(reconnects: number): Promise<void> {
    const { id } = this;
    const mark = await this.counters.highWaterMark();
    if (mark === undefined || id !== this.id) return;
    if (mark) this.raiseHighWaterMark(mark);
    this.redisAskedAt = Math.max(reconnects, this.redisAskedAt);
  }

  private async catchUp(): Promise<LedgerState> {
    const sentMs = performance.now();
    const state = await readLedgerState(this.database);
    this.readClock(state.nowMs, sentMs);
    if (state.incarnation !== this.incarnation) this.incarnations++;
    if (state.id === this.id && state.epoch <= this.epoch) {
      this.incarnation = state.incarnation;
      await loadControl(this.database, state.controlHead, this.control);
      return state;
    }
    // Positions may have been used again, so nothing that was read before still counts.
    this.control = await loadControl(this.database, state.controlHead);
    if (state.id !== this.id) this.highWaterMark = { epoch: 0, position: 0 };
    this.id = state.id;
    this.incarnation = state.incarnation;
    this.epoch = state.epoch;
    this.raiseHighWaterMark(this.highWaterMark);
    this.raiseHighWaterMark({ epoch: state.epoch, position: state.head });
    this.redisAskedAt = -1;
    this.counters.serve(state.id, state.epoch);
    return state;
  }

  private readClock(databaseMs: number, sentMs: number): void {
    this.clockOffsetMs = databaseMs - performance.now();
    this.clockUncertaintyMs = performance.now() - sentMs;
  }
}
