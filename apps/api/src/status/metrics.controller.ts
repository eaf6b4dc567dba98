import { Controller, Header, Inject, Req } from '@nestjs/common';
import { prometheusContentType } from 'prom-client';
import { KeyService } from '#ledger/control/keys';
import { type Call, Endpoint } from '../http/endpoint.js';
import { Metrics } from './metrics.js';
import { seesAllTenants } from './sees-all-tenants.js';

@Controller()
export class MetricsController {
  constructor(
    @Inject(KeyService) private readonly keys: KeyService,
    @Inject(Metrics) private readonly metrics: Metrics,
  ) {}

  @Endpoint({
    method: 'GET',
    path: '/metrics',
    roles: 'public',
    summary: "Prometheus metrics; tenants' series need a reader, finance or admin key with no tenant or pin",
  })
  @Header('content-type', prometheusContentType)
  @Header('cache-control', 'no-store')
  async scrape(@Req() call: Call): Promise<string> {
    return this.metrics.text(await seesAllTenants(this.keys, call));
  }
}
