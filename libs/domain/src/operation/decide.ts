import type { NewEvent } from '#contracts/events';
import { Fault } from '#contracts/problem';
import { type Asking, checksOf } from './admit.js';
import { attempt } from './attempt.js';
import { sees } from '../policy/caller.js';
import { charge } from './charge.js';
import type { Check } from '../limits/check.js';
import type { Command } from './command.js';
import { type CounterChange, counterChanges } from '../limits/counter-changes.js';
import { Draft, type Situation } from './draft.js';
import { expire, extend, release, settle } from './ending.js';
import { drawOnAncestors } from './envelope.js';
import { movementsOf } from '../limits/movements.js';
import { isOperation, namedAttributes } from './operation.js';
import { record } from './record.js';
import type { Refusal } from '../limits/refusal.js';
import { reserve } from './reserve.js';

/** What a command comes to, if the state it was decided on is current and its checks hold. */
export interface Plan {
  readonly draft: Draft;
  /** Empty unless it writes. */
  readonly events: readonly NewEvent[];
  readonly changes: readonly CounterChange[];
  /** An admission's checks; for other commands, the rules that may have an alert to give. */
  readonly checks: readonly Check[];
  readonly asking: Asking | undefined;
  readonly repeat: boolean;
  refusal: Refusal | undefined;
  readonly fault: Fault | undefined;
}

function run(draft: Draft, command: Command): Asking | Refusal | 'repeat' | 'done' {
  if (command.caller) draft.situation.control.authenticate(command.caller.hash);
  if (command.name === 'reserve') return reserve(draft, command);
  if (command.name === 'usage' || command.name === 'adjust' || command.name === 'alert') return record(draft, command);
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

/** An overrun or a usage report can cross a threshold too. */
function alertChecks(draft: Draft, changes: readonly CounterChange[]): Check[] {
  const { alertRules } = draft.tenant;
  if (alertRules.length === 0) return [];
  const charged = movementsOf(draft.events).findLast(
    ({ kind, sign }) => sign > 0 && (kind === 'spend' || kind === 'correction'),
  );
  if (!charged) return [];
  return checksOf(draft, alertRules, charged.attributes, charged.timeMs, changes).filter(
    (check) => check.durable && check.amount > 0n,
  );
}

function changesOf({ tenant, command, events }: Draft): CounterChange[] {
  return counterChanges(tenant.shapes, command.tenantId, movementsOf(events));
}

const NONE: readonly never[] = [];

function idle(draft: Draft, repeat: boolean, refusal?: Refusal, fault?: Fault): Plan {
  return { draft, events: NONE, changes: NONE, checks: NONE, asking: undefined, repeat, refusal, fault };
}

export function decide(command: Command, situation: Situation): Plan {
  const draft = new Draft(command, situation);
  let outcome;
  try {
    outcome = run(draft, command);
  } catch (error) {
    if (error instanceof Fault) return idle(draft, false, undefined, error);
    throw error;
  }
  const { events } = draft;
  if (outcome === 'repeat') return idle(draft, true);
  if (outcome === 'done') {
    drawOnAncestors(draft);
    const changes = changesOf(draft);
    return {
      draft,
      events,
      changes,
      checks: alertChecks(draft, changes),
      asking: undefined,
      repeat: false,
      refusal: undefined,
      fault: undefined,
    };
  }
  if ('code' in outcome) return idle(draft, false, outcome);
  const changes = draft.stream?.status === 'settled' ? changesOf(draft) : outcome.changes;
  return {
    draft,
    events,
    changes,
    checks: outcome.checks,
    asking: outcome,
    repeat: outcome.repeat,
    refusal: undefined,
    fault: undefined,
  };
}
