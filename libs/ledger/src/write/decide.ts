import type { Refusal } from '#domain/limits/refusal';
import { decide } from '#domain/operation/decide';
import type { Control } from '#domain/policy/control';
import type { StreamVersion } from '#postgres/append';
import type { Decided } from './job.js';
import type { Loaded } from './load.js';

const SKEWED: Refusal = {
  code: 'limit_unverifiable',
  detail: "This node's clock is far from the database's, so it cannot tell which window is open.",
};

/** Stage 2: makes a job's plan, and notes what the plan relies on. */
export function decideJob(loaded: Loaded, control: Control, nowMs: number, skewed: boolean): Decided {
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
  const plan = skewed && decided.admission && !decided.repeat ? { ...decided, events: [], refusal: SKEWED } : decided;
  const versions: StreamVersion[] = [stream ?? { tenantId, operationId, version: 0 }, ...ancestors];
  if (missingParent !== undefined) versions.push({ tenantId, operationId: missingParent, version: 0 });
  return { job, plan, versions, controlSeen: control.position };
}
