import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { CSV_TYPE, csvTable } from '#contracts/csv';
import { Fault, invalid, parse } from '#contracts/problem';
import { MAX_SPEND_ROWS, type SpendAnswer, spendAnswer, spendParameters } from '#contracts/spend';
import { Ledger } from '#ledger/ledger';
import { querySpend } from '#ledger/spend/spend';
import { Semaphore } from '#postgres/semaphore';
import { type Call, Endpoint } from '../http/endpoint.js';
import { cursorAfter, spendQueryOf } from './spend-query.js';

const PAGE_ROWS = 10_000;
/** A query can read events for a long time, and must leave connections for everything else. */
const MAX_RUNNING = 4;

@Controller()
export class SpendController {
  private readonly seats = new Semaphore(MAX_RUNNING, 'spend queries');

  constructor(@Inject(Ledger) private readonly ledger: Ledger) {}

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
    const query = { ...(await spendQueryOf(this.ledger, call.caller, parameters)), limit, signal: left.signal };
    const { more, ...answer } = await this.seats.run(() => querySpend(this.ledger.database, query));
    const next = more ? cursorAfter(query, answer.rows.length, answer.position) : undefined;
    if (!isCsv) return { ...answer, next };
    // A file cannot say that it is cut short.
    if (more && parameters.limit === undefined)
      throw invalid({ field: 'limit', message: `is required to page through more than ${MAX_SPEND_ROWS} rows` });
    void reply.type(CSV_TYPE).headers({ 'earmark-position': answer.position, ...(next && { 'earmark-next': next }) });
    return csvTable(answer.rows, answer.columns);
  }
}
