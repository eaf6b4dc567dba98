import type { HaltBody } from '#contracts/control';
import { PLATFORM } from '#contracts/events';
import { Fault } from '#contracts/problem';
import type { Check } from '#domain/limits/check';
import { digest } from '#domain/digest';
import type { Halt } from '#domain/policy/halts';
import type { Log } from '../log.js';

export interface HaltChange {
  readonly halt: Halt;
  readonly repeat: boolean;
}

/** A halt refuses every admission that it matches, until it is lifted. */
export class HaltService {
  constructor(private readonly log: Log) {}

  list(): Halt[] {
    return this.log.control.halts.list();
  }

  /** Idempotent. A lifted halt's id stays used, so that a late retry cannot set it again. */
  async create(body: HaltBody, author: string): Promise<HaltChange> {
    const { halt_id, match, reason } = body;
    const named = match.tenant_id;
    const owner = body.tenant_id ?? (typeof named === 'string' && !named.includes('*') ? named : PLATFORM);
    const fingerprint = digest([owner, match, reason], 11);
    let repeat = false;
    await this.log.changeControl(({ halts }) => {
      const earlier = halts.get(halt_id);
      repeat = earlier !== undefined;
      if (!earlier) return [{ owner, type: 'Halted', data: { halt_id, match, reason, author, fingerprint } }];
      if (earlier.fingerprint !== fingerprint)
        throw new Fault('conflict', 'halt_id: is already used by a halt with other content');
      if (earlier.liftedAtMs !== undefined)
        throw new Fault('conflict', 'halt_id: names a halt that has been lifted; use a new id');
      return [];
    });
    return { halt: this.log.control.halts.get(halt_id) as Halt, repeat };
  }

  /** Idempotent. With `tenantId`, only a halt of that tenant. */
  async lift(haltId: string, author: string, tenantId?: string): Promise<HaltChange> {
    let repeat = false;
    await this.log.changeControl(({ halts }) => {
      const found = halts.get(haltId);
      if (tenantId !== undefined && found?.owner !== tenantId)
        throw new Fault('not_found', `This tenant has no halt "${haltId}".`);
      if (!found) throw new Fault('not_found', `There is no halt "${haltId}".`);
      repeat = found.liftedAtMs !== undefined;
      return repeat ? [] : [{ owner: found.owner, type: 'HaltLifted', data: { halt_id: haltId, author } }];
    });
    return { halt: this.log.control.halts.get(haltId) as Halt, repeat };
  }
}

/** Stops the scope of a rule whose action is `halt`, unless a halt covers the request already. Returns the halt's id. */
export async function haltScope(
  log: Log,
  { rule, tenantId, attributes, series: { scope } }: Check,
  reason: string,
): Promise<string> {
  let haltId = '';
  await log.changeControl(({ halts, version }) => {
    const covering = halts.find(tenantId, attributes);
    haltId = covering?.halt_id ?? `halt-${digest([log.id, version], 12)}`;
    if (covering) return [];

    const data = { halt_id: haltId, match: rule.spec.match ?? {}, scope, rule_id: rule.id, reason, author: 'earmark' };
    return [{ owner: scope.tenant_id ?? PLATFORM, type: 'Halted', data }];
  });
  return haltId;
}
