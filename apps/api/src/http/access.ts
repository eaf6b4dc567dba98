import type { onRequestAsyncHookHandler } from 'fastify';
import type { Role } from '#contracts/control';
import { Fault } from '#contracts/problem';
import type { KeyService } from '#ledger/control/keys';
import type { Call } from './endpoint.js';

export function secretOf({ headers }: Pick<Call, 'headers'>): string | undefined {
  return /^bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1];
}

/** Accepts or refuses the key. It is a Fastify hook because Nest runs its guards only after the body has been read. */
export function requireKey(keys: KeyService, roles: readonly Role[], trustsCache: boolean): onRequestAsyncHookHandler {
  return async (request) => {
    const secret = secretOf(request);
    if (secret === undefined)
      throw new Fault('unauthenticated', 'Send a key in the header "Authorization: Bearer KEY".');
    const caller = await keys.authenticate(secret, trustsCache);
    if (caller.role !== 'admin' && !roles.includes(caller.role)) {
      const allowed = [...roles, 'admin'].join(' or ');
      throw new Fault('forbidden', `A ${caller.role} key may not do this. It takes the role ${allowed}.`);
    }
    (request as Call).caller = caller;
  };
}
