import type { onRequestHookHandler } from 'fastify';
import type { Role } from '#contracts/control';
import { Fault } from '#contracts/problem';
import { hashSecret } from '#ledger/control/keys';
import type { Log } from '#ledger/log';
import type { Call } from './endpoint.js';

export function secretOf({ headers }: Pick<Call, 'headers'>): string | undefined {
  return /^bearer +(.+)$/i.exec(headers.authorization ?? '')?.[1];
}

/** By header. Hashing the same few keys again and again would be a fiftieth of each request. */
const recentHashes = new Map<string | undefined, string>();
const MAX_RECENT_HASHES = 1000;

function keyHashOf(request: Pick<Call, 'headers'>): string | undefined {
  const header = request.headers.authorization;
  const known = recentHashes.get(header);
  const secret = known ? undefined : secretOf(request);
  if (secret === undefined) return known;
  if (recentHashes.size >= MAX_RECENT_HASHES) recentHashes.clear();
  const hash = hashSecret(secret);
  recentHashes.set(header, hash);
  return hash;
}

/** Accepts or refuses the key before any of the body is read. */
export function requireKey(log: Log, roles: readonly Role[], trustsCache: boolean): onRequestHookHandler {
  return (request, _reply, done) => {
    const hash = keyHashOf(request);
    if (hash === undefined)
      return done(new Fault('unauthenticated', 'Send a key in the header "Authorization: Bearer KEY".'));
    const check = (): void => {
      try {
        const caller = log.control.authenticate(hash);
        if (caller.role !== 'admin' && !roles.includes(caller.role)) {
          throw new Fault(
            'forbidden',
            `A ${caller.role} key may not do this. It takes the role ${[...roles, 'admin'].join(' or ')}.`,
          );
        }
        (request as Call).caller = caller;
      } catch (error) {
        return done(error as Fault);
      }
      done();
    };
    if (trustsCache && log.control.keys.has(hash)) check();
    else log.sync().then(check, done);
  };
}
