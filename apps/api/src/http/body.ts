import { getHeapStatistics } from 'node:v8';
import type { z } from 'zod';
import { readJson, readText, requireWithin } from '#contracts/json';
import { DOCUMENT_JSON, type JsonLimits } from '#contracts/json-limits';
import { readPolicyText } from '#contracts/policy-text';
import { MAX_YAML_TOKENS } from '#contracts/yaml-document';
import type { Call } from './endpoint.js';

/** The YAML parser takes up to half a KiB for each token, and must leave the node half of its heap. */
const YAML_TOKENS = Math.min(MAX_YAML_TOKENS, getHeapStatistics().heap_size_limit / 1024);

/** The body as a policy or a tenant's part of one, in YAML or JSON. */
export function policyOf<Schema extends z.ZodType>({ body }: Pick<Call, 'body'>, schema: Schema): z.output<Schema> {
  if (/^\s*[{[]/.test(body?.toString('utf8', 0, 1024) ?? '')) requireWithin(body, DOCUMENT_JSON);
  return readPolicyText(schema, readText(body), YAML_TOKENS);
}

/** The body as JSON, whatever its content type says. No body is an empty object. */
export const jsonOf = ({ body }: Pick<Call, 'body'>, limits?: JsonLimits): unknown => readJson(body, limits);
