import { expect } from 'vitest';
import { decide } from '#domain/operation/decide';
import { evolve } from '#domain/operation/operation';
import { Control } from '#domain/policy/control';
import { createPrices } from '#pricing/price-list';

export const NOW = Date.parse('2027-01-15T12:00:00Z');

/** $1 for 1,000 tokens. */
const prices = [{ model: 'big', provider: 'north', per_million: { input_tokens: '1000', output_tokens: '1000' } }];

/** An event of the operation `a`, unless `operationId` says otherwise. */
export const event = (type, data = {}, rest = {}) => ({ type, data, operationId: 'a', ...rest });

/** The control event that gives the tenant these rules. */
export const policy = (rules, rest = {}) =>
  event('PolicyChanged', { policy_version: 2, policy: { rules, ...rest } }, { operationId: 'control' });

function frozen(value) {
  if (typeof value === 'object' && value !== null) Object.values(Object.freeze(value)).forEach(frozen);
  return value;
}

function situationAfter(events, operationId, parent, nowMs) {
  const control = new Control(createPrices);
  const shared = { policy_version: 1, policy: { platform: { rules: [] }, prices } };
  const log = [event('PolicyChanged', shared, { operationId: 'control', tenantId: '' }), policy([]), ...events];
  const streams = new Map();
  for (const [index, given] of log.entries()) {
    const before = streams.get(given.operationId);
    const stored = {
      tenantId: 'acme',
      timeMs: NOW,
      ...given,
      position: index + 1,
      version: (before?.version ?? 0) + 1,
    };
    if (given.operationId === 'control') control.apply(stored);
    // Frozen, so that deciding cannot change what it was given.
    else streams.set(given.operationId, frozen(evolve(before, stored)));
  }
  const stream = streams.get(operationId);
  const ancestors: any[] = [];
  for (let id = stream?.reserved?.parent ?? parent; streams.has(id); id = streams.get(id).reserved.parent)
    ancestors.push(streams.get(id));
  return { control, nowMs, stream, ancestors, degrading: undefined };
}

/** Given these events, when this command, then those events. The command is for the operation `a` of the tenant `acme`. */
export function given(...events) {
  return {
    when(name, body = {}, { operationId = 'a', nowMs = NOW } = {}) {
      const command: any = { name, body: frozen(body), tenantId: 'acme', operationId };
      const plan = decide(command, situationAfter(events, operationId, command.body.parent, nowMs));
      return {
        plan,
        thenEvents(...expected) {
          expect({ fault: plan.fault, refusal: plan.refusal }).toEqual({});
          expect(plan.events).toMatchObject(expected);
        },
        thenRepeat: () => expect(plan).toMatchObject({ repeat: true, events: [] }),
        thenRefused: (code) => expect(plan).toMatchObject({ refusal: { code }, events: [] }),
        thenFault: (code) => expect(plan).toMatchObject({ fault: { code }, events: [] }),
      };
    },
  };
}
