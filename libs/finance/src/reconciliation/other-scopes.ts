import { Fault } from '#contracts/problem';
import { providerId } from '#domain/policy/provider-id';
import type { LedgerSpend } from './ledger-spend.js';
import { CLASSES, type Comparison, costOf, countOf } from './comparison.js';

/** Throws if a run with a wider `match` adjusted this day: the part that belongs to the matched spend is unknown. */
export function requireOwnScope(
  { day, key, provider, correction }: Comparison,
  { shared, modelKey }: LedgerSpend,
): void {
  const parts = (shared.get(day) ?? []).filter(
    (part) =>
      part.trace.corrected_in === correction?.month &&
      (!part.provider || providerId(part.provider) === provider) &&
      (key === '' || [key, ''].includes(modelKey(part.model))),
  );
  if (costOf(parts) === 0n && CLASSES.every((name) => countOf(parts, name) === 0)) return;
  const { files = [], match = {} } = parts.at(-1)?.trace ?? {};
  const scope = Object.entries(match).map(([name, value]) => `${name}=${value}`);
  throw new Fault(
    'conflict',
    `${key || 'The spend'} on ${day} was already adjusted to ${files.join(', ')}, for ${scope.join(' and ') || 'all spend'}. ` +
      'A difference for this match could count twice: reconcile that bill again instead.',
  );
}
