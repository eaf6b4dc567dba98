import type { Balance } from '#contracts/answers';
import type { Attributes } from '#contracts/attributes';
import { PLATFORM } from '#contracts/events';
import type { Refusals } from '#contracts/refusals';
import { type Caller, pinned, tenantFilter } from '#domain/policy/caller';
import { readRefusals, type RefusalFilter } from '#postgres/refusals';
import { balances } from './balances.js';
import type { Ledger } from './ledger.js';

/** Tells where the limits stand, and what they have refused. */
export class LimitService {
  constructor(private readonly ledger: Ledger) {}

  /** Only a key that is bound to no tenant is shown the platform's rules. */
  balances(caller: Caller, namedTenant: string | undefined, attributes: Attributes): Promise<Balance[]> {
    const { log, counters } = this.ledger;
    const tenantId = tenantFilter(caller, namedTenant) ?? PLATFORM;
    return balances(log, counters, tenantId, pinned(caller, attributes), caller.tenantId === undefined);
  }

  /** Includes the counts that this node has not yet written. */
  async refusals(filter: RefusalFilter): Promise<Refusals> {
    await this.ledger.refusals.flush();
    return readRefusals(this.ledger.database, filter);
  }
}
