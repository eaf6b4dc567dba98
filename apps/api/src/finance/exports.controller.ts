import { finished, Readable } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { CSV_TYPE, csvLines } from '#contracts/csv';
import { Fault, parse } from '#contracts/problem';
import { eventsExportQuery, spendExportQuery } from '#contracts/statements';
import { exportEvents } from '#ledger/archive/event-export';
import { chargeback, focus, type Sheet } from '#finance/statements/spend-export';
import { Ledger } from '#ledger/ledger';
import { Semaphore } from '#postgres/semaphore';
import { type Call, Endpoint } from '../http/endpoint.js';

const PAGE_ROWS = 1000;
/** Each holds a few pages of the log for as long as its reader takes. */
const MAX_EVENT_EXPORTS = 4;
const MAX_STALL_MS = 300_000;
/** A little longer than a page of events takes to make. */
const PAUSE_MS = 6;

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

/** Pauses after each page while the node has commands to answer, since they share its event loop. */
async function* pausingForCommands({ writer }: Ledger, pages: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  for await (const page of pages) {
    yield page;
    if (writer.queue.open > 0) await sleep(PAUSE_MS);
  }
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
  private readonly seats = new Semaphore(1, 'exports');
  private eventExports = 0;

  constructor(@Inject(Ledger) private readonly ledger: Ledger) {}

  @Endpoint({
    method: 'GET',
    path: '/v1/exports/events',
    roles: ['finance'],
    query: eventsExportQuery,
    mediaType: 'application/jsonl',
    summary: 'The log as JSON Lines, which `earmark restore` reads',
  })
  events(@Req() { caller, query }: Call, @Res() reply: FastifyReply): void {
    const isAdmin = caller.role === 'admin';
    const { after, key_hashes: keyHashes = isAdmin } = parse(eventsExportQuery, query);
    // A short admin key could be guessed from its hash.
    if (keyHashes && !isAdmin) throw new Fault('forbidden', 'key_hashes: only an admin key may export them');
    if (this.eventExports >= MAX_EVENT_EXPORTS)
      throw new Fault('overloaded', 'Too many exports are under way. Send this one again.');
    this.eventExports++;
    // Also told of a caller who left while the key was being checked.
    finished(reply.raw, () => this.eventExports--);
    const pages = exportEvents(this.ledger.database, after, keyHashes);
    stream(reply, 'application/jsonl; charset=utf-8', pausingForCommands(this.ledger, pages));
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/exports/focus',
    roles: ['finance'],
    query: spendExportQuery,
    mediaType: 'text/csv',
    summary: 'The statements as FOCUS 1.2',
  })
  focus(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.sendSheet(focus, call, reply);
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/exports/chargeback',
    roles: ['finance'],
    query: spendExportQuery,
    mediaType: 'text/csv',
    summary: 'The statements, split by team or any other attribute',
  })
  chargeback(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    return this.sendSheet(chargeback, call, reply);
  }

  private async sendSheet(sheetOf: typeof focus, call: Call, reply: FastifyReply): Promise<void> {
    const query = parse(spendExportQuery, call.query);
    const isJson = query.format === 'json';
    const sheet = await this.seats.run(() => sheetOf(this.ledger, query));
    stream(reply, isJson ? 'application/json; charset=utf-8' : CSV_TYPE, pagesOf(sheet, isJson));
  }
}
