import 'reflect-metadata';
import { Server } from 'node:net';
import type { DynamicModule } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter, type NestFastifyApplication } from '@nestjs/platform-fastify';
import type { FastifyReply, RouteOptions } from 'fastify';
import type { Logger } from 'pino';
import type { EndpointSpec } from './endpoint.js';
import { tuneEngine } from './engine.js';
import { Problems } from './reply.js';

export interface HttpServer {
  readonly url: string;
  /** Stops taking connections, and finishes the requests that it has. */
  close(): Promise<void>;
}

export interface HttpSettings {
  readonly host: string;
  readonly port: number;
  readonly logger: Logger;
  readonly onRoute?: (route: RouteOptions, spec: EndpointSpec) => void;
  readonly onConnection?: () => void;
}

const BODY_LIMIT = 4 << 20;

/** Connections that are idle this long are closed: soon if no request has come since stopping, and later if one has. */
const QUIET_MS = 100;
const BUSY_QUIET_MS = 1000;
const CLOSE_TIMEOUT_MS = 20_000;

/**
 * New connections are refused first, so that callers move to another node. Those that are open are told to close in
 * their next answer, instead of being cut just as they send a request.
 */
async function close(app: NestFastifyApplication): Promise<void> {
  const server = app.getHttpServer();
  let quietAtMs = performance.now() + QUIET_MS;
  server.prependListener('request', (_request, response) => {
    response.setHeader('connection', 'close');
    quietAtMs = performance.now() + BUSY_QUIET_MS;
  });
  // After a stall, requests that have arrived are read first.
  const sweep = (): unknown => setImmediate(() => performance.now() >= quietAtMs && server.closeIdleConnections());
  const sweeping = setInterval(sweep, QUIET_MS / 4);
  const cutting = setTimeout(() => server.closeAllConnections(), CLOSE_TIMEOUT_MS);
  // The HTTP server's own close would cut the idle connections at once.
  await new Promise((resolve) => Server.prototype.close.call(server, resolve));
  clearInterval(sweeping);
  clearTimeout(cutting);
  await app.close();
}

/** Serves a Nest module on Fastify. Handlers get the body as bytes, and errors become problem documents. */
export async function listen(
  module: DynamicModule,
  { host, port, logger, onRoute, onConnection }: HttpSettings,
): Promise<HttpServer> {
  tuneEngine();
  const problems = new Problems(logger);
  const adapter = new FastifyAdapter({
    skipMiddie: true,
    bodyLimit: BODY_LIMIT,
    requestTimeout: 120_000,
    return503OnClosing: false,
    // An id is up to 256 characters, each up to 12 when percent-encoded.
    routerOptions: { maxParamLength: 4096 },
    frameworkErrors: (error: Error, _request: unknown, reply: FastifyReply) => problems.send(reply, error),
  });
  const fastify = adapter.getInstance();
  if (onConnection) fastify.server.on('connection', onConnection);
  fastify.decorateRequest('caller', null);
  fastify.removeAllContentTypeParsers();
  fastify.addContentTypeParser(['application/json'], { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
  fastify.addContentTypeParser('*', { parseAs: 'buffer' }, (_request, body, done) => done(null, body));
  fastify.addHook('onRoute', (route) => {
    const { spec } = (route.config ?? {}) as { spec?: EndpointSpec };
    if (!spec) throw new Error(`The route ${route.url} must be declared with @Endpoint, which says who may call it.`);
    if (spec.bodyLimit) route.bodyLimit = spec.bodyLimit;
    onRoute?.(route, spec);
  });
  const app = await NestFactory.create<NestFastifyApplication>(module, adapter, {
    logger: false,
    bodyParser: false,
    abortOnError: false,
  });
  app.useGlobalFilters(problems);
  await app.listen({ host, port, backlog: 4096 });
  return { url: (await app.getUrl()).replace('[::1]', host === '::' ? 'localhost' : '[::1]'), close: () => close(app) };
}
