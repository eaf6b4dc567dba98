import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { eventData, eventList, type EventType } from '#contracts/events';
import { parse } from '#contracts/problem';
import { id, text } from '#contracts/text';
import { tenantFilter } from '#domain/policy/caller';
import { EventService } from '#ledger/events';
import { EventLoop } from '#ledger/scheduling/event-loop';
import { jsonOf } from '../http/body.js';
import { type Call, Endpoint } from '../http/endpoint.js';
import { jsonInTurns } from '../http/large-answer.js';
import { askerOf, partyOf } from '../http/party.js';

const MAX_PAGE = 10_000;

const query = z.strictObject({
  after: z.coerce.number().int().min(0).default(0).describe('A position; an earlier answer’s next, to read on'),
  limit: z.coerce.number().int().min(1).max(MAX_PAGE).default(100),
  tenant_id: id.optional(),
  operation_id: id.optional().describe("One operation's timeline"),
  provider_request_id: text.optional().describe("The charges with this id, the provider's for a request or a response"),
  type: z.enum(Object.keys(eventData) as [EventType]).optional(),
});

const readers = z.object({
  head: z.int().describe("The log's last position"),
  readers: z.array(
    z.object({
      name: z.string(),
      state: z.enum(['running', 'failing', 'stuck', 'stopped']).describe('It is stopped if no worker runs'),
      position: z.int(),
      lag: z.int().describe('Events that it has yet to read'),
    }),
  ),
});

const restart = z.strictObject({ from: z.int().min(0).describe('The first position to send again') });
const progress = z.object({ sent: z.int().describe('Kafka has the events up to this position'), head: z.int() });
export type RelayProgress = z.infer<typeof progress>;

@Controller()
export class EventsController {
  constructor(
    @Inject(EventService) private readonly events: EventService,
    @Inject(EventLoop) private readonly loop: EventLoop,
  ) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/events',
    roles: ['reader', 'finance'],
    query,
    response: eventList,
    summary: 'Read the log in order',
  })
  async list(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<Buffer> {
    const { after, limit, type, ...named } = parse(query, call.query);
    const page = await this.events.list(askerOf(call), {
      after,
      limit,
      types: type && [type],
      operationId: named.operation_id,
      providerRequestId: named.provider_request_id,
      tenantId: tenantFilter(call.caller, named.tenant_id),
      attributes: call.caller.pin,
    });
    return jsonInTurns(this.loop, reply, page);
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/readers',
    roles: ['reader', 'finance'],
    response: readers,
    summary: 'How far each reader of the log has got',
  })
  async readers(@Req() call: Call): Promise<z.infer<typeof readers>> {
    const found = await this.events.readers(partyOf(call));
    const head = await this.events.head();
    return {
      head,
      readers: found.map(({ name, state, position }) => ({ name, state, position, lag: head - position })),
    };
  }

  @Endpoint({ method: 'GET', path: '/v1/relay', roles: [], response: progress, summary: 'How far the Kafka relay is' })
  relay(): Promise<RelayProgress> {
    return this.events.relayProgress();
  }

  @Endpoint({
    method: 'POST',
    path: '/v1/relay',
    roles: [],
    body: restart,
    response: progress,
    summary: 'Send the events to Kafka again from a position',
  })
  restartRelay(@Req() call: Call): Promise<RelayProgress> {
    return this.events.restartRelay(parse(restart, jsonOf(call)).from);
  }
}
