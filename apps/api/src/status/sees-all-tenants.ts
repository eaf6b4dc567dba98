import type { KeyService } from '#ledger/control/keys';
import { secretOf } from '../http/access.js';
import type { Call } from '../http/endpoint.js';

/** For public routes. A key that cannot be confirmed gets the public answer, which matters most when Postgres is down. */
export async function seesAllTenants(keys: KeyService, call: Call): Promise<boolean> {
  const secret = secretOf(call);
  if (secret === undefined) return false;
  try {
    const { role, tenantId, pin = {} } = await keys.authenticate(secret);
    return role !== 'service' && tenantId === undefined && Object.keys(pin).length === 0;
  } catch {
    return false;
  }
}
