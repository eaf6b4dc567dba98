import type { FastifyReply, FastifyRequest } from 'fastify';
import { type Answer, encode, type Problems, write } from './reply.js';

let gathering: Promise<void> | undefined;

/** Settles once every request that this turn of the event loop brings has been read. */
function allRead(): Promise<void> {
  return (gathering ??= new Promise((resolve) =>
    setImmediate(() => {
      gathering = undefined;
      resolve();
    }),
  ));
}

/**
 * Calls a handler without Nest's pipes and interceptors. Requests that arrive together take each step together: all are
 * read, all are parsed, all answers are encoded, all are written. One step's code stays in the processor's cache.
 */
export function directRoute(
  handle: (call: FastifyRequest) => Promise<Answer>,
  problems: Problems,
): (call: FastifyRequest, reply: FastifyReply) => void {
  const answer = async (call: FastifyRequest, reply: FastifyReply): Promise<void> => {
    try {
      await allRead();
      write(reply, await handle(call).then(encode));
    } catch (error) {
      problems.send(reply, error);
    }
  };
  return (call, reply) => void answer(call, reply);
}
