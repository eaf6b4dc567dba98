import type { Command } from 'commander';
import type { Close, StatementLine, Statements } from '#contracts/statements';
import { addCommand } from '../options.js';
import { print, table } from '../output.js';
import { Service } from '../service.js';

const closeTable = (closes: Close[]): string[] => table(closes, ['month', 'cost', 'position', 'closed_at', 'digest']);

const monthPath = (month: string): string => `/v1/months/${encodeURIComponent(month)}`;

function statementLines({ month, status, position, cost, statements }: Statements): string[] {
  const heading = `${month}, ${status === 'closed' ? 'closed at' : 'still open, as of'} position ${position}: ${cost} USD`;
  return [
    heading,
    ...statements.flatMap((statement) => [
      '',
      `${statement.tenant_id}: ${statement.cost} USD, of which corrections to closed months: ${statement.corrections_cost}`,
      ...table(statement.lines, Object.keys(statement.lines[0] ?? {}) as (keyof StatementLine)[]),
    ]),
  ];
}

export function addStatements(program: Command): void {
  addCommand(program, 'close [month]', 'seal a UTC month, such as 2027-01; with none, list the closed months').action(
    async (month, options) => {
      const service = new Service(options);
      if (month === undefined) {
        const answer = await service.call<{ months: Close[] }>('GET', '/v1/months');
        return print(options, answer, () => closeTable(answer.months));
      }
      const closed = await service.call<Close & { replayed: boolean }>('POST', `${monthPath(month)}/close`);
      await print(options, closed, () => [
        ...closeTable([closed]),
        '',
        `${month} ${closed.replayed ? 'was closed already' : 'is closed'}. Keep the digest outside the database.`,
        `The statements: earmark statement ${month}`,
      ]);
    },
  );

  addCommand(program, 'statement <month>', "print a month's statement for each tenant")
    .option('--tenant <id>', 'only this tenant')
    .action(async (month, options) => {
      const query = { tenant_id: options.tenant };
      const answer = await new Service(options).call<Statements>('GET', `${monthPath(month)}/statements`, { query });
      await print(options, answer, () => statementLines(answer));
    });
}
