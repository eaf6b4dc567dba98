import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { CSV_TYPE, csvLines } from '#contracts/csv';
import { invalid, parse } from '#contracts/problem';
import { MAX_SPEND_ROWS, spendAnswer, spendParameters, type SpendRow } from '#contracts/spend';
import { EventLoop } from '#ledger/scheduling/event-loop';
import { SpendService } from '#ledger/spend/spend';
import { type Call, Endpoint } from '../http/endpoint.js';
import { askerOf } from '../http/party.js';
import { cursorAfter, spendQueryOf } from './spend-query.js';

const PAGE_ROWS = 10_000;

@Controller()
export class SpendController {
  constructor(
    @Inject(SpendService) private readonly spend: SpendService,
    @Inject(EventLoop) private readonly loop: EventLoop,
  ) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/spend',
    roles: ['reader', 'finance'],
    query: spendParameters,
    response: spendAnswer,
    mediaType: 'text/csv',
    summary: 'What was spent, grouped and filtered by any attribute',
  })
  async read(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<Buffer> {
    const parameters = parse(spendParameters, { ...call.query });
    const isCsv = parameters.format === 'csv';
    const limit =
      parameters.limit ?? (isCsv ? MAX_SPEND_ROWS : (parameters.top ?? 0) > PAGE_ROWS ? parameters.top : PAGE_ROWS);
    const asker = askerOf(call);
    const query = { ...(await spendQueryOf(this.spend, call.caller, parameters)), limit };
    const { rows, count, more, ...answer } = await this.spend.query(asker, query);
    const { columns, position } = answer;
    const next = more ? cursorAfter(query, count, position) : undefined;
    const body = async (head: string, textOf: (row: SpendRow) => string, tail = ''): Promise<Buffer> => {
      const lines = await this.loop.map(asker.party, rows, (row) => Buffer.from(textOf(row)));
      return Buffer.concat([Buffer.from(head), ...lines, Buffer.from(tail)]);
    };
    if (!isCsv) {
      void reply.type('application/json; charset=utf-8');
      let made = 0;
      const tail = `],${JSON.stringify({ ...answer, next }).slice(1)}`;
      return body('{"rows":[', (row) => (made++ > 0 ? ',' : '') + JSON.stringify(row), tail);
    }
    // A file cannot say that it is cut short.
    if (more && parameters.limit === undefined)
      throw invalid({ field: 'limit', message: `is required to page through more than ${count} rows` });
    void reply.type(CSV_TYPE).headers({
      'earmark-position': position,
      ...(next && { 'earmark-next': next }),
      ...(answer.more_resources && { 'earmark-more-resources': 'true' }),
    });
    return body(csvLines([columns]), (row) => csvLines([columns.map((column) => row[column])]));
  }
}
