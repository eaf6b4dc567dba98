import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { CSV_TYPE, csvLines } from '#contracts/csv';
import { invalid, parse } from '#contracts/problem';
import { MAX_SPEND_ROWS, spendAnswer, spendParameters, type SpendRow } from '#contracts/spend';
import { EventLoop } from '#ledger/scheduling/event-loop';
import { SpendService } from '#ledger/spend/spend';
import { type Call, Endpoint } from '../http/endpoint.js';
import { bodyInTurns, jsonInTurns } from '../http/large-answer.js';
import { askerOf } from '../http/party.js';
import { cursorAfter, spendQueryOf } from './spend-query.js';

const PAGE_ROWS = 10_000;

function* csvOf(columns: string[], rows: Iterable<SpendRow>): Generator<string> {
  yield csvLines([columns]);
  for (const row of rows) yield csvLines([columns.map((column) => row[column])]);
}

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
    const query = { ...(await spendQueryOf(this.spend, call.caller, parameters)), limit };
    const { rows, count, more, ...answer } = await this.spend.query(askerOf(call), query);
    const { columns, position } = answer;
    const next = more ? cursorAfter(query, count, position) : undefined;
    if (!isCsv) return jsonInTurns(this.loop, reply, { rows, ...answer, next });
    // A file cannot say that it is cut short.
    if (more && parameters.limit === undefined)
      throw invalid({ field: 'limit', message: `is required to page through more than ${count} rows` });
    void reply.type(CSV_TYPE).headers({
      'earmark-position': position,
      ...(next && { 'earmark-next': next }),
      ...(answer.more_resources && { 'earmark-more-resources': 'true' }),
    });
    return bodyInTurns(this.loop, reply, csvOf(columns, rows));
  }
}
