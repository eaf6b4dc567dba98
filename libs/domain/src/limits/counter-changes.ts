import { isHeld, type Movement, sizeOf, slackIn } from './movements.js';
import { countedIn, type Series } from './series.js';
import { type Shape, slackOf } from './shape.js';

export interface Total {
  used: bigint;
  held: bigint;
}

export interface CounterChange extends Total {
  readonly shape: Shape;
  readonly series: Series;
  readonly counter: string;
  /** A rate is corrected in the window that this time falls in. */
  readonly timeMs: number;
  readonly isSlack: boolean;
}

function changeFor(
  changes: CounterChange[],
  shape: Shape,
  tenantId: string,
  movement: Movement,
  isSlack = false,
): CounterChange | undefined {
  const { attributes, timeMs } = movement;
  const series = countedIn(shape, tenantId, attributes, timeMs);
  if (!series) return undefined;
  const total = series.counterIn(shape.window.periodAt(timeMs));
  const counter = isSlack ? slackOf(total) : total;
  // The shapes are gone through one at a time, so this one's changes are the last.
  for (let index = changes.length - 1; index >= 0; index--) {
    const other = changes[index] as CounterChange;
    if (other.shape !== shape) break;
    if (other.counter === counter && (shape.kind !== 'rate' || other.timeMs === timeMs)) return other;
  }
  const change = { shape, series, counter, timeMs, isSlack, used: 0n, held: 0n };
  changes.push(change);
  return change;
}

/** What one command's movements do to counters. The live path, a new rule's history, replay and verification all use this. */
export function counterChanges(
  shapes: readonly Shape[],
  tenantId: string,
  movements: readonly Movement[],
): CounterChange[] {
  const changes: CounterChange[] = [];
  for (const shape of shapes) {
    let previous: Movement | undefined;
    let change: CounterChange | undefined;
    for (const movement of movements) {
      const size = sizeOf(movement, shape);
      if (size === 0n) continue;
      if (movement.attributes !== previous?.attributes || movement.timeMs !== previous.timeMs) {
        change = changeFor(changes, shape, tenantId, movement);
        previous = movement;
      }
      if (!change) continue;
      if (isHeld(movement)) change.held += movement.sign > 0 ? size : -size;
      else change.used += movement.sign > 0 ? size : -size;
      const slack = slackIn(movement, shape);
      const beside = slack > 0n && changeFor(changes, shape, tenantId, movement, true);
      if (beside) beside.held += movement.sign > 0 ? -slack : slack;
    }
  }
  return changes;
}

export function addTotal(totals: Map<string, Total>, counter: string, { used, held }: Total): void {
  const total = totals.get(counter);
  if (!total) {
    totals.set(counter, { used, held });
    return;
  }
  total.used += used;
  total.held += held;
}
