import type { Refusal } from '#domain/limits/refusal';
import { decide } from '#domain/operation/decide';
import type { Control } from '#domain/policy/control';
import type { StreamVersion } from '#postgres/append';
import type { Log } from '../log.js';
import { OTHER_REDIS, type RedisSync } from '../redis-sync/redis-sync.js';
import type { Decided } from './job.js';
import type { Loaded } from './load.js';

const SKEWED: Refusal = {
  code: 'limit_unverifiable',
  detail: "This node's clock is far from the database's, so it cannot tell which window is open.",
};

/** Why this node can admit nothing just now, if so. */
export function nodeRefusal(log: Log, redis: RedisSync): Refusal | undefined {
  if (log.skewed) return SKEWED;
  return redis.isOther ? { code: 'limit_unverifiable', detail: OTHER_REDIS } : undefined;
}

/** Stage 2: makes a job's plan, and notes what the plan relies on. `refusal` is the node's own. */
export function decideJob(loaded: Loaded, control: Control, nowMs: number, refusal: Refusal | undefined): Decided {
  const { job, stream, ancestors, missingParent } = loaded;
  const { command } = job.request;
  const { tenantId, operationId } = command;
  const decided = decide(command, {
    control,
    nowMs,
    stream,
    ancestors,
    degrading: job.degrading,
    holdings: job.holdings,
    room: job.room,
  });
  const plan = refusal && decided.admission && !decided.repeat ? { ...decided, events: [], refusal } : decided;
  const versions: StreamVersion[] = [stream ?? { tenantId, operationId, version: 0 }, ...ancestors];
  if (missingParent !== undefined) versions.push({ tenantId, operationId: missingParent, version: 0 });
  return { job, plan, versions, controlSeen: control.position };
}
