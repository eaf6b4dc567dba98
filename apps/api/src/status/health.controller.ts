import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { KeyService } from '#ledger/control/keys';
import { Health } from '#ledger/health';
import { type Call, Endpoint } from '../http/endpoint.js';
import { seesAllTenants } from './sees-all-tenants.js';

const readiness = z.object({
  status: z.enum(['ready', 'degraded', 'unready']),
  checks: z.record(z.string(), z.string()),
});

@Controller()
export class HealthController {
  constructor(
    @Inject(Health) private readonly health: Health,
    @Inject(KeyService) private readonly keys: KeyService,
  ) {}

  @Endpoint({
    method: 'GET',
    path: '/healthz',
    roles: 'public',
    response: z.object({ status: z.literal('alive') }),
    summary: 'The process is alive',
  })
  alive(): object {
    return { status: 'alive' };
  }

  @Endpoint({
    method: 'GET',
    path: '/readyz',
    roles: 'public',
    response: readiness,
    summary: 'Whether to send this node traffic; 503 if not',
  })
  async ready(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    const report = await this.health.report(await seesAllTenants(this.keys, call));
    void reply.code(report.status === 'unready' ? 503 : 200).send(report);
  }
}
