import type { Usage } from '#contracts/usage';
import { amountOf, max, min } from '../amounts.js';
import type { Reading } from '../limits/reading.js';
import type { Operation } from './operation.js';

export type Amounts = ReadonlyMap<string, bigint>;

/** By resource, the least room in the budgets, quotas and envelopes that a call falls under. */
export interface Room {
  readonly unspent: Amounts;
  /** What is neither spent nor held. */
  readonly free: Amounts;
}

const lowest = (a: Amounts, b: Amounts): Map<string, bigint> =>
  new Map([...a, ...b].map(([resource, amount]) => [resource, min(amount, a.get(resource) ?? amount)]));

/** The room that the checks of this bound found. What an envelope or an earlier hold covers of the bound is free room. */
export function roomIn(readings: readonly Reading[], bound: Usage): Room {
  const [unspent, free] = [new Map<string, bigint>(), new Map<string, bigint>()];
  for (const { check, used, held, unchecked } of readings) {
    const { kind, counts } = check.rule.shape;
    if (kind !== 'total' || check.likely || !check.stop || unchecked || amountOf(bound, counts) === 0n) continue;
    const left = check.capacity - used;
    const unheld = left - held + amountOf(bound, counts) - check.amount;
    unspent.set(counts, min(left, unspent.get(counts) ?? left));
    free.set(counts, min(unheld, free.get(counts) ?? unheld));
  }
  return { unspent, free };
}

/** For each resource, the nearest envelope that has an allowance of it decides. */
export function withEnvelopes(ancestors: readonly Operation[], freed: Usage, room: Room | undefined): Room {
  const [unspent, free] = [new Map<string, bigint>(), new Map<string, bigint>()];
  for (const { reserved, drawn, bounds } of ancestors.toReversed()) {
    for (const resource in reserved.estimate) {
      const left = amountOf(reserved.estimate, resource) - amountOf(drawn, resource);
      unspent.set(resource, left + max(amountOf(bounds, resource), amountOf(freed, resource)));
      free.set(resource, left + amountOf(freed, resource));
    }
  }
  return room ? { unspent: lowest(unspent, room.unspent), free: lowest(free, room.free) } : { unspent, free };
}
