import { type DynamicModule, Module } from '@nestjs/common';
import type { EndpointSpec } from '../http/endpoint.js';
import { ConsoleController } from './console.controller.js';
import { OpenApiController, SPECS } from './openapi.controller.js';

/** The console and the API's description, which need no key. */
@Module({ controllers: [ConsoleController, OpenApiController] })
export class PagesModule {
  static register(specs: readonly EndpointSpec[]): DynamicModule {
    return { module: PagesModule, providers: [{ provide: SPECS, useValue: specs }] };
  }
}
