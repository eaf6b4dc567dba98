import { Controller, Inject, Req } from '@nestjs/common';
import { z } from 'zod';
import { parse } from '#contracts/problem';
import { type Close, close, month, type Statements, statements, statementsQuery } from '#contracts/statements';
import { authorOf } from '#domain/policy/caller';
import { closeMonth, listCloses } from '#finance/statements/close';
import { readStatements } from '#finance/statements/statements';
import { Ledger } from '#ledger/ledger';
import { Semaphore } from '#postgres/semaphore';
import { type Call, Endpoint } from '../http/endpoint.js';

const monthOf = ({ params }: Call): string => parse(z.object({ month }), params).month;

@Controller()
export class StatementsController {
  private readonly seats = new Semaphore(1, 'statements');

  constructor(@Inject(Ledger) private readonly ledger: Ledger) {}

  @Endpoint({
    method: 'POST',
    path: '/v1/months/:month/close',
    roles: ['finance'],
    response: close.extend({ replayed: z.boolean() }),
    summary: 'Seal a UTC month; closing it again changes nothing',
  })
  close(@Req() call: Call): Promise<Close> {
    const named = monthOf(call);
    return this.seats.run(() => closeMonth(this.ledger, named, authorOf(call.caller)));
  }

  @Endpoint({
    method: 'GET',
    path: '/v1/months',
    roles: ['finance'],
    response: z.object({ months: z.array(close) }),
    summary: 'List the closed months, with their digests',
  })
  list(): { months: Close[] } {
    return { months: listCloses(this.ledger.log.control) };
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
    const [named, { tenant_id: tenantId }] = [monthOf(call), parse(statementsQuery, call.query)];
    return this.seats.run(() => readStatements(this.ledger, named, tenantId));
  }
}
