import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { policy, type PolicyApplied, policyApplied, tenantPolicy } from '#contracts/policy';
import { invalid, parse } from '#contracts/problem';
import { id } from '#contracts/text';
import { authorOf } from '#domain/policy/caller';
import { PolicyService, type PolicyTarget } from '#ledger/control/policy-changes';
import { policyOf } from '../http/body.js';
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

function withEtag<Body extends { policy_version: number }>(reply: FastifyReply, body: Body): Body {
  reply.header('etag', `"${body.policy_version}"`);
  return body;
}

@Controller()
export class PolicyController {
  constructor(@Inject(PolicyService) private readonly policies: PolicyService) {}

  @Endpoint({ ...read, path: '/v1/policy', response: z.object({ ...version, policy }), summary: 'Read the policy' })
  get(@Res({ passthrough: true }) reply: FastifyReply): object {
    return withEtag(reply, this.policies.read());
  }

  @Endpoint({
    ...write,
    path: '/v1/policy',
    body: policy,
    bodyLimit: 32 << 20,
    summary: 'Replace the policy (YAML or JSON)',
  })
  put(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<PolicyApplied> {
    return this.change(call, reply, { policy: policyOf(call, policy) });
  }

  @Endpoint({
    ...read,
    path: TENANT_PATH,
    response: z.object({ ...version, policy: tenantPolicy }),
    summary: "Read one tenant's part",
  })
  getTenant(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): object {
    return withEtag(reply, this.policies.readTenant(parse(path, call.params).tenant_id));
  }

  @Endpoint({ ...write, path: TENANT_PATH, body: tenantPolicy, summary: "Replace one tenant's part (YAML or JSON)" })
  putTenant(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<PolicyApplied> {
    const part = policyOf(call, tenantPolicy);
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
    return withEtag(reply, await this.policies.change(target, request));
  }
}
