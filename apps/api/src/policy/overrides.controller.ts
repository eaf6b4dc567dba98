import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { grantBody, haltBody } from '#contracts/control';
import { authorOf } from '#domain/policy/caller';
import type { Grant } from '#domain/policy/grants';
import type { Halt } from '#domain/policy/halts';
import { optionalTime, timestamp } from '#domain/timestamp';
import { GrantService } from '#ledger/control/grants';
import { HaltService } from '#ledger/control/halts';
import { type Call, Endpoint } from '../http/endpoint.js';
import { send } from '../http/reply.js';
import { bodyWithTenant, tenantInQuery, tenantQuery, ofNamedTenant } from '../http/tenant.js';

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

function viewGrant(grant: Grant): z.infer<typeof grantView> {
  const { grant_id, owner, rule_id, scope, amount, reason, author, expired } = grant;
  const times = { created_at: timestamp(grant.grantedAtMs), expires_at: optionalTime(grant.expires_at_ms) };
  return {
    grant_id,
    tenant_id: owner || undefined,
    rule_id,
    scope,
    amount,
    reason,
    author,
    ...times,
    spent: expired?.spent,
  };
}

function viewHalt(halt: Halt): z.infer<typeof haltView> {
  const { halt_id, owner, match, scope, rule_id, reason, author } = halt;
  const created_at = timestamp(halt.haltedAtMs);
  return { halt_id, tenant_id: owner || undefined, match, scope, rule_id, reason, author, created_at };
}

/** An admin's ways round the policy: grants raise a limit, and halts stop work. */
@Controller()
export class OverridesController {
  constructor(
    @Inject(GrantService) private readonly grants: GrantService,
    @Inject(HaltService) private readonly halts: HaltService,
  ) {}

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
    const granted = await this.grants.create(bodyWithTenant(call, grantBody), authorOf(call.caller));
    send(reply, { status: 201, body: viewGrant(granted.grant), replayed: granted.repeat });
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/grants',
    roles: [],
    query: tenantQuery,
    response: z.object({ grants: z.array(grantView) }),
    summary: 'List the grants',
  })
  async listGrants(@Req() call: Call): Promise<object> {
    return { grants: ofNamedTenant(call, (await this.grants.list()).map(viewGrant)) };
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
    const { halt, repeat } = await this.halts.create(bodyWithTenant(call, haltBody), authorOf(call.caller));
    send(reply, { status: 201, body: viewHalt(halt), replayed: repeat });
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/halts',
    roles: [],
    query: tenantQuery,
    response: z.object({ halts: z.array(haltView) }),
    summary: 'List the halts in force',
  })
  listHalts(@Req() call: Call): object {
    return { halts: ofNamedTenant(call, this.halts.list().map(viewHalt)) };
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
    const { halt, repeat } = await this.halts.lift(
      call.params.halt_id ?? '',
      authorOf(call.caller),
      tenantInQuery(call),
    );
    send(reply, { status: 200, body: viewHalt(halt), replayed: repeat });
  }
}
