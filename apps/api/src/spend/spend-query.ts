import { DateTime } from 'luxon';
import { MAX_ATTRIBUTES } from '#contracts/attributes';
import { invalid } from '#contracts/problem';
import { attributeNamed, isLabel, spelledOut, SPEND_PARAMETERS, type SpendParameters } from '#contracts/spend';
import { NAME_RULE } from '#contracts/text';
import { type Caller, pinned, tenantFilter } from '#domain/policy/caller';
import { providerId } from '#domain/policy/provider-id';
import { OWN_LABELS } from '#domain/spend/spend-sums';
import { zoneNamed } from '#domain/limits/zone';
import type { SpendQuery, SpendService } from '#ledger/spend/spend';

const attributeLabel = (name: string): string => (OWN_LABELS.has(name) ? spelledOut(name) : name);

/** The filters that were asked for, within what the key may read. */
function filtersOf(caller: Caller, parameters: object): SpendQuery['filters'] {
  const given = Object.entries(parameters as Record<string, string[]>).filter(([name]) => !SPEND_PARAMETERS.has(name));
  if (given.length > MAX_ATTRIBUTES) throw invalid({ field: 'query', message: `has over ${MAX_ATTRIBUTES} filters` });
  const filters: Record<string, string[]> = {};
  for (const [name, values] of given) {
    if (!isLabel(name)) throw invalid({ field: name.slice(0, 256), message: NAME_RULE });
    const label = OWN_LABELS.has(name) ? name : attributeLabel(attributeNamed(name));
    if (filters[label]) throw invalid({ field: name, message: 'is given in two spellings' });
    for (const value of values) {
      if (label === 'tenant_id') tenantFilter(caller, value);
      else if (!OWN_LABELS.has(label)) pinned(caller, { [attributeNamed(label)]: value });
    }
    filters[label] = label === 'provider' ? values.map(providerId) : values;
  }
  if (caller.tenantId !== undefined) filters.tenant_id = [caller.tenantId];
  for (const [name, value] of Object.entries(caller.pin ?? {})) filters[attributeLabel(name)] = [value as string];
  return filters;
}

/** A date is its first instant in the zone. */
export const instantOf = (text: string, zone: string): number =>
  DateTime.fromISO(text, { zone: zoneNamed(zone) }).toMillis();

/** Lines are dated to the millisecond, so a bound that falls within one is as good as the next. */
const boundOf = (text: string, zone: string): number => instantOf(text, zone) + (/\.\d{3}0*[1-9]/.test(text) ? 1 : 0);

/** What the parameters of `/v1/spend` mean. A cursor holds later pages to the first one's position and `to`. */
export async function spendQueryOf(
  spend: SpendService,
  caller: Caller,
  parameters: SpendParameters,
): Promise<SpendQuery> {
  const { from, to, group_by: groupBy, interval, timezone = 'UTC', top, cursor, as_of: asOf } = parameters;
  const filters = filtersOf(caller, parameters);
  const fromMs = from === undefined ? undefined : boundOf(from, timezone);
  if (to !== undefined && boundOf(to, timezone) < (fromMs ?? -Infinity))
    throw invalid({ field: 'to', message: 'must not be before from' });
  if (parameters.min_position) await spend.waitFor(parameters.min_position);

  const query = { fromMs, groupBy, filters, interval, timezone, top };
  if (cursor !== undefined) {
    const [offset, position, toMs] = cursor.split('_').map(Number);
    return { ...query, offset, position, toMs };
  }
  return {
    ...query,
    ...(typeof asOf === 'string' ? { asOfMs: instantOf(asOf, timezone) } : { position: asOf }),
    // What was written in this very millisecond counts too.
    toMs: to === undefined ? Math.floor(spend.clock()) + 1 : boundOf(to, timezone),
  };
}

export const cursorAfter = ({ offset = 0, toMs }: SpendQuery, rows: number, position: number): string =>
  `${offset + rows}_${position}_${toMs}`;
