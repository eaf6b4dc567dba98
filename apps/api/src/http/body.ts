import { readJson, readText, requireWithin } from '#contracts/json';
import { DOCUMENT_JSON, type JsonLimits } from '#contracts/json-limits';
import type { Call } from './endpoint.js';

/** The body as text that is YAML or JSON. */
export function documentOf({ body }: Pick<Call, 'body'>): string {
  if (/^\s*[{[]/.test(body?.toString('utf8', 0, 1024) ?? '')) requireWithin(body, DOCUMENT_JSON);
  return readText(body);
}

/** The body as JSON, whatever its content type says. No body is an empty object. */
export const jsonOf = ({ body }: Pick<Call, 'body'>, limits?: JsonLimits): unknown => readJson(body, limits);
