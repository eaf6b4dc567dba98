import { isDeepStrictEqual } from 'node:util';
import type { Reservation, ReservationDetail } from '#contracts/answers';
import type { Attributes } from '#contracts/attributes';
import { publish, type StoredEvent } from '#contracts/events';
import { formatMoney } from '#contracts/money';
import type { Usage } from '#contracts/usage';
import { amountOf, NOTHING, zeroed } from '../amounts.js';
import { pickAttributes } from './decision.js';
import { type Attempt, chargedTo, heldBy, holdOf, namedAttributes, type Operation } from './operation.js';
import { seriesOf } from '../limits/series.js';
import type { Tenant } from '../policy/tenant.js';
import { timestamp } from '../timestamp.js';

function countersOf({ tenantId, reserved, attempts }: Operation, tenant: Tenant): Reservation['counters'] {
  const variants: Attributes[] = [reserved.attributes];
  for (const { attributes } of attempts) if (!variants.includes(attributes)) variants.push(attributes);
  const counters: Reservation['counters'] = [];
  for (const { id, shape } of tenant.rules) {
    if (shape.kind === 'ceiling' || (reserved.envelope && shape.kind !== 'total')) continue;
    for (const attributes of variants) {
      const series = shape.matches(tenantId, attributes) && seriesOf(shape, tenantId, attributes);
      if (
        !series ||
        (variants.length > 1 &&
          counters.some((seen) => seen.rule_id === id && isDeepStrictEqual(seen.scope, series.scope)))
      )
        continue;
      counters.push({ rule_id: id, scope: series.scope });
    }
  }
  return counters;
}

export function reservationOf(operation: Operation, tenant: Tenant, position = operation.position): Reservation {
  const { reserved, attempts } = operation;
  const orZero = (usage: Usage): Usage => (usage === NOTHING ? zeroed(reserved.estimate) : usage);
  let estimatedCost: bigint | undefined;
  for (const { charge } of attempts)
    if (charge?.estimated) estimatedCost = (estimatedCost ?? 0n) + amountOf(charge.usage, 'cost');
  return {
    operation_id: operation.operationId,
    tenant_id: operation.tenantId,
    status: operation.status,
    outcome: operation.outcome ?? null,
    reserved: reserved.estimate,
    bound: reserved.bound,
    held: orZero(heldBy(operation)),
    charged: orZero(chargedTo(operation)),
    estimated: estimatedCost !== undefined,
    estimated_cost: estimatedCost === undefined ? undefined : formatMoney(estimatedCost),
    unpriced: attempts.some(({ charge }) => charge?.unpriced) || undefined,
    drawn: reserved.envelope && orZero(operation.drawn),
    parent: reserved.parent,
    counters: countersOf(operation, tenant),
    expires_at: timestamp(operation.expiresAtMs),
    position,
  };
}

export function reservationDetailOf(
  operation: Operation,
  tenant: Tenant,
  events: readonly StoredEvent[],
): ReservationDetail {
  return {
    ...reservationOf(operation, tenant),
    subject: pickAttributes(operation.reserved.attributes, 'subject'),
    dimensions: pickAttributes(namedAttributes(operation.reserved), 'dimensions'),
    attempts: operation.attempts.map(({ id, attributes, admittedAtMs, held, charge }, index) => ({
      attempt_id: id,
      status: charge ? 'charged' : held ? 'open' : 'released',
      dimensions: pickAttributes(attributes, 'dimensions'),
      admitted_at: timestamp(admittedAtMs),
      held: holdOf(operation.attempts[index] as Attempt) ?? NOTHING,
      charged: charge?.usage ?? NOTHING,
      outcome: charge?.outcome ?? null,
      estimated: charge?.estimated ?? false,
      provider_request_id: charge?.provider_request_id,
      provider_response_id: charge?.provider_response_id,
      lines: charge?.lines.map((line) => ({ usage: charge.usage, ...line })) ?? [],
    })),
    events: events.map(publish),
  };
}
