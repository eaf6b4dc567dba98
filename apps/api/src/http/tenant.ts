import { id, traceparentOf } from '#contracts/text';
import { invalid, parse } from '#contracts/problem';
import { z } from 'zod';
import { tenantOf } from '#domain/policy/caller';
import type { Command } from '#domain/operation/command';
import type { Ledger } from '#ledger/ledger';
import { jsonOf } from './body.js';
import type { Call } from './endpoint.js';
import { type Answer, answerOf } from './reply.js';

export const tenantQuery = z.object({ tenant_id: id.optional().describe('For a key bound to no tenant') });

/** The tenant is the key's; a key bound to none names it in the body or the query. */
export function tenantNamed({ caller, query }: Call, inBody?: string): string {
  const inQuery = query.tenant_id === undefined ? undefined : parse(tenantQuery, query).tenant_id;
  const tenantId = tenantOf(caller, inBody ?? inQuery);
  if (inQuery !== undefined && tenantOf(caller, inQuery) !== tenantId)
    throw invalid({ field: 'tenant_id', message: 'differs between the body and the query' });
  return tenantId;
}

/** The body, with the tenant that the query names. */
export function bodyWithTenant<Schema extends z.ZodType>(call: Call, schema: Schema): z.output<Schema> {
  const json = jsonOf(call);
  if (call.query.tenant_id === undefined) return parse(schema, json);
  const tenantId = tenantNamed(call, parse(tenantQuery, json).tenant_id);
  return parse(schema, { ...(json as object), tenant_id: tenantId });
}

/** Tells whether an owner is the tenant that the query names, if it names one. */
export function tenantTest({ query }: Call): (owner: string | undefined) => boolean {
  const tenantId = parse(tenantQuery, query).tenant_id;
  return (owner) => owner === (tenantId ?? owner);
}

export function commandOf(
  call: Call,
  name: Command['name'],
  operationId: string,
  body: { tenant_id?: string | undefined },
): Command {
  const traceparent = traceparentOf(call.headers.traceparent);
  return {
    name,
    body,
    tenantId: tenantNamed(call, body.tenant_id),
    operationId,
    caller: call.caller,
    traceparent,
  } as Command;
}

/** Tells whether the caller has left. */
export function goneOf({ socket }: Call): () => boolean {
  return () => socket.destroyed;
}

export function submit(ledger: Ledger, call: Call, command: Command): Promise<Answer> {
  return ledger.submit(command, goneOf(call)).then(answerOf);
}
