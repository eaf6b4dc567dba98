import { finished, Readable } from 'node:stream';
import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { CSV_TYPE, csvLines } from '#contracts/csv';
import { Fault, parse } from '#contracts/problem';
import { eventsExportQuery, spendExport, spendExportQuery } from '#contracts/statements';
import type { Sheet } from '#finance/statements/spend-export';
import { EventService } from '#ledger/events';
import { StatementService } from '#finance/services';
import { type Call, Endpoint } from '../http/endpoint.js';

const PAGE_ROWS = 1000;
/** Each export keeps a few pages of the log in memory until its caller has read them. */
const MAX_EVENT_EXPORTS = 4;
const MAX_STALL_MS = 300_000;

const sheetExport = {
  method: 'GET',
  roles: ['finance'],
  query: spendExportQuery,
  response: spendExport,
  mediaType: 'text/csv',
} as const;

function* pagesOf({ columns, rows, recordOf }: Sheet, isJson: boolean): Generator<string> {
  const asJson = (record: unknown[]): string =>
    JSON.stringify(Object.fromEntries(columns.map((column, index) => [column, record[index]])));
  yield isJson ? '{"rows":[' : csvLines([columns]);
  for (let at = 0; at < rows.length; at += PAGE_ROWS) {
    const records = rows.slice(at, at + PAGE_ROWS).map(recordOf);
    yield isJson ? (at > 0 ? ',' : '') + records.map(asJson).join(',') : csvLines(records);
  }
  if (isJson) yield ']}\n';
}

function stream(reply: FastifyReply, type: string, pages: Iterable<string> | AsyncIterable<Buffer>): void {
  reply.raw.setTimeout(MAX_STALL_MS);
  void reply
    .type(type)
    .header('cache-control', 'no-store')
    .send(Readable.from(pages, { objectMode: false }));
}

@Controller()
export class ExportsController {
  private eventExports = 0;

  constructor(
    @Inject(EventService) private readonly events: EventService,
    @Inject(StatementService) private readonly statements: StatementService,
  ) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/exports/events',
    roles: ['finance'],
    query: eventsExportQuery,
    mediaType: 'application/jsonl',
    summary: 'The log as JSON Lines, which `earmark restore` reads',
  })
  exportEvents(@Req() { caller, query }: Call, @Res() reply: FastifyReply): void {
    const isAdmin = caller.role === 'admin';
    const { after, key_hashes: keyHashes = isAdmin } = parse(eventsExportQuery, query);
    // A short admin key could be guessed from its hash.
    if (keyHashes && !isAdmin) throw new Fault('forbidden', 'key_hashes: only an admin key may export them');
    if (this.eventExports >= MAX_EVENT_EXPORTS)
      throw new Fault('overloaded', 'Too many exports are under way. Send this one again.');
    this.eventExports++;
    // This also fires if the caller left while its key was being checked.
    finished(reply.raw, () => this.eventExports--);
    stream(reply, 'application/jsonl; charset=utf-8', this.events.export(after, keyHashes));
  }

  @Endpoint({ ...sheetExport, path: '/v1/exports/focus', summary: 'The statements as FOCUS 1.2' })
  focus(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.sendSheet('focus', call, reply);
  }

  @Endpoint({
    ...sheetExport,
    path: '/v1/exports/chargeback',
    summary: 'The statements, split by team or any other attribute',
  })
  chargeback(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.sendSheet('chargeback', call, reply);
  }

  private async sendSheet(kind: 'focus' | 'chargeback', call: Call, reply: FastifyReply): Promise<void> {
    const query = parse(spendExportQuery, call.query);
    const isJson = query.format === 'json';
    const sheet = await this.statements.export(kind, query);
    stream(reply, isJson ? 'application/json; charset=utf-8' : CSV_TYPE, pagesOf(sheet, isJson));
  }
}
