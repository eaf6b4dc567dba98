import { Controller, Module, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { Redis } from 'ioredis';
import pg from 'pg';
import pino from 'pino';
import { type RateLimiterAbstract, RateLimiterPostgres, RateLimiterRedis } from 'rate-limiter-flexible';
import { jsonOf } from '#api/http/body';
import { type Call, Endpoint } from '#api/http/endpoint';
import { listen } from '#api/http/server';
import { type Answer, send } from '#api/http/reply';
import { RATES } from './workload.js';

// What Earmark is measured against, behind its own HTTP stack: an empty route, and rate-limiter-flexible holding the same
// six limits. The peers check no key and validate nothing, and they keep their reservations in memory.

interface Tokens {
  input_tokens: number;
  output_tokens: number;
}

interface Body {
  command?: string;
  tenant_id?: string;
  operation_id: string;
  subject: { user_id: string };
  dimensions: { model: string };
  estimate: Tokens;
  usage: Tokens;
}

interface Peer {
  reserve(tenant: string, body: Body): Promise<Answer>;
  settle(operationId: string, body: Body): Promise<Answer>;
}

const [MINUTE, MONTH] = [60, 31 * 86_400];
const DURATIONS = [MONTH, MINUTE, MONTH, MINUTE, 600, MINUTE];

/** Its Postgres store counts in 32 bits, so money is in hundredths of a cent. */
const POINTS = 2 ** 31 - 1;
const costOf = (tokens: Tokens): number =>
  Math.ceil((tokens.input_tokens * RATES.input_tokens + tokens.output_tokens * RATES.output_tokens) / 100);
const sizeOf = (tokens: Tokens): number => tokens.input_tokens + tokens.output_tokens;

function limiting(limiters: RateLimiterAbstract[]): Peer {
  const open = new Map<string, { keys: string[]; estimate: Tokens }>();
  return {
    async reserve(tenant, { operation_id, subject, dimensions, estimate }) {
      const user = `${tenant}:${subject.user_id}`;
      const keys = ['all', dimensions.model, tenant, tenant, user, user];
      const points = [costOf(estimate), sizeOf(estimate), costOf(estimate), sizeOf(estimate), 1, 1];
      const states = await Promise.all(
        limiters.map((limiter, index) => limiter.consume(keys[index] ?? '', points[index])),
      );
      open.set(operation_id, { keys, estimate });
      return {
        status: 201,
        body: {
          decision: 'ALLOW',
          operation_id,
          remaining: Math.min(...states.map((state) => state.remainingPoints)),
        } as object,
      };
    },
    async settle(operationId, { usage }) {
      const { keys = [], estimate = usage } = open.get(operationId) ?? {};
      open.delete(operationId);
      const [cost, size] = [costOf(estimate) - costOf(usage), sizeOf(estimate) - sizeOf(usage)];
      await Promise.all(
        [cost, size, cost, size, 1].map(async (points, index) => limiters[index]?.reward(keys[index] ?? '', points)),
      );
      return { status: 200, body: { operation_id: operationId } as object };
    },
  };
}

async function onPostgres(storeClient: pg.Pool): Promise<Peer> {
  const limiters: RateLimiterAbstract[] = [];
  for (const [index, duration] of DURATIONS.entries()) {
    await new Promise<void>((resolve, reject) => {
      const options = { storeClient, storeType: 'pool', tableName: `limit_${index}`, points: POINTS, duration };
      limiters.push(new RateLimiterPostgres(options, (error) => (error ? reject(error) : resolve())));
    });
  }
  return limiting(limiters);
}

const { DATABASE_URL, REDIS_URL = '', POOL_SIZE = '10' } = process.env;
const redis = new Redis(REDIS_URL, { enableAutoPipelining: true });
const peers: Record<string, Peer> = {
  empty: {
    reserve: () => Promise.resolve({ status: 201, body: {} }),
    settle: () => Promise.resolve({ status: 200, body: {} }),
  },
  postgres: await onPostgres(
    new pg.Pool({ connectionString: DATABASE_URL, max: Number(POOL_SIZE), idleTimeoutMillis: 0 }),
  ),
  redis: limiting(
    DURATIONS.map(
      (duration, index) =>
        new RateLimiterRedis({ storeClient: redis, keyPrefix: `limit_${index}`, points: 1e15, duration }),
    ),
  ),
};

const peerOf = ({ params }: Call): Peer => peers[params.peer ?? ''] as Peer;
const tenantOf = ({ headers }: Call): string => headers.authorization?.slice('Bearer '.length) ?? '';

const route = (path: string): MethodDecorator =>
  Endpoint({ method: 'POST', path: `/:peer/v1/${path}`, summary: '', roles: 'public' });

@Controller()
class PeersController {
  @route('reservations')
  async reserve(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    send(reply, await peerOf(call).reserve(tenantOf(call), jsonOf(call) as Body));
  }

  @route('reservations/:id/settle')
  async settle(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    send(reply, await peerOf(call).settle(call.params.id ?? '', jsonOf(call) as Body));
  }

  @route('batch')
  async batch(@Req() call: Call): Promise<{ results: Answer[] }> {
    const [peer, tenant] = [peerOf(call), tenantOf(call)];
    const { commands } = jsonOf(call) as { commands: Body[] };
    const results = await Promise.all(
      commands.map((body) =>
        body.command === 'reserve'
          ? peer.reserve(body.tenant_id ?? tenant, body)
          : peer.settle(body.operation_id, body),
      ),
    );
    return { results };
  }
}

@Module({ controllers: [PeersController] })
class PeersModule {}

const { url } = await listen(
  { module: PeersModule },
  { host: '127.0.0.1', port: 0, logger: pino(pino.destination(2)) },
);
console.log(`The peers are serving at ${url}`);
