import { id } from '#contracts/text';
import { invalid, parse } from '#contracts/problem';
import { z } from 'zod';
import { tenantOf } from '#domain/policy/caller';
import { jsonOf } from './body.js';
import type { Call } from './endpoint.js';

export const tenantQuery = z.object({ tenant_id: id.optional().describe('For a key bound to no tenant') });

/** The tenant is the key's; a key bound to none names it in the body or the query. */
export function tenantNamed({ caller, query }: Call, inBody?: string): string {
  const inQuery = query.tenant_id === undefined ? undefined : parse(tenantQuery, query).tenant_id;
  const tenantId = tenantOf(caller, inBody ?? inQuery);
  if (inQuery !== undefined && tenantOf(caller, inQuery) !== tenantId)
    throw invalid({ field: 'tenant_id', message: 'differs between the body and the query' });
  return tenantId;
}

/** The body, with the tenant that the query names. */
export function bodyWithTenant<Schema extends z.ZodType>(call: Call, schema: Schema): z.output<Schema> {
  const json = jsonOf(call);
  if (call.query.tenant_id === undefined) return parse(schema, json);
  const tenantId = tenantNamed(call, parse(tenantQuery, json).tenant_id);
  return parse(schema, { ...(json as object), tenant_id: tenantId });
}

/** The tenant that the query names, if it names one. */
export const tenantInQuery = ({ query }: Call): string | undefined => parse(tenantQuery, query).tenant_id;

/** The items of the tenant that the query names, or all of them if it names none. */
export function ofNamedTenant<Item extends { tenant_id?: string | undefined }>(call: Call, items: Item[]): Item[] {
  const tenantId = tenantInQuery(call);
  return items.filter((item) => tenantId === undefined || item.tenant_id === tenantId);
}
