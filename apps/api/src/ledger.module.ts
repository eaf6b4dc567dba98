import { type DynamicModule, Global, Module, type Provider } from '@nestjs/common';
import { Ledger } from '#ledger/ledger';

/** Makes an open ledger's services injectable in every module. */
@Global()
@Module({})
export class LedgerModule {
  static register(ledger: Ledger): DynamicModule {
    const { commands, keys, policies, grants, halts, spend, health, loop } = ledger;
    const services = [ledger, commands, keys, policies, grants, halts, spend, health, loop];
    const providers = services.map((service) => ({ provide: service.constructor, useValue: service }));
    return { module: LedgerModule, providers, exports: providers };
  }
}

/** Provides a service that is built on the ledger. The libraries have no Nest decorators of their own. */
export function onLedger(Service: new (ledger: Ledger) => object): Provider {
  return { provide: Service, inject: [Ledger], useFactory: (ledger: Ledger) => new Service(ledger) };
}
