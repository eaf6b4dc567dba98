import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { invalid, parse } from '#contracts/problem';
import { Ledger } from '#ledger/ledger';
import { RELAY } from '#ledger/projections/relay';
import { moveReader, type ReaderPosition, readerPositions } from '#postgres/readers';
import { jsonOf } from '../http/body.js';
import { type Call, Endpoint } from '../http/endpoint.js';

const restart = z.strictObject({ from: z.int().min(0).describe('The first position to send again') });
const progress = z.object({ sent: z.int().describe('Kafka has the events up to this position'), head: z.int() });
export type RelayProgress = z.infer<typeof progress>;

@Controller()
export class RelayController {
  constructor(@Inject(Ledger) private readonly ledger: Ledger) {}

  @Endpoint({ method: 'GET', path: '/v1/relay', roles: [], response: progress, summary: 'How far the Kafka relay is' })
  async show(): Promise<RelayProgress> {
    const [{ position, head }] = (await readerPositions(this.ledger.database, [RELAY])) as [ReaderPosition];
    return { sent: position, head };
  }

  @Endpoint({
    method: 'POST',
    path: '/v1/relay',
    roles: [],
    body: restart,
    response: progress,
    summary: 'Send the events to Kafka again from a position',
  })
  async restart(@Req() call: Call): Promise<RelayProgress> {
    const sent = Math.max(0, parse(restart, jsonOf(call)).from - 1);
    const { head } = await this.show();
    if (sent > head) throw invalid({ field: 'from', message: `is past the end of the log, which is at ${head}` });
    await moveReader(this.ledger.database, RELAY, sent);
    return { sent, head };
  }
}
