import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { batchResult } from '#contracts/answers';
import { batchBody, batchCommand, MAX_BATCH_COMMANDS } from '#contracts/commands';
import { readJsonList } from '#contracts/json-list';
import { Fault, invalid, parse } from '#contracts/problem';
import { EventLoop } from '#ledger/scheduling/event-loop';
import { inOrder } from '#ledger/scheduling/in-order';
import { faultResult, type Result } from '#ledger/scheduling/request';
import { CommandService } from '#ledger/commands';
import { KeyService } from '#ledger/control/keys';
import { type Call, Endpoint } from '../http/endpoint.js';
import { partyOf } from '../http/party.js';
import { answerOf, faultAnswer } from '../http/reply.js';
import { tenantQuery } from '../http/tenant.js';
import { commandOf, goneOf } from './command.js';

const compiledCommand = z.compile(batchCommand);

/** In characters of JSON. A short command can have a long answer, if its operation is large. */
const MAX_ANSWER_SIZE = 16_000_000;
const LEFT_OUT = faultAnswer(
  new Fault(
    'ledger_unavailable',
    "The batch's answer has no room for this command's. Send it again in a smaller batch.",
  ),
);

/** Writes each answer as it comes, and says whether all were errors. */
async function answersTo(results: Promise<Result>[]): Promise<{ json: string; allFailed: boolean }> {
  let size = 0;
  let allFailed = true;
  const written = (result: Result): string => {
    const answer = answerOf(result);
    allFailed &&= answer.status >= 400;
    const json = size > MAX_ANSWER_SIZE ? '' : JSON.stringify(answer);
    return (size += json.length) > MAX_ANSWER_SIZE ? JSON.stringify(LEFT_OUT) : json;
  };
  const answers = await Promise.all(results.map((result) => result.then(written)));
  return { json: `{"results":[${answers.join()}]}`, allFailed };
}

@Controller()
export class BatchController {
  constructor(
    @Inject(CommandService) private readonly commands: CommandService,
    @Inject(KeyService) private readonly keys: KeyService,
    @Inject(EventLoop) private readonly loop: EventLoop,
  ) {}

  @Endpoint({
    method: 'POST',
    path: '/v1/batch',
    roles: ['service'],
    commands: true,
    bodyLimit: 16 << 20,
    body: batchBody.extend({ commands: z.array(batchCommand).max(MAX_BATCH_COMMANDS) }),
    query: tenantQuery,
    response: z.object({ results: z.array(batchResult) }),
    summary: "Run many commands; each succeeds or fails by itself, and one operation's run in order",
  })
  async batch(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<string> {
    const { json, allFailed } = await answersTo(await this.submitAll(call));
    // A key that was revoked before any of them ran is refused as it is on every other route.
    if (allFailed) this.keys.requireLive(call.caller);
    void reply.type('application/json; charset=utf-8');
    return json;
  }

  /** A separate method, so that the parsed body can be garbage collected while the commands run. */
  private async submitAll(call: Call): Promise<Promise<Result>[]> {
    const party = partyOf(call);
    const { outer, items = [] } = await this.loop.finish(
      party,
      readJsonList(call.body, MAX_BATCH_COMMANDS, 'commands'),
    );
    const { tenant_id: tenantId, hand_back_waits: handBack } = parse(batchBody, outer);
    const gone = goneOf(call);
    const submit = inOrder((command) => this.commands.submit(command, gone, handBack));
    const commands = await this.loop.map(party, items, (item) => {
      try {
        const body = parse(compiledCommand, item());
        body.tenant_id ??= tenantId;
        if (tenantId !== undefined && body.tenant_id !== tenantId)
          throw invalid({ field: 'tenant_id', message: 'differs between the batch and the command' });
        return commandOf(call, body.command, body.operation_id, body);
      } catch (error) {
        if (error instanceof Fault) return error;
        throw error;
      }
    });
    return commands.map((command) =>
      command instanceof Fault ? Promise.resolve(faultResult(command)) : submit(command),
    );
  }
}
