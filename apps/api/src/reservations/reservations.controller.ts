import { setImmediate as nextTurn } from 'node:timers/promises';
import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { decision, reservation, reservationDetail } from '#contracts/answers';
import { attemptBody, chargeBody, extendBody, releaseBody, reserveBody, settleBody } from '#contracts/commands';
import { parse } from '#contracts/problem';
import { id } from '#contracts/text';
import { CommandService } from '#ledger/commands';
import { EventLoop } from '#ledger/scheduling/event-loop';
import { jsonOf } from '../http/body.js';
import { type Call, Endpoint } from '../http/endpoint.js';
import { jsonInTurns } from '../http/large-answer.js';
import { askerOf } from '../http/party.js';
import { answerOf, send } from '../http/reply.js';
import { tenantNamed, tenantQuery } from '../http/tenant.js';
import { commandOf, goneOf } from './command.js';

const command = {
  method: 'POST',
  roles: ['service'],
  commands: true,
  query: tenantQuery,
  response: reservation,
} as const;
const admission = { ...command, status: 201, response: decision } as const;
const path = z.compile(z.object({ operation_id: id }));
const detailQuery = tenantQuery.extend({
  after: z.coerce.number().int().min(0).default(0).describe('Only the events after this position'),
});
const BODIES = {
  reserve: z.compile(reserveBody),
  attempt: z.compile(attemptBody),
  charge: z.compile(chargeBody),
  settle: z.compile(settleBody),
  release: z.compile(releaseBody),
  extend: z.compile(extendBody),
};

@Controller()
export class ReservationsController {
  private allRead: Promise<void> | undefined;

  constructor(
    @Inject(CommandService) private readonly commands: CommandService,
    @Inject(EventLoop) private readonly loop: EventLoop,
  ) {}

  @Endpoint({
    ...admission,
    path: '/v1/reservations',
    dryRunStatus: 200,
    body: reserveBody,
    summary: 'Reserve an estimate',
  })
  reserve(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.run(call, reply, 'reserve');
  }

  @Endpoint({
    ...admission,
    path: '/v1/reservations/:operation_id/attempts',
    body: attemptBody,
    summary: 'Admit a retry or fallback',
  })
  attempt(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.run(call, reply, 'attempt');
  }

  @Endpoint({
    ...command,
    path: '/v1/reservations/:operation_id/charges',
    body: chargeBody,
    summary: 'Charge one attempt',
  })
  charge(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.run(call, reply, 'charge');
  }

  @Endpoint({
    ...command,
    path: '/v1/reservations/:operation_id/settle',
    body: settleBody,
    summary: 'End with what was used',
  })
  settle(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.run(call, reply, 'settle');
  }

  @Endpoint({
    ...command,
    path: '/v1/reservations/:operation_id/release',
    body: releaseBody,
    summary: 'End with nothing more dispatched',
  })
  release(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.run(call, reply, 'release');
  }

  @Endpoint({
    ...command,
    path: '/v1/reservations/:operation_id/extend',
    body: extendBody,
    summary: 'Keep a reservation open for longer',
  })
  extend(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.run(call, reply, 'extend');
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/reservations/:operation_id',
    roles: ['service'],
    query: detailQuery,
    response: reservationDetail,
    summary: 'Read a reservation, with its attempts and events',
  })
  async get(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<Buffer> {
    const { after } = parse(detailQuery, call.query);
    const { operation_id: operationId } = parse(path, call.params);
    return jsonInTurns(
      this.loop,
      reply,
      await this.commands.reservation(askerOf(call), tenantNamed(call), operationId, after),
    );
  }

  private async run(call: Call, reply: FastifyReply, name: keyof typeof BODIES): Promise<void> {
    // Requests that arrive together are all read before any is parsed. Each step's code then stays in the processor's cache.
    await (this.allRead ??= nextTurn().then(() => (this.allRead = undefined)));
    const body = parse(BODIES[name], jsonOf(call));
    const operationId = parse(path, name === 'reserve' ? body : call.params).operation_id;
    send(reply, answerOf(await this.commands.submit(commandOf(call, name, operationId, body), goneOf(call))));
  }
}
