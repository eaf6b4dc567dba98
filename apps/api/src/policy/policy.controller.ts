import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import {
  type Policy,
  policy,
  type PolicyApplied,
  policyApplied,
  type TenantPolicy,
  tenantPolicy,
} from '#contracts/policy';
import { readPolicyText } from '#contracts/policy-text';
import { Fault, invalid, parse } from '#contracts/problem';
import { id } from '#contracts/text';
import { authorOf } from '#domain/policy/caller';
import { Ledger } from '#ledger/ledger';
import { changePolicy, type PolicyTarget } from '#ledger/control/policy-changes';
import { textOf } from '../http/body.js';
import { type Call, Endpoint } from '../http/endpoint.js';

const query = z.strictObject({ dry_run: z.stringbool().optional().describe('Only list what would change') });
const path = z.object({ tenant_id: id });
const version = { policy_version: z.int() };

const read = { method: 'GET', roles: [] } as const;
const write = { method: 'PUT', roles: [], query, response: policyApplied } as const;
const TENANT_PATH = '/v1/policy/tenants/:tenant_id';

function ifVersionOf({ headers }: Call): number | undefined {
  const tag = headers['if-match'];
  if (tag === undefined || tag === '*') return undefined;
  const [, digits] = /^(?:W\/)?"?(\d{1,15})"?$/.exec(tag) ?? [];
  if (digits === undefined) throw invalid({ field: 'If-Match', message: 'must be a policy_version, such as "7"' });
  return Number(digits);
}

@Controller()
export class PolicyController {
  constructor(@Inject(Ledger) private readonly ledger: Ledger) {}

  @Endpoint({ ...read, path: '/v1/policy', response: z.object({ ...version, policy }), summary: 'Read the policy' })
  get(@Res({ passthrough: true }) reply: FastifyReply): { policy_version: number; policy: Policy } {
    const { control } = this.ledger.log;
    reply.header('etag', `"${control.policyVersion}"`);
    return { policy_version: control.policyVersion, policy: control.policy };
  }

  @Endpoint({
    ...write,
    path: '/v1/policy',
    body: policy,
    bodyLimit: 32 << 20,
    summary: 'Replace the policy (YAML or JSON)',
  })
  put(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<PolicyApplied> {
    return this.change(call, reply, { policy: readPolicyText(policy, textOf(call)) });
  }

  @Endpoint({
    ...read,
    path: TENANT_PATH,
    response: z.object({ ...version, policy: tenantPolicy }),
    summary: "Read one tenant's part",
  })
  getTenant(
    @Req() call: Call,
    @Res({ passthrough: true }) reply: FastifyReply,
  ): { policy_version: number; policy: TenantPolicy } {
    const { control } = this.ledger.log;
    const tenantId = parse(path, call.params).tenant_id;
    const part = control.tenants.get(tenantId);
    if (!part) throw new Fault('not_found', `The policy does not list the tenant "${tenantId}".`);
    reply.header('etag', `"${control.policyVersionOf(tenantId)}"`);
    return { policy_version: control.policyVersionOf(tenantId), policy: part };
  }

  @Endpoint({ ...write, path: TENANT_PATH, body: tenantPolicy, summary: "Replace one tenant's part (YAML or JSON)" })
  putTenant(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<PolicyApplied> {
    const part = readPolicyText(tenantPolicy, textOf(call));
    return this.change(call, reply, { tenantId: parse(path, call.params).tenant_id, part });
  }

  @Endpoint({ ...write, method: 'DELETE', path: TENANT_PATH, summary: "Remove one tenant's part; its books stay" })
  deleteTenant(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<PolicyApplied> {
    return this.change(call, reply, { tenantId: parse(path, call.params).tenant_id, part: undefined });
  }

  private async change(call: Call, reply: FastifyReply, target: PolicyTarget): Promise<PolicyApplied> {
    const request = {
      author: authorOf(call.caller),
      ifVersion: ifVersionOf(call),
      dryRun: parse(query, call.query).dry_run,
    };
    const applied = await changePolicy(this.ledger.log, this.ledger.database, target, request);
    reply.header('etag', `"${applied.policy_version}"`);
    return applied;
  }
}
