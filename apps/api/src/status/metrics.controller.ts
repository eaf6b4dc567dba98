import { Controller, Header, Inject, Req } from '@nestjs/common';
import { prometheusContentType } from 'prom-client';
import { KeyService } from '#ledger/control/keys';
import { secretOf } from '../http/access.js';
import { type Call, Endpoint } from '../http/endpoint.js';
import { Metrics } from './metrics.js';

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
    return this.metrics.text(await this.seesAllTenants(secretOf(call)));
  }

  /** A key that cannot be confirmed gets the public series, which matter most when Postgres is down. */
  private async seesAllTenants(secret: string | undefined): Promise<boolean> {
    if (secret === undefined) return false;
    try {
      const { role, tenantId, pin = {} } = await this.keys.authenticate(secret);
      return role !== 'service' && tenantId === undefined && Object.keys(pin).length === 0;
    } catch {
      return false;
    }
  }
}
