import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { grantBody, haltBody } from '#contracts/control';
import { Fault } from '#contracts/problem';
import { authorOf } from '#domain/policy/caller';
import type { Grant } from '#domain/policy/grants';
import type { Halt } from '#domain/policy/halts';
import { timestamp } from '#domain/timestamp';
import { expireGrants, grant } from '#ledger/control/grants';
import { halt, liftHalt } from '#ledger/control/halts';
import { Ledger } from '#ledger/ledger';
import { type Call, Endpoint } from '../http/endpoint.js';
import { send } from '../http/reply.js';
import { bodyWithTenant, tenantQuery, tenantTest } from '../http/tenant.js';

const made = { author: z.string(), created_at: z.string() };
const grantView = z.object({
  ...grantBody.shape,
  ...made,
  amount: z.string(),
  spent: z.string().optional().describe('What stays, once it has expired'),
});
const haltView = z.object({
  ...haltBody.shape,
  ...made,
  rule_id: z.string().optional(),
  scope: z.record(z.string(), z.string()).optional(),
});

const optionalTime = (timeMs: number | undefined): string | undefined =>
  timeMs === undefined ? undefined : timestamp(timeMs);

function viewGrant({
  grant_id,
  owner,
  rule_id,
  scope,
  amount,
  reason,
  author,
  ...rest
}: Grant): z.infer<typeof grantView> {
  const times = { created_at: timestamp(rest.grantedAtMs), expires_at: optionalTime(rest.expires_at_ms) };
  return {
    grant_id,
    tenant_id: owner || undefined,
    rule_id,
    scope,
    amount,
    reason,
    author,
    ...times,
    spent: rest.expired?.spent,
  };
}

function viewHalt({
  halt_id,
  owner,
  match,
  scope,
  rule_id,
  reason,
  author,
  haltedAtMs,
}: Halt): z.infer<typeof haltView> {
  return {
    halt_id,
    tenant_id: owner || undefined,
    match,
    scope,
    rule_id,
    reason,
    author,
    created_at: timestamp(haltedAtMs),
  };
}

function ownedBy(call: Call): (item: { owner: string }) => boolean {
  const isNamed = tenantTest(call);
  return ({ owner }) => isNamed(owner);
}

/** An admin's ways round the policy: grants raise a limit, and halts stop work. */
@Controller()
export class OverridesController {
  constructor(@Inject(Ledger) private readonly ledger: Ledger) {}

  @Endpoint({
    method: 'POST',
    path: '/v1/grants',
    roles: [],
    status: 201,
    body: grantBody,
    query: tenantQuery,
    response: grantView,
    summary: 'Raise one limit',
  })
  async grant(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    const granted = await grant(this.ledger.log, bodyWithTenant(call, grantBody), authorOf(call.caller));
    send(reply, { status: 201, body: viewGrant(granted.grant), replayed: granted.repeat || undefined });
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/grants',
    roles: [],
    query: tenantQuery,
    response: z.object({ grants: z.array(grantView) }),
    summary: 'List the grants',
  })
  async grants(@Req() call: Call): Promise<object> {
    await expireGrants(this.ledger.log);
    return { grants: this.ledger.log.control.grants.list().filter(ownedBy(call)).map(viewGrant) };
  }

  @Endpoint({
    method: 'POST',
    path: '/v1/halts',
    roles: [],
    status: 201,
    body: haltBody,
    query: tenantQuery,
    response: haltView,
    summary: 'Stop all admissions that match',
  })
  async halt(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    const body = bodyWithTenant(call, haltBody);
    this.sendHalt(reply, 201, body.halt_id, await halt(this.ledger.log, body, authorOf(call.caller)));
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/halts',
    roles: [],
    query: tenantQuery,
    response: z.object({ halts: z.array(haltView) }),
    summary: 'List the halts in force',
  })
  halts(@Req() call: Call): object {
    return { halts: this.ledger.log.control.halts.list().filter(ownedBy(call)).map(viewHalt) };
  }

  @Endpoint({
    method: 'DELETE',
    path: '/v1/halts/:halt_id',
    roles: [],
    query: tenantQuery,
    response: haltView,
    summary: 'Lift a halt',
  })
  async lift(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    const [{ log }, { halt_id: haltId = '' }] = [this.ledger, call.params];
    if (!tenantTest(call)(log.control.halts.get(haltId)?.owner))
      throw new Fault('not_found', `This tenant has no halt "${haltId}".`);
    this.sendHalt(reply, 200, haltId, await liftHalt(log, haltId, authorOf(call.caller)));
  }

  private sendHalt(reply: FastifyReply, status: number, haltId: string, repeat: boolean): void {
    send(reply, {
      status,
      body: viewHalt(this.ledger.log.control.halts.get(haltId) as Halt),
      replayed: repeat || undefined,
    });
  }
}
