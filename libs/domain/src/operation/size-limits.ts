import { type Fault, invalid } from '#contracts/problem';
import { NOTHING } from '../amounts.js';
import { jsonSize } from '../json-size.js';
import type { Command } from './command.js';
import type { Draft } from './draft.js';
import { chargedTo, heldBy, type Operation } from './operation.js';

// Sizes are in characters of JSON.
const MAX_EVENT_SIZE = 250_000;
const MAX_OPERATION_SIZE = 4_000_000;
const MAX_ENVELOPE_SIZE = 40_000_000;
export const MAX_OPERATION_RESOURCES = 256;

const maxSizeOf = ({ reserved }: Operation): number => (reserved.envelope ? MAX_ENVELOPE_SIZE : MAX_OPERATION_SIZE);
const isFull = (operation: Operation): boolean => operation.size > maxSizeOf(operation);
const isReport = ({ name }: Command): boolean => name === 'charge' || name === 'settle';

/**
 * Whether an admission has promised to take the command. It has for an ending, for an admitted attempt's charge, and for
 * the measurement that replaces an estimate. Each happens once, so what is admitted bounds what they add.
 */
function isPromised({ command, situation, operation }: Draft): boolean {
  if (command.name === 'release' || command.name === 'expire') return true;
  if (!isReport(command)) return false;
  const before = situation.stream as Operation;
  if (operation.status !== before.status) return true;
  const index = operation.attempts.findIndex((attempt, at) => attempt !== before.attempts[at]);
  const was = before.attempts[index];
  return (
    was !== undefined && (!was.charge || was.charge.lapsed === true || !operation.attempts[index]?.charge?.estimated)
  );
}

function excess({ command, operation, ancestors, events }: Draft): string | undefined {
  if (ancestors.some(isFull)) return `its envelope would have over ${MAX_ENVELOPE_SIZE} characters of events`;
  // The limits on a request keep a new operation small.
  if (command.name === 'reserve') return undefined;
  if (isFull(operation)) return `the operation would have over ${maxSizeOf(operation)} characters of events`;
  if (command.name === 'extend' && !command.body.usage) return undefined;
  // One event ends all the open attempts, and describes each. After an expiry it has their charges too.
  const open = operation.attempts.filter(({ held }) => held);
  const described = open.map((each) => [each.id, each.attributes, each.held, each.admitted?.bound, each.usedSoFar]);
  if (!isReport(command) && jsonSize(described) > MAX_EVENT_SIZE)
    return `the operation's open attempts would have over ${MAX_EVENT_SIZE} characters of attributes and amounts`;
  if (events.some(({ data }) => jsonSize(data) > MAX_EVENT_SIZE))
    return `its event would have over ${MAX_EVENT_SIZE} characters`;
  const amounts = [heldBy(operation), chargedTo(operation), ...open.map(({ usedSoFar }) => usedSoFar ?? NOTHING)];
  if (new Set(amounts.flatMap(Object.keys)).size > MAX_OPERATION_RESOURCES)
    return `the operation would have over ${MAX_OPERATION_RESOURCES} resources`;
  return undefined;
}

/** Why the draft's events cannot be written, if they would take an operation or an envelope past its size. */
export function sizeFault(draft: Draft): Fault | undefined {
  if (draft.events.length === 0 || !draft.stream?.reserved || isPromised(draft)) return undefined;
  const cause = excess(draft);
  if (cause === undefined) return undefined;
  const advice = isReport(draft.command) ? 'report this as usage' : 'open another';
  return invalid({ field: 'operation_id', message: `${cause}; ${advice}` });
}
