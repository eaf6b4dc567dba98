import type { Fact, NewEvent } from '#contracts/events';
import type { Room } from './room.js';
import type { Command } from './command.js';
import type { Control } from '../policy/control.js';
import { evolve, type Operation, type Stream } from './operation.js';
import type { Tenant } from '../policy/tenant.js';

/** How far a degradable admission has got. */
export interface Degrading {
  /** The substitute being tried, if any. */
  readonly model: string | undefined;
  /** Models that cannot be substituted (again); `all` once the request is to be treated as not degradable. */
  readonly tried: readonly string[] | 'all';
}

/** All that a command is decided on. */
export interface Situation {
  readonly control: Control;
  readonly nowMs: number;
  /** The command's own stream, if it has begun. */
  readonly stream: Stream | undefined;
  /** The envelopes above it, nearest first. */
  readonly ancestors: readonly Operation[];
  readonly degrading: Degrading | undefined;
  /** By counter of returns, how much capacity the tenant holds. Known only once an append has found that it is too little. */
  readonly holdings?: ReadonlyMap<string, bigint> | undefined;
  /** What a metered call's budgets and quotas have left. Known only once its first bound has been refused. */
  readonly room?: Room | undefined;
}

/** Gathers the events of one command, and the state that they lead to. It does not outlive the call to `decide`. */
export class Draft {
  readonly events: NewEvent[] = [];
  readonly tenant: Tenant;
  stream: Stream | undefined;
  ancestors: readonly Operation[];
  /** The state that the ancestors' `drawn` reflects. */
  lastDrawn: Stream | undefined;

  constructor(
    readonly command: Command,
    readonly situation: Situation,
  ) {
    this.tenant = situation.control.tenant(command.tenantId);
    this.stream = this.lastDrawn = situation.stream;
    this.ancestors = situation.ancestors;
  }

  get operation(): Operation {
    return this.stream as Operation;
  }

  emit(fact: Fact): void {
    this.stream = this.write(this.stream, this.command.operationId, fact);
  }

  emitOnAncestor(index: number, fact: Fact): Operation {
    const ancestor = this.ancestors[index] as Operation;
    const next = this.write(ancestor, ancestor.operationId, fact) as Operation;
    this.ancestors = this.ancestors.with(index, next);
    return next;
  }

  private write(stream: Stream | undefined, operationId: string, { type, data }: Fact): Stream {
    const { tenantId, traceparent } = this.command;
    const event = {
      type,
      data: traceparent ? { ...data, traceparent } : data,
      tenantId,
      operationId,
      version: (stream?.version ?? 0) + 1,
      timeMs: this.situation.nowMs,
    } as NewEvent;
    this.events.push(event);
    return evolve(stream, event);
  }
}
