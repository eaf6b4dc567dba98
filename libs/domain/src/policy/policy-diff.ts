import { isDeepStrictEqual } from 'node:util';
import type { PolicyChange } from '#contracts/policy';

/** A list of rules is compared by id, so that a new order is no change to any rule. */
function membersOf(value: unknown, isRules: boolean): Map<string, unknown> | undefined {
  if (Array.isArray(value)) return isRules ? new Map(value.map((rule: { id: string }) => [rule.id, rule])) : undefined;
  return typeof value === 'object' && value !== null ? new Map(Object.entries(value)) : undefined;
}

/** What differs between two policies, or two parts of one, field by field. */
export function diffPolicy(from: unknown, to: unknown, path: readonly string[] = []): PolicyChange[] {
  if (isDeepStrictEqual(from, to)) return [];
  // A tenant, group or attribute may itself be called "rules" or "plans", so a collection is known by its place.
  const hasParts = path[0] === 'tenants' || path[0] === 'plans';
  const isRules = path.at(-1) === 'rules' && (hasParts ? path.length === 3 : path.join() === 'platform,rules');
  // A collection that comes or goes is listed member by member.
  const absent = isRules || (hasParts && path.length === 1) ? new Map<string, unknown>() : undefined;
  const before = from === undefined ? absent : membersOf(from, isRules);
  const after = to === undefined ? absent : membersOf(to, isRules);
  if (before && after) {
    return [...new Set([...before.keys(), ...after.keys()])].flatMap((key) =>
      diffPolicy(before.get(key), after.get(key), [...path, key]),
    );
  }
  return [
    { path: path.join('.'), change: from === undefined ? 'added' : to === undefined ? 'removed' : 'changed', from, to },
  ];
}
