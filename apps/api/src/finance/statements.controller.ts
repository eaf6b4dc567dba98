import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { parse } from '#contracts/problem';
import { type Close, close, month, type Statements, statements, statementsQuery } from '#contracts/statements';
import { authorOf } from '#domain/policy/caller';
import { StatementService } from '#finance/services';
import { type Call, Endpoint } from '../http/endpoint.js';

const monthOf = ({ params }: Call): string => parse(z.object({ month }), params).month;

@Controller()
export class StatementsController {
  constructor(@Inject(StatementService) private readonly statements: StatementService) {}

  @Endpoint({
    method: 'POST',
    path: '/v1/months/:month/close',
    roles: ['finance'],
    response: close.extend({ replayed: z.boolean() }),
    summary: 'Seal a UTC month; closing it again changes nothing',
  })
  close(@Req() call: Call): Promise<Close> {
    return this.statements.close(monthOf(call), authorOf(call.caller));
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/months',
    roles: ['finance'],
    response: z.object({ months: z.array(close) }),
    summary: 'List the closed months, with their digests',
  })
  list(): { months: Close[] } {
    return { months: this.statements.closes() };
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/months/:month/statements',
    roles: ['finance'],
    query: statementsQuery,
    response: statements,
    summary: "A month's statement for each tenant",
  })
  read(@Req() call: Call): Promise<Statements> {
    return this.statements.read(monthOf(call), parse(statementsQuery, call.query).tenant_id);
  }
}
