import type { Command } from 'commander';
import type { Balance } from '#contracts/answers';
import { addCommand, pairs, queryOf, single } from '../options.js';
import { print, table } from '../output.js';
import { Service } from '../service.js';

const COLUMNS = [
  'rule_id',
  'scope',
  'resource',
  'limit',
  'used',
  'held',
  'remaining',
  'reset_at',
  'exhausts_at',
] as const;

export function addBalances(program: Command): void {
  addCommand(program, 'balances', 'show where each rule stands whose per attributes are given')
    .argument('[name=value...]', 'attributes, such as user_id=ada', pairs)
    .option('--tenant <id>', "the tenant; without one, the key's own or else the platform", single)
    .action(async (attributes, options) => {
      const query = queryOf(attributes, { tenant_id: options.tenant });
      const answer = await new Service(options).call<{ balances: Balance[] }>('GET', '/v1/balances', { query });
      await print(options, answer, () => table(answer.balances, COLUMNS));
    });
}
