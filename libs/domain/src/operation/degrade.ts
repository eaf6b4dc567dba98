import { type Reading, refuses, stepsPassed } from '../limits/reading.js';
import { isOnlyHeld, type Refusal } from '../limits/refusal.js';
import type { PendingAdmission } from './admit.js';
import type { Degrading } from './draft.js';

/**
 * What a refused admission tries next, if anything: the substitute of the highest degrade step that it passed, and when
 * substitutes run out, its own model once more as if it were not degradable. No substitute is tried twice.
 * A metered call gives up no model for room that bounds hold: it waits for that.
 */
export function degradeFurther(
  admission: PendingAdmission | undefined,
  readings: readonly Reading[],
  { code }: Refusal,
  soFar: Degrading | undefined,
): Degrading | undefined {
  if (soFar?.tried === 'all') return undefined;
  const substitutes = readings
    .filter((reading) => refuses(reading) && (reading.check.likely || !isOnlyHeld(reading, admission?.admitted)))
    .flatMap(stepsPassed)
    .toSorted((a, b) => a.at - b.at)
    .flatMap(({ to }) => (to !== undefined && admission?.canDegradeTo(to) ? [to] : []));
  const model = substitutes.at(-1);
  if (!admission || model === undefined)
    return soFar && code !== 'room_held' ? { model: undefined, tried: 'all' } : undefined;
  const refused = admission.admitted.attributes.model ?? admission.admitted.group ?? '';
  return { model, tried: [...(soFar?.tried ?? []), refused, ...substitutes] };
}
