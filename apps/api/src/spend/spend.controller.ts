import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { CSV_TYPE, csvTable } from '#contracts/csv';
import { Fault, invalid, parse } from '#contracts/problem';
import { MAX_SPEND_ROWS, type SpendAnswer, spendAnswer, spendParameters } from '#contracts/spend';
import { SpendService } from '#ledger/spend/spend';
import { type Call, Endpoint } from '../http/endpoint.js';
import { cursorAfter, spendQueryOf } from './spend-query.js';

const PAGE_ROWS = 10_000;

@Controller()
export class SpendController {
  constructor(@Inject(SpendService) private readonly spend: SpendService) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/spend',
    roles: ['reader', 'finance'],
    query: spendParameters,
    response: spendAnswer,
    mediaType: 'text/csv',
    summary: 'What was spent, grouped and filtered by any attribute',
  })
  async read(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<SpendAnswer | string> {
    const parameters = parse(spendParameters, { ...call.query });
    const isCsv = parameters.format === 'csv';
    const limit =
      parameters.limit ?? (isCsv ? MAX_SPEND_ROWS : (parameters.top ?? 0) > PAGE_ROWS ? parameters.top : PAGE_ROWS);
    const left = new AbortController();
    reply.raw.once('close', () => left.abort(new Fault('overloaded', 'The caller has left.')));
    const query = { ...(await spendQueryOf(this.spend, call.caller, parameters)), limit, signal: left.signal };
    const { more, ...answer } = await this.spend.query(query);
    const next = more ? cursorAfter(query, answer.rows.length, answer.position) : undefined;
    if (!isCsv) return { ...answer, next };
    // A file cannot say that it is cut short.
    if (more && parameters.limit === undefined)
      throw invalid({ field: 'limit', message: `is required to page through more than ${MAX_SPEND_ROWS} rows` });
    void reply.type(CSV_TYPE).headers({ 'earmark-position': answer.position, ...(next && { 'earmark-next': next }) });
    return csvTable(answer.rows, answer.columns);
  }
}
