import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { parse } from '#contracts/problem';
import { EventService } from '#ledger/events';
import { jsonOf } from '../http/body.js';
import { type Call, Endpoint } from '../http/endpoint.js';

const readers = z.object({
  head: z.int().describe("The log's last position"),
  readers: z.array(
    z.object({ name: z.string(), position: z.int(), lag: z.int().describe('Events that it has yet to read') }),
  ),
});

const restart = z.strictObject({ from: z.int().min(0).describe('The first position to send again') });
const progress = z.object({ sent: z.int().describe('Kafka has the events up to this position'), head: z.int() });
export type RelayProgress = z.infer<typeof progress>;

/** The background readers of the log, of which the relay to Kafka is one. */
@Controller()
export class ReadersController {
  constructor(@Inject(EventService) private readonly events: EventService) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/readers',
    roles: ['reader', 'finance'],
    response: readers,
    summary: 'How far each reader of the log has got',
  })
  async list(): Promise<z.infer<typeof readers>> {
    const found = await this.events.readers();
    const head = await this.events.head();
    return { head, readers: found.map(({ name, position }) => ({ name, position, lag: head - position })) };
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
