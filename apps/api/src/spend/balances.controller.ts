import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { type Balance, balance } from '#contracts/answers';
import { attributeMap } from '#contracts/attributes';
import { parse } from '#contracts/problem';
import { text } from '#contracts/text';
import { LimitService } from '#ledger/limits';
import { type Call, Endpoint } from '../http/endpoint.js';
import { tenantQuery } from '../http/tenant.js';

const query = attributeMap(text);

@Controller()
export class BalancesController {
  constructor(@Inject(LimitService) private readonly limits: LimitService) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/balances',
    roles: ['reader', 'finance', 'service'],
    query: tenantQuery.catchall(text),
    response: z.object({ balances: z.array(balance) }),
    summary: "Where each rule stands whose per attributes are given; with no tenant, the platform's rules",
  })
  async list(@Req() { caller, query: given }: Call): Promise<{ balances: Balance[] }> {
    const { tenant_id: named, ...attributes } = parse(query, { ...given });
    return { balances: await this.limits.balances(caller, named, attributes) };
  }
}
