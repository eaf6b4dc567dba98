import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import {
  COMMAND_EVENTS,
  isBinaryMode,
  MAX_BATCH_EVENTS,
  type Receipt,
  unwrap,
  type UsageAnswer,
  usageAnswer,
  usageEvent,
} from '#contracts/cloud-event';
import { readJsonList } from '#contracts/json-list';
import { Fault, REASON_STATUS, type ReasonCode } from '#contracts/problem';
import { CommandService } from '#ledger/commands';
import { KeyService } from '#ledger/control/keys';
import { EventLoop } from '#ledger/scheduling/event-loop';
import { commandOfEvent, reporter, type Sender } from '#ledger/usage/usage-reports';
import { type Call, Endpoint } from '../http/endpoint.js';
import { partyOf } from '../http/party.js';
import { type Answer, faultAnswer, send } from '../http/reply.js';
import { tenantNamed, tenantQuery } from '../http/tenant.js';

const anyEvent = z.union([usageEvent, ...[...COMMAND_EVENTS.values()].map(({ schema }) => schema)]);

function summaryOf(results: Receipt[]): UsageAnswer {
  const count = (wanted: Receipt['outcome']): number => results.filter(({ outcome }) => outcome === wanted).length;
  const position = results.reduce((highest, receipt) => Math.max(highest, receipt.position ?? 0), 0);
  return { recorded: count('recorded'), repeats: count('repeat'), refused: count('refused'), position, results };
}

/** CloudEvents senders look only at the status, so 200 must mean that every event is in the ledger. */
function answerTo(results: Receipt[], isBatch: boolean): Answer {
  const body = summaryOf(results);
  const { recorded, repeats, refused } = body;
  if (refused === 0) return { status: 200, body, replayed: (repeats > 0 && recorded === 0) || undefined };
  // A retryable failure decides the status, so that the sender retries.
  const retryable = results.findIndex(({ reason_code: code }) => code && REASON_STATUS[code] >= 500);
  const index = retryable >= 0 ? retryable : results.findIndex(({ outcome }) => outcome === 'refused');
  const { reason_code: code, detail } = results[index] as { reason_code: ReasonCode; detail: string };
  const lead = isBatch ? `${refused} of ${results.length} events were refused and the rest are kept. [${index}] ` : '';
  const problem = faultAnswer(new Fault(code, lead + detail));
  return { status: problem.status, body: { ...problem.body, ...body } };
}

@Controller()
export class UsageController {
  constructor(
    @Inject(CommandService) private readonly commands: CommandService,
    @Inject(KeyService) private readonly keys: KeyService,
    @Inject(EventLoop) private readonly loop: EventLoop,
  ) {}

  @Endpoint({
    method: 'POST',
    path: '/v1/usage',
    roles: ['service'],
    commands: true,
    bodyLimit: 16 << 20,
    body: z.union([anyEvent, z.array(anyEvent).max(MAX_BATCH_EVENTS)]),
    query: tenantQuery,
    response: usageAnswer,
    summary:
      'Report usage, charges and endings as CloudEvents (structured, batch or binary); never refused for a limit',
  })
  async usage(@Req() call: Call, @Res() reply: FastifyReply): Promise<void> {
    const party = partyOf(call);
    const { outer, items } = isBinaryMode(call.headers, 'ce-')
      ? { outer: unwrap(call.headers, call.body, 'ce-'), items: undefined }
      : await this.loop.finish(party, readJsonList(call.body, MAX_BATCH_EVENTS));
    const sender: Sender = {
      caller: call.caller,
      traceparent: call.headers.traceparent,
      tenantOf: (named) => tenantNamed(call, named),
    };
    const report = reporter(this.commands);
    const receipts = await this.loop.map(party, items ?? [() => outer], (event) =>
      report(commandOfEvent(event, sender)),
    );
    const results = await Promise.all(receipts);
    // A revoked key is refused as on every other route, whatever else is wrong.
    if (results.every(({ outcome }) => outcome === 'refused')) this.keys.requireLive(call.caller);
    send(reply, answerTo(results, items !== undefined));
  }
}
