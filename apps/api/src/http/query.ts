import type { onRequestHookHandler } from 'fastify';
import type { z } from 'zod';
import { invalid } from '#contracts/problem';

/** A write that ignored a parameter, such as `dry_run`, would do what its caller did not mean. */
export function refuseStrayParameters(query: z.ZodObject | undefined): onRequestHookHandler {
  const known = new Set(Object.keys(query?.shape ?? {}));
  return (request, _reply, done) => {
    for (const name in request.query as object) {
      if (!known.has(name))
        return done(invalid({ field: name.slice(0, 256), message: 'does not belong in the query' }));
    }
    done();
  };
}
