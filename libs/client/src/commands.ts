import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { findService } from './address.js';
import {
  type Admission,
  type Answer,
  EarmarkError,
  isCommitUnknown,
  type Refusal,
  retryAfterMs,
  toDecision,
} from './answer.js';
import { backoffMs, Batcher, type RetryLimits } from './batcher.js';
import { operationKey } from './journal-capacity.js';
import { Journal, type JournalOptions } from './journal.js';
import { KeptWrites } from './kept-writes.js';
import { Transport } from './transport.js';
import type * as wire from './wire.js';

export interface EarmarkOptions {
  /** One node or several. By default EARMARK_URL, or the local `earmark serve`. */
  url?: string | readonly string[];
  /** By default EARMARK_KEY, or the local `earmark serve`'s admin key. */
  key?: string;
  /** The tenant of every call that names none. A key bound to a tenant needs none. */
  tenantId?: string;
  /** A folder in which charges and endings are kept until Earmark has them. */
  journal?: string | JournalOptions;
  /** How often a command is sent again after a 5xx or a lost connection. 3 by default. */
  retries?: number;
  /** How long one request to Earmark may take, beyond any wait for room. 10,000 by default. */
  timeoutMs?: number;
  /** Told of each failure that no caller is waiting for. By default it is a process warning. */
  onError?: (error: Error) => void;
}

export type ReserveRequest = Omit<wire.ReserveBody, 'operation_id'> & { operation_id?: string };

/** The reservation as it now is, or word that the write is on disk and will be delivered later. */
export type Written = wire.Reservation | { status: 'journaled'; operation_id: string };

const warn = (error: Error): void => process.emitWarning(error);

/** Earmark's commands, one method each. */
export class Commands {
  private readonly transport: Transport;
  private readonly batcher: Batcher;
  private readonly journal: Journal | undefined;
  private readonly writes: Journal | KeptWrites;
  private readonly limits: RetryLimits;
  private readonly tenantId: string | undefined;
  /** Passes a failure to `onError`. */
  readonly report: (error: Error) => void;

  constructor(options: EarmarkOptions = {}) {
    const { retries = 3, timeoutMs = 10_000, onError = warn, journal } = options;
    if (!(Number.isInteger(retries) && retries >= 0)) throw new RangeError('retries must be a whole number from 0');
    if (!(timeoutMs > 0 && timeoutMs <= 3_600_000)) throw new RangeError('timeoutMs must be from 1 to 3,600,000');
    this.report = (error) => {
      try {
        onError(error);
      } catch {
        warn(error);
      }
    };
    this.tenantId = options.tenantId;
    this.limits = { retries, timeoutMs };
    this.transport = new Transport(findService(options));
    this.batcher = new Batcher(this.transport, this.limits);
    this.journal = journal
      ? new Journal(typeof journal === 'string' ? { folder: journal } : journal, this.batcher, this.report)
      : undefined;
    this.writes = this.journal ?? new KeptWrites(this.batcher, this.report);
  }

  /** Asks whether the work may spend. Without an `operation_id`, one is made up. */
  async reserve(request: ReserveRequest): Promise<Admission | Refusal> {
    const command = this.command('reserve', request.operation_id ?? randomUUID(), request);
    const holds = !request.dry_run && !request.settle;
    const answer = await (holds && this.journal ? this.journal.admit(command) : this.batcher.send(command));
    // Left alone, a hold whose answer was lost would expire and be charged. Nobody else can be using a made-up id.
    if (holds && request.operation_id === undefined && isCommitUnknown(answer)) {
      const body = { tenant_id: request.tenant_id, reason: 'The answer to the reserve was lost' };
      this.release(command.operation_id, body).catch(
        (error: EarmarkError) => error.status === 404 || this.report(error),
      );
    }
    return toDecision(answer, command);
  }

  /** Asks for a retry or a fallback. */
  async attempt(operationId: string, request: wire.AttemptBody): Promise<Admission | Refusal> {
    const command = this.command('attempt', operationId, request);
    return toDecision(await (this.journal ? this.journal.admit(command) : this.batcher.send(command)), command);
  }

  charge(operationId: string, request: wire.ChargeBody): Promise<Written> {
    return this.write(this.command('charge', operationId, request));
  }

  settle(operationId: string, request: wire.SettleBody = {}): Promise<Written> {
    return this.write(this.command('settle', operationId, request));
  }

  release(operationId: string, request: wire.ReleaseBody = {}): Promise<Written> {
    return this.write(this.command('release', operationId, request));
  }

  async extend(operationId: string, request: wire.ExtendBody): Promise<wire.Reservation> {
    const command = this.command('extend', operationId, request);
    const reservation = bodyOf<wire.Reservation>(await this.batcher.send(command), command);
    this.journal?.capacity.keepUntil(operationKey(command), reservation.expires_at);
    return reservation;
  }

  reservation(operationId: string, query: { tenant_id?: string } = {}): Promise<wire.ReservationDetail> {
    return this.read(`/v1/reservations/${encodeURIComponent(operationId)}`, query);
  }

  /** The balance of each rule whose `per` attributes are all given. */
  async balances(attributes: Record<string, string | undefined> = {}): Promise<wire.Balance[]> {
    return (await this.read<{ balances: wire.Balance[] }>('/v1/balances', attributes)).balances;
  }

  /** The number of journaled or kept writes that Earmark has not answered yet. */
  get backlog(): number {
    return this.writes.backlog;
  }

  /** Waits until every command has been answered. False if the time ran out first. */
  async flush(timeoutMs = this.limits.timeoutMs): Promise<boolean> {
    const deadlineMs = performance.now() + timeoutMs;
    do {
      await sleep(5);
      if (this.batcher.idle && this.backlog === 0) return true;
    } while (performance.now() < deadlineMs);
    return false;
  }

  /** Flushes, then closes the connections. What is left stays in the journal or, without one, goes to `onError`. */
  async close(timeoutMs?: number): Promise<boolean> {
    const flushed = await this.flush(timeoutMs);
    this.writes.close();
    this.transport.close();
    return flushed;
  }

  private command(name: wire.Command['command'], operationId: string, body: { tenant_id?: string }): wire.Command {
    const command = { command: name, operation_id: operationId, tenant_id: this.tenantId, ...body };
    // A field given as undefined has just overwritten its default.
    command.operation_id = operationId;
    command.tenant_id ??= this.tenantId;
    return command as wire.Command;
  }

  private async write(command: wire.Command): Promise<Written> {
    const answer = await this.writes.record(command);
    return answer ? bodyOf(answer, command) : { status: 'journaled', operation_id: command.operation_id };
  }

  private async read<Body>(path: string, query: Record<string, string | undefined>): Promise<Body> {
    const given = Object.entries({ ...query, tenant_id: query.tenant_id ?? this.tenantId });
    const search = new URLSearchParams(given.filter((pair): pair is [string, string] => pair[1] !== undefined));
    const { retries, timeoutMs } = this.limits;
    for (let tries = 1; ; tries++) {
      const { node } = this.transport;
      const answer = await this.transport.exchange(`${path}?${search}`, undefined, timeoutMs);
      if (answer.status < 500) return bodyOf(answer);
      this.transport.leave(node);
      const pauseMs = Math.max(retryAfterMs(answer), backoffMs(tries));
      if (tries > retries || pauseMs > timeoutMs) return bodyOf(answer);
      await sleep(pauseMs);
    }
  }
}

function bodyOf<Body>(answer: Answer, command?: wire.Command): Body {
  if (answer.status >= 300) throw new EarmarkError(answer, command);
  return answer.body as Body;
}
