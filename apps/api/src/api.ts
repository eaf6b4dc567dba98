import type { Type } from '@nestjs/common';
import type { RouteOptions } from 'fastify';
import { Ledger } from '#ledger/ledger';
import { requireKey } from './http/access.js';
import { BalancesController } from './spend/balances.controller.js';
import { BatchController } from './reservations/batch.controller.js';
import { ConsoleController } from './pages/console.controller.js';
import type { EndpointSpec } from './http/endpoint.js';
import { EventsController } from './events/events.controller.js';
import { ExportsController } from './finance/exports.controller.js';
import { FinanceController } from './finance/finance.controller.js';
import { HealthController } from './status/health.controller.js';
import { type HttpServer, listen } from './http/server.js';
import { KeysController } from './policy/keys.controller.js';
import { MetricsController } from './status/metrics.controller.js';
import { OpenApiController, SPECS } from './pages/openapi.controller.js';
import { OverridesController } from './policy/overrides.controller.js';
import { PolicyController } from './policy/policy.controller.js';
import { refuseStrayParameters } from './http/query.js';
import { ReadersController } from './events/readers.controller.js';
import { RefusalsController } from './spend/refusals.controller.js';
import { RelayController } from './events/relay.controller.js';
import { ReservationsController } from './reservations/reservations.controller.js';
import { SpendController } from './spend/spend.controller.js';
import { StatementsController } from './finance/statements.controller.js';
import { UsageController } from './usage/usage.controller.js';

/** What every process serves, a worker too. */
const STATUS_CONTROLLERS: Type[] = [HealthController, MetricsController];

const API_CONTROLLERS: Type[] = [
  ReservationsController,
  BatchController,
  UsageController,
  BalancesController,
  SpendController,
  EventsController,
  RelayController,
  PolicyController,
  KeysController,
  RefusalsController,
  ReadersController,
  OverridesController,
  FinanceController,
  StatementsController,
  ExportsController,
  OpenApiController,
  ConsoleController,
];

class ApiModule {}

export interface ApiSettings {
  readonly host: string;
  readonly port: number;
  /** Serves only health and metrics. */
  readonly statusOnly: boolean;
}

export function startApi(ledger: Ledger, { host, port, statusOnly }: ApiSettings): Promise<HttpServer> {
  const specs: EndpointSpec[] = [];
  const onRoute = (route: RouteOptions, spec: EndpointSpec): void => {
    if (route.method === spec.method) specs.push(spec);

    if (spec.roles === 'public') return;
    route.onRequest = [requireKey(ledger.log, spec.roles, spec.commands === true)];
    if (spec.method !== 'GET') route.onRequest.push(refuseStrayParameters(spec.query));
  };
  const module = {
    module: ApiModule,
    controllers: statusOnly ? STATUS_CONTROLLERS : [...API_CONTROLLERS, ...STATUS_CONTROLLERS],
    providers: [
      { provide: Ledger, useValue: ledger },
      { provide: SPECS, useValue: specs },
    ],
  };
  return listen(module, { host, port, logger: ledger.logger, onRoute });
}
