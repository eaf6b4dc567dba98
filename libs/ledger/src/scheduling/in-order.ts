import type { Command } from '#domain/operation/command';
import { ByStream } from './by-stream.js';
import type { Result } from './request.js';

/**
 * Wraps `submit` for a list of commands, so that each waits for the earlier ones on its operation, a child for those on
 * its parent, and a parent's for its earlier children. All the rest go at once, and share batches.
 */
export function inOrder(submit: (command: Command) => Promise<Result>): (command: Command) => Promise<Result> {
  const latest = new ByStream<Promise<Result>>();
  return (command) => {
    const { tenantId, operationId } = command;
    const parent = command.name === 'reserve' ? command.body.parent : undefined;
    const own = latest.get(tenantId, operationId);
    const earlier = parent === undefined ? own : Promise.all([own, latest.get(tenantId, parent)]);
    const result = earlier ? earlier.then(() => submit(command)) : submit(command);
    latest.set(tenantId, operationId, result);
    if (parent !== undefined) latest.set(tenantId, parent, result);
    return result;
  };
}
