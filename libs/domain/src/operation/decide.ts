import type { NewEvent } from '#contracts/events';
import { Fault } from '#contracts/problem';
import type { PendingAdmission } from './admit.js';
import { attempt } from './attempt.js';
import { sees } from '../policy/caller.js';
import { keepUnheldCapacity, returnsOf } from './capacity.js';
import { charge } from './charge.js';
import type { Check } from '../limits/check.js';
import { alertChecks } from './checks.js';
import { type Command, isRecording } from './command.js';
import { type CounterChange, counterChanges } from '../limits/counter-changes.js';
import { Draft, type Situation } from './draft.js';
import { expire, extend, release, settle } from './ending.js';
import { drawOnAncestors } from './envelope.js';
import { movementsOf } from '../limits/movements.js';
import { evolve, isOperation, namedAttributes, type Operation, type Stream } from './operation.js';
import type { Tenant } from '../policy/tenant.js';
import { record } from './record.js';
import type { Refusal } from '../limits/refusal.js';
import { reserve } from './reserve.js';
import { sizeFault } from './size-limits.js';

/** What a command comes to, if the state it was decided on is current and its checks hold. */
export interface Plan {
  readonly command: Command;
  readonly situation: Situation;
  readonly tenant: Tenant;
  /** Empty unless it writes. */
  readonly events: readonly NewEvent[];
  /** The state of its stream, and of the envelopes above it, after the events. */
  readonly stream: Stream | undefined;
  readonly ancestors: readonly Operation[];
  readonly changes: readonly CounterChange[];
  /** Those by which a report gives capacity back. */
  readonly returns: readonly CounterChange[];
  /** An admission's checks; for other commands, the totals that may have an alert to give. */
  readonly checks: readonly Check[];
  readonly admission: PendingAdmission | undefined;
  readonly repeat: boolean;
  /** A refusal that needs no counter's level, such as a halt. */
  readonly refusal: Refusal | undefined;
  readonly fault: Fault | undefined;
}

function run(draft: Draft, command: Command): PendingAdmission | Refusal | 'repeat' | 'done' {
  if (command.caller) draft.situation.control.authenticate(command.caller.hash, draft.situation.nowMs);
  if (command.name === 'reserve') return reserve(draft, command);
  if (isRecording(command)) return record(draft, command);
  if (!isOperation(draft.stream) || !sees(command.caller, namedAttributes(draft.stream.reserved))) {
    throw new Fault('not_found', `There is no reservation "${command.operationId}".`);
  }
  switch (command.name) {
    case 'attempt':
      return attempt(draft, command);
    case 'charge':
      return charge(draft, command);
    case 'settle':
      return settle(draft, command);
    case 'release':
      return release(draft, command);
    case 'extend':
      return extend(draft, command);
    case 'expire':
      return expire(draft);
  }
}

function changesOf({ tenant, command, events }: Draft): CounterChange[] {
  return counterChanges(tenant.shapes, command.tenantId, movementsOf(events));
}

const NONE: readonly never[] = [];

function planOf({ command, situation, tenant, stream, ancestors }: Draft, parts: Partial<Plan>): Plan {
  const {
    events = NONE,
    changes = NONE,
    returns = NONE,
    checks = NONE,
    admission,
    repeat = false,
    refusal,
    fault,
  } = parts;
  return {
    command,
    situation,
    tenant,
    events,
    stream,
    ancestors,
    changes,
    returns,
    checks,
    admission,
    repeat,
    refusal,
    fault,
  };
}

/** The business rules: from a command and the state that it meets to events and checks, with no I/O. */
export function decide(command: Command, situation: Situation): Plan {
  const draft = new Draft(command, situation);
  let outcome;
  try {
    outcome = run(draft, command);
  } catch (error) {
    if (error instanceof Fault) return planOf(draft, { fault: error });
    throw error;
  }
  const { events } = draft;
  if (outcome === 'repeat') return planOf(draft, { repeat: true });
  if (outcome === 'done') {
    if (situation.holdings) keepUnheldCapacity(draft, situation.holdings);
    drawOnAncestors(draft);
  } else if ('code' in outcome) return planOf(draft, { refusal: outcome });
  const fault = sizeFault(draft);
  if (fault) return planOf(new Draft(command, situation), { fault });
  if (outcome === 'done') {
    const changes = changesOf(draft);
    const returns = draft.tenant.returnShapes.length > 0 ? returnsOf(draft) : NONE;
    return planOf(draft, { events, changes, returns, checks: alertChecks(draft, changes) });
  }
  const changes = draft.stream?.status === 'settled' ? changesOf(draft) : outcome.changes;
  return planOf(draft, { events, changes, checks: outcome.checks, admission: outcome, repeat: outcome.repeat });
}

/** The plan of an admission, whose event now names the shadow rates that took nothing, so that no node corrects them later. */
export function withShadowed(plan: Plan, shadowed: string[]): Plan {
  const events = plan.events.map((event, index) =>
    index === 0 ? ({ ...event, data: { ...event.data, shadowed } } as NewEvent) : event,
  );
  const own = events.filter(({ operationId }) => operationId === plan.command.operationId);
  return { ...plan, events, stream: own.reduce(evolve, plan.situation.stream) };
}
