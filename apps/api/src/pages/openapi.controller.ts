import { createRequire } from 'node:module';
import { Controller, Inject } from '@nestjs/common';
import { z } from 'zod';
import { outgoingSchemas } from '#contracts/outgoing-event';
import { policySchema } from '#contracts/policy';
import { problem } from '#contracts/problem';
import { Endpoint, type EndpointSpec } from '../http/endpoint.js';

export const SPECS = Symbol('the endpoints being served');

const { version } = createRequire(import.meta.url)('#package') as { version: string };

function schemaOf(schema: z.ZodType): z.core.JSONSchema.BaseSchema {
  const { $schema: _, ...rest } = z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any' });
  return rest;
}

const json = (schema: z.ZodType | undefined): object | undefined =>
  schema && { 'application/json': { schema: schemaOf(schema) } };

function operationOf(spec: EndpointSpec): object {
  const { method, path, summary, roles, status = 200, dryRunStatus, body, query, response, mediaType } = spec;
  const content = mediaType ? { ...json(response), [mediaType]: {} } : json(response);
  const { properties = {}, required = [], additionalProperties } = query ? schemaOf(query) : {};
  const attributes = {
    name: 'attributes',
    in: 'query',
    explode: true,
    schema: { type: 'object', additionalProperties },
  };
  return {
    operationId: `${method.toLowerCase()}${path.replace(/\W+/g, '_')}`,
    summary,
    security: roles === 'public' ? [] : [{ key: [] }],
    'x-roles': roles === 'public' ? undefined : [...roles, 'admin'],
    parameters: [
      ...[...path.matchAll(/:(\w+)/g)].map(([, name]) => ({
        name,
        in: 'path',
        required: true,
        schema: { type: 'string' },
      })),
      ...Object.entries(properties).map(([name, schema]) => ({
        name,
        in: 'query',
        required: required.includes(name),
        schema,
      })),
      ...(additionalProperties ? [attributes] : []),
    ],
    requestBody: body && { content: json(body) },
    responses: {
      [status]: { description: summary, content },
      ...(dryRunStatus && { [dryRunStatus]: { description: 'A dry run', content } }),
      default: {
        description: 'A problem. A refused admission is also a decision.',
        content: { 'application/problem+json': { schema: { $ref: '#/components/schemas/Problem' } } },
      },
    },
  };
}

@Controller()
export class OpenApiController {
  private document: object | undefined;

  constructor(@Inject(SPECS) private readonly specs: readonly EndpointSpec[]) {}

  @Endpoint({ method: 'GET', path: '/openapi.json', roles: 'public', summary: 'This document' })
  openApi(): object {
    return (this.document ??= this.build());
  }

  @Endpoint({
    method: 'GET',
    path: '/policy.schema.json',
    roles: 'public',
    summary: "The policy's JSON Schema, for editors",
  })
  policySchema(): object {
    return policySchema();
  }

  @Endpoint({
    method: 'GET',
    path: '/events.schema.json',
    roles: 'public',
    summary: 'The JSON Schemas of the events that go to Kafka and webhooks',
  })
  eventSchemas(): object {
    return outgoingSchemas();
  }

  private build(): object {
    const paths: Record<string, Record<string, object>> = {};
    for (const spec of this.specs)
      (paths[spec.path.replace(/:(\w+)/g, '{$1}')] ??= {})[spec.method.toLowerCase()] = operationOf(spec);
    return {
      openapi: '3.1.0',
      info: { title: 'Earmark', version },
      paths,
      components: {
        securitySchemes: { key: { type: 'http', scheme: 'bearer' } },
        schemas: { Problem: schemaOf(problem) },
      },
    };
  }
}
