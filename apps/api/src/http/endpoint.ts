import { applyDecorators, HttpCode, RequestMapping, RequestMethod } from '@nestjs/common';
import { RouteConfig } from '@nestjs/platform-fastify';
import type { FastifyRequest } from 'fastify';
import type { z } from 'zod';
import type { Role } from '#contracts/control';
import type { Caller } from '#domain/policy/caller';

/** One route. Its access rules and its part of the OpenAPI document both come from here. */
export interface EndpointSpec {
  readonly method: 'GET' | 'POST' | 'PUT' | 'DELETE';
  /** With `:name` for a parameter. */
  readonly path: string;
  readonly summary: string;
  /** The roles, besides `admin`, that may call it. */
  readonly roles: readonly Role[] | 'public';
  /** The route only submits commands, whose append confirms the key. Other routes check the key against the log first. */
  readonly commands?: boolean;
  readonly status?: number;
  /** The status of a dry run, where it differs. */
  readonly dryRunStatus?: number;
  readonly bodyLimit?: number;
  readonly body?: z.ZodType;
  readonly query?: z.ZodObject;
  readonly response?: z.ZodType;
  /** What it can answer besides `response`, such as `text/csv`. */
  readonly mediaType?: string;
}

/** A request whose key has been accepted. Its body is the bytes that were sent. */
export type Call = FastifyRequest<{
  Params: Record<string, string>;
  Querystring: Record<string, string | string[] | undefined>;
  Body: Buffer | undefined;
}> & { caller: Caller };

export function Endpoint(spec: EndpointSpec): MethodDecorator {
  return applyDecorators(
    RequestMapping({ path: spec.path, method: RequestMethod[spec.method] }),
    HttpCode(spec.status ?? 200),
    RouteConfig({ spec }),
  );
}
