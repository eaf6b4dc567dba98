import { Module } from '@nestjs/common';
import type { RouteOptions } from 'fastify';
import type { Ledger } from '#ledger/ledger';
import { requireKey } from './http/access.js';
import type { EndpointSpec } from './http/endpoint.js';
import { limitBodies, limitUnsentAnswers } from './http/held-bytes.js';
import { takeTurn } from './http/party.js';
import { refuseStrayParameters } from './http/query.js';
import { type HttpServer, listen } from './http/server.js';
import { LedgerModule } from './ledger.module.js';
import { EventsModule } from './events/events.module.js';
import { FinanceModule } from './finance/finance.module.js';
import { PagesModule } from './pages/pages.module.js';
import { PolicyModule } from './policy/policy.module.js';
import { ReservationsModule } from './reservations/reservations.module.js';
import { SpendModule } from './spend/spend.module.js';
import { StatusModule } from './status/status.module.js';
import { UsageModule } from './usage/usage.module.js';

const FEATURES = [ReservationsModule, UsageModule, PolicyModule, SpendModule, EventsModule, FinanceModule];

@Module({ imports: [StatusModule] })
class ApiModule {}

export interface ApiSettings {
  readonly host: string;
  readonly port: number;
  /** Serves only health and metrics. */
  readonly statusOnly: boolean;
  /** How long a caller may read nothing of a large answer before its connection is cut. */
  readonly stallMs?: number | undefined;
}

export function startApi(ledger: Ledger, { host, port, statusOnly, stallMs }: ApiSettings): Promise<HttpServer> {
  const specs: EndpointSpec[] = [];
  const [preParsing, onSend] = [limitBodies(), limitUnsentAnswers(stallMs)];
  const onRoute = (route: RouteOptions, spec: EndpointSpec): void => {
    if (route.method === spec.method) specs.push(spec);
    if (route.method !== 'HEAD') route.onSend = onSend;
    if (spec.roles === 'public') return;
    route.preParsing = preParsing;
    route.onRequest = [requireKey(ledger.keys, spec.roles, spec.commands === true)];
    route.preHandler = takeTurn(ledger.loop);
    if (spec.method !== 'GET') route.onRequest.push(refuseStrayParameters(spec.query));
  };
  const features = statusOnly ? [] : [...FEATURES, PagesModule.register(specs)];
  const imports = [LedgerModule.register(ledger), ...features];
  const onConnection = (): void => ledger.loop.headroom.noteConnection();
  return listen({ module: ApiModule, imports }, { host, port, logger: ledger.logger, onRoute, onConnection });
}
