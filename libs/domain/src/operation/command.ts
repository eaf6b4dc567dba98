import type {
  AttemptBody,
  ChargeBody,
  ExtendBody,
  ReleaseBody,
  ReserveBody,
  SettleBody,
  UsageBody,
} from '#contracts/commands';
import type { EventData } from '#contracts/events';
import { SEPARATOR } from '#contracts/text';
import type { Caller } from '../policy/caller.js';
import { digest } from '../digest.js';

interface Bodies {
  reserve: ReserveBody;
  attempt: AttemptBody;
  charge: ChargeBody;
  settle: SettleBody;
  release: ReleaseBody;
  extend: ExtendBody;
  expire: object;
  /** Without `usedAtMs` it is dated by its arrival. */
  usage: UsageBody & { source: string; id: string; usedAtMs?: number };
  adjust: Omit<EventData<'Adjusted'>, 'fingerprint' | 'traceparent'>;
  alert: EventData<'ThresholdCrossed'>;
  keep: EventData<'CapacityKept'>;
}

type CommandName = keyof Bodies;

export interface CommandOf<Name extends CommandName> {
  readonly name: Name;
  readonly body: Bodies[Name];
  readonly tenantId: string;
  /** For a `Recording`: its `privateStream`. */
  readonly operationId: string;
  /** Undefined for Earmark's own commands. */
  readonly caller?: Caller | undefined;
  readonly traceparent?: string | undefined;
}

export type Command = { [Name in CommandName]: CommandOf<Name> }[CommandName];
export type Admission = CommandOf<'reserve'> | CommandOf<'attempt'>;

/** A command that writes one event, with no reservation. */
export type Recording = Extract<Command, { name: 'usage' | 'adjust' | 'alert' | 'keep' }>;

export const isRecording = (command: Command): command is Recording =>
  command.name === 'usage' || command.name === 'adjust' || command.name === 'alert' || command.name === 'keep';

export const isAdmission = (command: Command): command is Admission =>
  command.name === 'reserve' || command.name === 'attempt';

export const isDryRun = (command: Command): boolean => command.name === 'reserve' && command.body.dry_run === true;

/** The stream of something that happens once for each `identity`, out of reach of callers' operation ids. */
export function privateStream(name: Recording['name'], ...identity: unknown[]): string {
  return SEPARATOR + digest([name, ...identity], 22);
}
