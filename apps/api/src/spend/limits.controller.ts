import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { type Balance, balance } from '#contracts/answers';
import { attributeMap, attributes } from '#contracts/attributes';
import { invalid, parse } from '#contracts/problem';
import { type Refusals, refusals, refusalsQuery } from '#contracts/refusals';
import { text } from '#contracts/text';
import { pinned, tenantFilter } from '#domain/policy/caller';
import { LimitService } from '#ledger/balances';
import { type Call, Endpoint } from '../http/endpoint.js';
import { askerOf } from '../http/party.js';
import { tenantQuery } from '../http/tenant.js';
import { instantOf } from './spend-query.js';

const balancesQuery = attributeMap(text);

@Controller()
export class LimitsController {
  constructor(@Inject(LimitService) private readonly limits: LimitService) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/refusals',
    roles: ['reader', 'finance'],
    query: refusalsQuery,
    response: refusals,
    summary: 'Count refused admissions by rule, scope and reason',
  })
  refusals(@Req() call: Call): Promise<Refusals> {
    const { caller, query } = call;
    const { from, to, group_by, interval, timezone, limit, tenant_id, rule_id, reason_code, shadow, ...given } = parse(
      refusalsQuery,
      { ...query },
    );
    const [fromMs, toMs] = [from, to].map((time) => (time === undefined ? undefined : instantOf(time, timezone)));
    if ((fromMs ?? -Infinity) > (toMs ?? Infinity)) throw invalid({ field: 'from', message: 'must not be after to' });
    const filter = {
      columns: { tenant_id: tenantFilter(caller, tenant_id), rule_id, reason_code, shadow },
      attributes: pinned(caller, parse(attributes, given)),
    };
    return this.limits.refusals(askerOf(call), {
      ...filter,
      fromMs,
      toMs,
      groupBy: group_by,
      interval,
      timezone,
      limit,
    });
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/balances',
    roles: ['reader', 'finance', 'service'],
    query: tenantQuery.catchall(text),
    response: z.object({ balances: z.array(balance) }),
    summary: "Where each rule stands whose per attributes are given; with no tenant, the platform's rules",
  })
  async balances(@Req() call: Call): Promise<{ balances: Balance[] }> {
    const { tenant_id: named, ...scope } = parse(balancesQuery, { ...call.query });
    return { balances: await this.limits.balances(askerOf(call), named, scope) };
  }
}
