import { Controller, Inject, Req } from '@nestjs/common';
import { attributes } from '#contracts/attributes';
import { invalid, parse } from '#contracts/problem';
import { type Refusals, refusals, refusalsQuery } from '#contracts/refusals';
import { pinned, tenantFilter } from '#domain/policy/caller';
import { LimitService } from '#ledger/limits';
import { type Call, Endpoint } from '../http/endpoint.js';
import { instantOf } from './spend-query.js';

@Controller()
export class RefusalsController {
  constructor(@Inject(LimitService) private readonly limits: LimitService) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/refusals',
    roles: ['reader', 'finance'],
    query: refusalsQuery,
    response: refusals,
    summary: 'Count refused admissions by rule, scope and reason',
  })
  async list(@Req() { caller, query }: Call): Promise<Refusals> {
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
    return this.limits.refusals({ ...filter, fromMs, toMs, groupBy: group_by, interval, timezone, limit });
  }
}
