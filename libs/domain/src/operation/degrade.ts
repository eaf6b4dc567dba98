import type { Asking } from './admit.js';
import type { Degrading } from './draft.js';

/**
 * What a refused admission tries next, if anything: the substitute of the highest degrade step that it passed, and when
 * substitutes run out, its own model once more as if it were not degradable. Each try spends a model, so none can loop.
 */
export function degradeFurther(asking: Asking | undefined, sofar: Degrading | undefined): Degrading | undefined {
  if (sofar?.spent === 'all') return undefined;
  const steps = (asking?.checks ?? []).filter((check) => check.refuses).flatMap((check) => check.passed());
  const substitutes = steps
    .toSorted((a, b) => a.at - b.at)
    .flatMap(({ to }) => (to !== undefined && asking?.canDegradeTo(to) ? [to] : []));
  const model = substitutes.at(-1);
  if (!asking || model === undefined) return sofar && { model: undefined, spent: 'all' };
  const refused = asking.admitted.attributes.model ?? asking.admitted.group ?? '';
  return { model, spent: [...(sofar?.spent ?? []), refused, ...substitutes] };
}
