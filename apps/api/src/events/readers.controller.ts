import { Controller, Inject } from '@nestjs/common';
import { z } from 'zod';
import { Ledger } from '#ledger/ledger';
import { readLedgerState } from '#postgres/read-events';
import { readerPositions } from '#postgres/readers';
import { Endpoint } from '../http/endpoint.js';

const readers = z.object({
  head: z.int().describe("The log's last position"),
  readers: z.array(
    z.object({ name: z.string(), position: z.int(), lag: z.int().describe('Events that it has yet to read') }),
  ),
});

@Controller()
export class ReadersController {
  constructor(@Inject(Ledger) private readonly ledger: Ledger) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/readers',
    roles: ['reader', 'finance'],
    response: readers,
    summary: 'How far each reader of the log has got',
  })
  async list(): Promise<z.infer<typeof readers>> {
    const found = await readerPositions(this.ledger.database);
    const { head } = await readLedgerState(this.ledger.database);
    return { head, readers: found.map(({ name, position }) => ({ name, position, lag: head - position })) };
  }
}
