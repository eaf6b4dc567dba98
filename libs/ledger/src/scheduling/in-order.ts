import type { Command } from '#domain/operation/command';
import { type Result, streamKey } from './request.js';

/**
 * Wraps `submit` for a list of commands, so that each waits for the earlier ones on its operation, a child for those on
 * its parent, and a parent's for its earlier children. All the rest go at once, and share batches.
 */
export function inOrder(submit: (command: Command) => Promise<Result>): (command: Command) => Promise<Result> {
  const latest = new Map<string, Promise<Result>>();
  return (command) => {
    const key = streamKey(command.tenantId, command.operationId);
    const parent = command.name === 'reserve' ? command.body.parent : undefined;
    const parentKey = parent === undefined ? undefined : streamKey(command.tenantId, parent);
    const own = latest.get(key);
    const earlier = parentKey === undefined ? own : Promise.all([own, latest.get(parentKey)]);
    const result = earlier ? earlier.then(() => submit(command)) : submit(command);
    latest.set(key, result);
    if (parentKey !== undefined) latest.set(parentKey, result);
    return result;
  };
}
