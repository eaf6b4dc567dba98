import type { EventEmitter } from 'node:events';
import type { Logger } from 'pino';
import type { Command } from '#domain/operation/command';
import type { Database } from '#postgres/database';
import type { Counters } from '#redis/counters';
import type { Claims } from '../scheduling/operation-locks.js';
import type { FollowUps } from './follow-ups.js';
import type { Job, Result } from '../scheduling/request.js';
import type { Log } from '../log.js';
import type { Outbox } from '../redis-sync/redis-sync.js';
import type { QueueLimits } from '../scheduling/fair-queue.js';
import type { Signals } from '../signals.js';
import type { Streams } from './load.js';
import type { WaitingRoom } from '../scheduling/waiting-room.js';

export interface WriterParts {
  readonly log: Log;
  /** Connections for the write path alone, so that slow reads cannot hold it up. */
  readonly database: Database;
  readonly counters: Counters;
  readonly signals: EventEmitter<Signals>;
  readonly logger: Logger;
  readonly limits: QueueLimits;
}

/** What outlasts a batch, and the places that a batch can send a job. */
export interface WritePath {
  readonly parts: WriterParts;
  readonly streams: Streams;
  readonly claims: Claims;
  readonly outbox: Outbox;
  readonly waiting: WaitingRoom;
  readonly followUps: FollowUps;
  submit(command: Command): Promise<Result>;
  answer(job: Job, result: Result): void;
  fail(job: Job, error: unknown): void;
  requeue(jobs: readonly Job[]): void;
}
