import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { eventData, type EventType, type PublishedEvent, publishedEvent } from '#contracts/events';
import { parse } from '#contracts/problem';
import { id } from '#contracts/text';
import { tenantFilter } from '#domain/policy/caller';
import { EventService } from '#ledger/events';
import { type Call, Endpoint } from '../http/endpoint.js';

const MAX_PAGE = 10_000;

const query = z.strictObject({
  after: z.coerce.number().int().min(0).default(0).describe('A position; the last one read, to read on'),
  limit: z.coerce.number().int().min(1).max(MAX_PAGE).default(100),
  tenant_id: id.optional(),
  operation_id: id.optional().describe("One operation's timeline"),
  type: z.enum(Object.keys(eventData) as [EventType]).optional(),
});

@Controller()
export class EventsController {
  constructor(@Inject(EventService) private readonly events: EventService) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/events',
    roles: ['reader', 'finance'],
    query,
    response: z.object({ events: z.array(publishedEvent) }),
    summary: 'Read the log in order',
  })
  async list(@Req() { caller, query: given }: Call): Promise<{ events: PublishedEvent[] }> {
    const { after, limit, tenant_id: named, operation_id: operationId, type } = parse(query, given);
    const filter = {
      after,
      limit,
      operationId,
      types: type && [type],
      tenantId: tenantFilter(caller, named),
      attributes: caller.pin,
    };
    return { events: await this.events.list(filter) };
  }
}
