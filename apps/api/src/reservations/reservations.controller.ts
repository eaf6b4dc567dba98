import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { decision, reservation, type ReservationDetail, reservationDetail } from '#contracts/answers';
import { attemptBody, chargeBody, extendBody, releaseBody, reserveBody, settleBody } from '#contracts/commands';
import { parseOften } from '#contracts/problem';
import { id } from '#contracts/text';
import type { Command } from '#domain/operation/command';
import { CommandService } from '#ledger/commands';
import { jsonOf } from '../http/body.js';
import { type Call, Endpoint } from '../http/endpoint.js';
import { type Answer, answerOf } from '../http/reply.js';
import { tenantNamed, tenantQuery } from '../http/tenant.js';
import { commandOf, goneOf } from './command.js';

const command = {
  method: 'POST',
  roles: ['service'],
  commands: true,
  direct: true,
  query: tenantQuery,
  response: reservation,
} as const;
const admission = { ...command, status: 201, response: decision } as const;
const path = z.object({ operation_id: id });

@Controller()
export class ReservationsController {
  constructor(@Inject(CommandService) private readonly commands: CommandService) {}

  @Endpoint({
    ...admission,
    path: '/v1/reservations',
    dryRunStatus: 200,
    body: reserveBody,
    summary: 'Reserve an estimate',
  })
  reserve(call: Call): Promise<Answer> {
    const body = parseOften(reserveBody, jsonOf(call));
    return this.commands.submit(commandOf(call, 'reserve', body.operation_id, body), goneOf(call)).then(answerOf);
  }

  @Endpoint({
    ...admission,
    path: '/v1/reservations/:operation_id/attempts',
    body: attemptBody,
    summary: 'Admit a retry or fallback',
  })
  attempt(call: Call): Promise<Answer> {
    return this.run(call, 'attempt', attemptBody);
  }

  @Endpoint({
    ...command,
    path: '/v1/reservations/:operation_id/charges',
    body: chargeBody,
    summary: 'Charge one attempt',
  })
  charge(call: Call): Promise<Answer> {
    return this.run(call, 'charge', chargeBody);
  }

  @Endpoint({
    ...command,
    path: '/v1/reservations/:operation_id/settle',
    body: settleBody,
    summary: 'End with what was used',
  })
  settle(call: Call): Promise<Answer> {
    return this.run(call, 'settle', settleBody);
  }

  @Endpoint({
    ...command,
    path: '/v1/reservations/:operation_id/release',
    body: releaseBody,
    summary: 'End with nothing more dispatched',
  })
  release(call: Call): Promise<Answer> {
    return this.run(call, 'release', releaseBody);
  }

  @Endpoint({
    ...command,
    path: '/v1/reservations/:operation_id/extend',
    body: extendBody,
    summary: 'Keep a reservation open for longer',
  })
  extend(call: Call): Promise<Answer> {
    return this.run(call, 'extend', extendBody);
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/reservations/:operation_id',
    roles: ['service'],
    query: tenantQuery,
    response: reservationDetail,
    summary: 'Read a reservation, with its attempts and events',
  })
  get(@Req() call: Call): Promise<ReservationDetail> {
    return this.commands.reservation(tenantNamed(call), parseOften(path, call.params).operation_id, call.caller);
  }

  private run(
    call: Call,
    name: Command['name'],
    schema: z.ZodType<{ tenant_id?: string | undefined }>,
  ): Promise<Answer> {
    const operationId = parseOften(path, call.params).operation_id;
    const body = parseOften(schema, jsonOf(call));
    return this.commands.submit(commandOf(call, name, operationId, body), goneOf(call)).then(answerOf);
  }
}
