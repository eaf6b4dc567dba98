import type { Attributes } from '#contracts/attributes';
import type { NewEvent } from '#contracts/events';
import type { Usage } from '#contracts/usage';
import { amountOf, NOTHING } from '../amounts.js';
import type { Shape } from './shape.js';
import { spendLines } from '../spend/spend-lines.js';

/** Something that an event holds, uses or gives back, before any rule is applied to it. */
export interface Movement {
  /**
   * - `permit`: an operation is open. `request` and `attempt`: one was made.
   * - `hold`: an attempt is open, with its estimate. `allowance`: an envelope's hold.
   * - `spend`: usage was charged. `correction`: an adjustment that moves budgets.
   * - `kept`: capacity that was reported as given back, but that the tenant did not hold.
   */
  readonly kind: 'permit' | 'request' | 'attempt' | 'hold' | 'allowance' | 'spend' | 'correction' | 'kept';
  readonly sign: 1 | -1;
  readonly attributes: Attributes;
  readonly timeMs: number;
  readonly usage: Usage;
  /** What a total holds in place of a hold's estimate. */
  readonly bound: Usage | undefined;
  /** For `kept`: the id of the one shape that it corrects. */
  readonly capacity?: string;
}

export function movementsOf(events: readonly NewEvent[]): Movement[] {
  const movements: Movement[] = [];
  const move = (
    kind: Movement['kind'],
    sign: 1 | -1,
    attributes: Attributes,
    timeMs: number,
    usage = NOTHING,
    bound?: Usage,
  ): void => {
    movements.push({ kind, sign, attributes, timeMs, usage, bound });
  };
  for (const event of events) {
    const { type, data, timeMs } = event;
    switch (type) {
      case 'Reserved':
        if (data.envelope) {
          move('allowance', 1, data.attributes, timeMs, data.estimate);
          break;
        }
        move('permit', 1, data.attributes, timeMs);
        move('request', 1, data.attributes, timeMs);
        move('attempt', 1, data.attributes, timeMs);
        move('hold', 1, data.attributes, timeMs, data.estimate, data.bound);
        break;
      case 'AttemptAdmitted':
      case 'AttemptCharged': {
        const { was, attributes, admitted_at_ms: atMs } = data;
        if (was?.held) move('hold', -1, was.attributes ?? attributes, atMs, was.held, was.bound);
        // An attempt is counted once, under its latest attributes.
        if (was?.attributes) move('attempt', -1, was.attributes, atMs);
        if (!was || was.attributes) move('attempt', 1, attributes, atMs);
        if (type === 'AttemptAdmitted') move('hold', 1, attributes, atMs, data.estimate, data.bound);
        break;
      }
      case 'Settled':
      case 'Released':
      case 'Expired':
        for (const was of data.freed ?? []) {
          if (was.held) move('hold', -1, was.attributes ?? data.attributes, was.admitted_at_ms, was.held, was.bound);
        }
        if (data.permit) move('permit', -1, data.attributes, timeMs);
        if (data.undrawn) move('allowance', -1, data.attributes, data.reserved_at_ms ?? timeMs, data.undrawn);
        break;
      case 'Drawn':
        move('allowance', 1, data.attributes, data.reserved_at_ms, data.held_change);
        break;
      case 'UsageRecorded':
        move('request', 1, data.attributes, data.used_at_ms);
        move('attempt', 1, data.attributes, data.used_at_ms);
        break;
      case 'CapacityKept': {
        const { attributes, used_at_ms: usedAtMs, usage, capacity } = data;
        movements.push({ kind: 'kept', sign: 1, attributes, timeMs: usedAtMs, usage, bound: undefined, capacity });
        break;
      }
      default:
    }
    if (type === 'Adjusted' && !data.moves_budgets) continue;
    for (const line of spendLines(event)) {
      move(type === 'Adjusted' ? 'correction' : 'spend', line.sign, line.attributes, line.timeMs, line.usage);
    }
  }
  return movements;
}

export const isHeld = ({ kind }: Movement): boolean => kind === 'hold' || kind === 'allowance' || kind === 'permit';

/** How much of what the shape counts is in the movement, before its sign. */
export function sizeOf(movement: Movement, shape: Shape): bigint {
  const { kind, usage } = movement;
  const { counts } = shape;
  if (kind === 'kept' && movement.capacity !== shape.baseId) return 0n;
  if (shape.isReturns) return isHeld(movement) ? 0n : -amountOf(usage, counts);
  const concurrency = shape.kind === 'concurrency';
  if (counts === 'requests') return kind === (concurrency ? 'permit' : 'request') ? 1n : 0n;
  if (counts === 'attempts') return kind === (concurrency ? 'hold' : 'attempt') ? 1n : 0n;
  switch (kind) {
    case 'hold':
      return amountOf(shape.kind === 'total' ? (movement.bound ?? usage) : usage, counts);
    case 'spend': {
      const amount = concurrency ? 0n : amountOf(usage, counts);
      return amount > 0n || shape.isCapacity ? amount : 0n;
    }
    case 'allowance':
    case 'correction':
    case 'kept':
      return shape.kind === 'total' ? amountOf(usage, counts) : 0n;
    default:
      return 0n;
  }
}

/** How far the size of a hold is above its estimate. */
export function slackIn(movement: Movement, shape: Shape): bigint {
  return movement.bound ? sizeOf(movement, shape) - sizeOf({ ...movement, bound: undefined }, shape) : 0n;
}
