import { Controller, Inject, Req, Res } from '@nestjs/common';
import type { FastifyReply } from 'fastify';
import { z } from 'zod';
import { batchResult } from '#contracts/answers';
import { batchBody, batchCommand, MAX_BATCH_COMMANDS } from '#contracts/commands';
import { readJsonList } from '#contracts/json-list';
import { Fault, invalid, parse } from '#contracts/problem';
import { jsonSize } from '#domain/json-size';
import { EventLoop } from '#ledger/scheduling/event-loop';
import { inOrder } from '#ledger/scheduling/in-order';
import { faultResult, type Result } from '#ledger/scheduling/request';
import { CommandService } from '#ledger/commands';
import { KeyService } from '#ledger/control/keys';
import { type Call, Endpoint } from '../http/endpoint.js';
import { jsonInTurns } from '../http/large-answer.js';
import { partyOf } from '../http/party.js';
import { type Answer, answerOf, faultAnswer } from '../http/reply.js';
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

/** An answer up to this size is quicker to write whole, and holds nobody up. */
const WHOLE_ANSWER_SIZE = 500_000;

async function answersTo(results: Promise<Result>[]): Promise<{ results: Answer[]; size: number }> {
  let size = 0;
  const fitted = (result: Result): Answer => {
    const answer = answerOf(result);
    return (size += jsonSize(answer.body)) > MAX_ANSWER_SIZE ? LEFT_OUT : answer;
  };
  return { results: await Promise.all(results.map((result) => result.then(fitted))), size };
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
  async batch(@Req() call: Call, @Res({ passthrough: true }) reply: FastifyReply): Promise<object> {
    const { results, size } = await answersTo(await this.submitAll(call));
    // A key that was revoked before any of them ran is refused as it is on every other route.
    if (results.every(({ status }) => status >= 400)) this.keys.requireLive(call.caller);
    return size <= WHOLE_ANSWER_SIZE ? { results } : jsonInTurns(this.loop, reply, { results });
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
