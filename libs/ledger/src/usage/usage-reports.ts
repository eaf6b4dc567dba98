import { COMMAND_EVENTS, type Receipt, usageEvent, withData } from '#contracts/cloud-event';
import { Fault, invalid, parse, REASON_STATUS } from '#contracts/problem';
import { id, traceparentOf } from '#contracts/text';
import type { Caller } from '#domain/policy/caller';
import { type Command, privateStream } from '#domain/operation/command';
import { inOrder } from '../scheduling/in-order.js';
import { ByStream } from '../scheduling/by-stream.js';
import type { Result } from '../scheduling/request.js';
import type { CommandService } from '../commands.js';

/** What the transport knows about whoever sent an event. */
export interface Sender {
  /** Undefined on Kafka, where the broker decides who may write. */
  readonly caller?: Caller | undefined;
  readonly traceparent?: unknown;
  /** The tenant to book to, given the one that the event names. Throws if the sender may not name it. */
  tenantOf(named: string | undefined): string;
}

function operationOf(inData: string | undefined, subject: string | null | undefined): string {
  const operationId = inData ?? id.safeParse(subject).data;
  if (operationId !== undefined) return operationId;
  throw invalid({ field: 'data.operation_id', message: "is required, unless the event's subject is the operation id" });
}

function read(given: unknown, sender: Sender): Command {
  const event = withData(given);
  const { caller } = sender;
  const carried = COMMAND_EVENTS.get(event.type as never);
  if (carried) {
    const { data, subject, traceparent } = parse(carried.schema, event);
    return {
      name: carried.name,
      body: data ?? {},
      tenantId: sender.tenantOf(data?.tenant_id),
      operationId: operationOf(data?.operation_id, subject),
      caller,
      traceparent: traceparentOf(traceparent) ?? traceparentOf(sender.traceparent),
    } as Command;
  }
  const { data, source, id: eventId, time, traceparent } = parse(usageEvent, event);
  return {
    name: 'usage',
    body: Object.assign(data, { source, id: eventId, usedAtMs: time ? Date.parse(time) : undefined }),
    tenantId: sender.tenantOf(data.tenant_id),
    operationId: privateStream('usage', source, eventId),
    caller,
    traceparent: traceparentOf(traceparent) ?? traceparentOf(sender.traceparent),
  };
}

/** The command that a CloudEvent stands for, or why it stands for none. Finding the event may be what fails. */
export function commandOfEvent(event: () => unknown, sender: Sender): Command | Fault {
  try {
    return read(event(), sender);
  } catch (error) {
    if (error instanceof Fault) return error;
    throw error;
  }
}

/** A batch's answer has a receipt for each of its events, so each is kept short. */
const MAX_DETAIL_LENGTH = 1000;

const refusal = ({ code, message }: Fault): Receipt => ({
  outcome: 'refused',
  reason_code: code,
  detail: message.slice(0, MAX_DETAIL_LENGTH),
});

function receiptOf(result: Result): Receipt {
  if (result.kind === 'fault') return refusal(result.body);
  return { outcome: result.replayed ? 'repeat' : 'recorded', position: result.body.position };
}

/** Gives a function that runs commands together, those of one operation in order. Each succeeds or fails by itself. */
export function reporter(target: Pick<CommandService, 'submit'>): (command: Command | Fault) => Promise<Receipt> {
  // A settlement must not overtake a charge that will be sent again: its usage would go to the wrong attempt.
  const stuck = new ByStream<Result>();
  const submit = inOrder(async (command) => {
    const { tenantId, operationId } = command;
    const result = stuck.get(tenantId, operationId) ?? (await target.submit(command));
    if (result.kind === 'fault' && (REASON_STATUS[result.body.code] >= 500 || result.body.code === 'not_found'))
      stuck.set(tenantId, operationId, result);
    return result;
  });
  return async (command) => (command instanceof Fault ? refusal(command) : receiptOf(await submit(command)));
}

export const report = (
  target: Pick<CommandService, 'submit'>,
  commands: readonly (Command | Fault)[],
): Promise<Receipt[]> => Promise.all(commands.map(reporter(target)));
