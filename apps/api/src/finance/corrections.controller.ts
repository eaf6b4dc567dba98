import { setImmediate as nextTurn } from 'node:timers/promises';
import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import {
  adjustBody,
  type Adjustment,
  adjustment,
  reconcileBody,
  reconcileOptions,
  type Reconciliation,
  reconciliation,
  reconciliationList,
  type ReconciliationSummary,
  repriceBody,
  type Repricing,
  repricing,
} from '#contracts/finance';
import { requireWithin } from '#contracts/json';
import { DOCUMENT_JSON } from '#contracts/json-limits';
import { parse } from '#contracts/problem';
import { text } from '#contracts/text';
import { isJsonBill, readBill } from '#finance/bills/bill';
import { CorrectionService } from '#finance/services';
import { jsonOf } from '../http/body.js';
import { type Call, Endpoint } from '../http/endpoint.js';
import { bodyWithTenant, tenantQuery } from '../http/tenant.js';

const listQuery = z.strictObject({ limit: z.coerce.number().int().min(1).max(1000).default(50) });

const flag = z.stringbool().optional();
const fileQuery = z.strictObject({
  name: text.default('upload'),
  provider: reconcileOptions.shape.provider,
  match: z
    .union([z.string(), z.array(z.string())])
    .transform((given) => [given].flat())
    .pipe(z.array(z.string().regex(/^[^=]+=./, 'must be name=value')))
    .optional()
    .describe('name=value; may be repeated'),
  as_price: flag,
  apply: flag,
  moves_budgets: flag,
  reason: reconcileOptions.shape.reason,
});

const BODY_LIMIT = 64 << 20;
const PIECE_BYTES = 32_768;

/** Yields to the event loop, so that admissions go on while a large file is read. */
async function* inPieces(body: Buffer = Buffer.of()): AsyncGenerator<Buffer> {
  for (let from = 0; from < body.length; from += PIECE_BYTES)
    yield await nextTurn(body.subarray(from, from + PIECE_BYTES));
}

@Controller()
export class CorrectionsController {
  constructor(@Inject(CorrectionService) private readonly corrections: CorrectionService) {}

  @Endpoint({
    method: 'POST',
    path: '/v1/reconciliations',
    roles: ['finance'],
    bodyLimit: BODY_LIMIT,
    query: fileQuery,
    response: reconciliation,
    summary: "Compare a provider's file, sent as the body, with the books",
  })
  async reconcileFile(@Req() { query, body, caller }: Call): Promise<Reconciliation> {
    const { name, match = [], ...given } = parse(fileQuery, query);
    const pairs = match.map((pair) => pair.split(/=(.*)/s, 2));
    const options = parse(reconcileOptions, { ...given, match: Object.fromEntries(pairs) as unknown });
    if (body && isJsonBill(body)) requireWithin(body, DOCUMENT_JSON);
    return this.corrections.reconcile(caller, { ...options, bills: [await readBill(name, inPieces(body))] });
  }

  @Endpoint({
    method: 'POST',
    path: '/v1/reconciliations/totals',
    roles: ['finance'],
    bodyLimit: BODY_LIMIT,
    body: reconcileBody,
    response: reconciliation,
    summary: 'Compare files that are already added up by day and model, as the command line sends them',
  })
  reconcileTotals(@Req() call: Call): Promise<Reconciliation> {
    return this.corrections.reconcile(call.caller, parse(reconcileBody, jsonOf(call, DOCUMENT_JSON)));
  }

  @Endpoint({
    method: 'POST',
    path: '/v1/adjustments',
    roles: ['finance'],
    status: 201,
    body: adjustBody,
    query: tenantQuery,
    response: adjustment,
    summary: 'Append a correction to the books',
  })
  async adjust(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<Adjustment> {
    const posted = await this.corrections.adjust(call.caller, bodyWithTenant(call, adjustBody));
    if (posted.replayed) reply.header('idempotent-replayed', 'true');
    return posted;
  }

  @Endpoint({
    method: 'POST',
    path: '/v1/repricings',
    roles: ['finance'],
    body: repriceBody,
    response: repricing,
    summary: 'Preview or apply the current prices over a range of days',
  })
  reprice(@Req() call: Call): Promise<Repricing> {
    return this.corrections.reprice(call.caller, parse(repriceBody, jsonOf(call)));
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/reconciliations',
    roles: ['finance'],
    query: listQuery,
    response: reconciliationList,
    summary: 'List past reconciliations, newest first',
  })
  async list(@Req() { query }: Call): Promise<{ reconciliations: ReconciliationSummary[] }> {
    return { reconciliations: await this.corrections.reconciliations(parse(listQuery, query).limit) };
  }
}
