import type { preHandlerHookHandler } from 'fastify';
import { SEPARATOR } from '#contracts/text';
import type { EventLoop } from '#ledger/scheduling/event-loop';
import type { Asker } from '#ledger/scheduling/reads';
import type { Call } from './endpoint.js';

/** Whose turns a request takes: those of its key's tenant, or of the tenant in its query, or else its key's own. */
export function partyOf({ caller, query: { tenant_id: named } }: Call): string {
  return caller.tenantId ?? (named && typeof named === 'string' ? named : SEPARATOR + caller.keyId);
}

export const askerOf = (call: Call): Asker => ({
  caller: call.caller,
  party: partyOf(call),
  gone: () => call.socket.destroyed,
});

/** Holds a request back until its party's turn at the event loop. */
export function takeTurn(loop: EventLoop): preHandlerHookHandler {
  return (request, _reply, done) => {
    const call = request as Call;
    const turn = loop.admit(partyOf(call), call.body?.length ?? 0);
    if (turn) turn.then(() => done(), done);
    else done();
  };
}
