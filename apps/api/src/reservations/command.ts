import { traceparentOf } from '#contracts/text';
import type { Command } from '#domain/operation/command';
import type { Call } from '../http/endpoint.js';
import { tenantNamed } from '../http/tenant.js';

/** The command that a request stands for, given its parsed body. */
export function commandOf(
  call: Call,
  name: Command['name'],
  operationId: string,
  body: { tenant_id?: string | undefined },
): Command {
  const traceparent = traceparentOf(call.headers.traceparent);
  const tenantId = tenantNamed(call, body.tenant_id);
  return { name, body, tenantId, operationId, caller: call.caller, traceparent } as Command;
}

/** Tells whether the caller has closed its connection. */
export function goneOf({ socket }: Call): () => boolean {
  return () => socket.destroyed;
}
