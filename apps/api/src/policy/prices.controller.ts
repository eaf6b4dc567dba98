import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { PRICE_LIST_JSON } from '#contracts/json-limits';
import {
  type ModelPrices,
  modelPrices,
  type PricesUpdated,
  pricesUpdated,
  priceUpdateBody,
} from '#contracts/price-list';
import { parse } from '#contracts/problem';
import { instant } from '#contracts/spend';
import { text } from '#contracts/text';
import { authorOf } from '#domain/policy/caller';
import { PriceService } from '#ledger/control/prices';
import { jsonOf } from '../http/body.js';
import { type Call, Endpoint } from '../http/endpoint.js';

const showQuery = z.strictObject({
  model: text,
  provider: text.optional(),
  service_tier: text.optional(),
  speed: text.optional(),
  inference_geo: text.optional(),
  at: instant.optional().describe('Now by default'),
});
const updateQuery = z.strictObject({ dry_run: z.stringbool().optional().describe('Only list what would change') });

@Controller()
export class PricesController {
  constructor(@Inject(PriceService) private readonly prices: PriceService) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/prices',
    roles: [],
    query: showQuery,
    response: modelPrices,
    summary: "A model's rates, and where each came from",
  })
  show(@Req() call: Call): ModelPrices {
    const { at, ...attributes } = parse(showQuery, call.query);
    return this.prices.show(attributes, at === undefined ? undefined : Date.parse(at));
  }

  @Endpoint({
    method: 'POST',
    path: '/v1/prices',
    roles: [],
    query: updateQuery,
    body: priceUpdateBody,
    response: pricesUpdated,
    summary: 'Record a newer price list',
  })
  update(@Req() call: Call): Promise<PricesUpdated> {
    const { dry_run: dryRun = false } = parse(updateQuery, call.query);
    return this.prices.update(parse(priceUpdateBody, jsonOf(call, PRICE_LIST_JSON)), authorOf(call.caller), dryRun);
  }
}
