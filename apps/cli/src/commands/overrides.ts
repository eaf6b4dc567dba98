import { randomUUID } from 'node:crypto';
import type { Command } from 'commander';
import { addCommand, type CommonOptions, pairs, single } from '../options.js';
import { print, table } from '../output.js';
import { Service } from '../service.js';

type Row = Record<string, unknown>;

const COLUMNS = {
  grants: ['grant_id', 'tenant_id', 'rule_id', 'scope', 'amount', 'spent', 'expires_at', 'author', 'reason'],
  halts: ['halt_id', 'tenant_id', 'match', 'scope', 'rule_id', 'created_at', 'author', 'reason'],
};
type Kind = keyof typeof COLUMNS;

async function change(kind: Kind, options: CommonOptions, method: string, path: string, body?: Row): Promise<void> {
  const changed = await new Service(options).call<Row>(method, `/v1/${kind}${path}`, { body });
  await print(options, changed, () => table([changed], COLUMNS[kind]));
}

function addGroup(program: Command, kind: Kind, description: string, listed: string): Command {
  const group = program.command(kind).description(description);
  addCommand(group, 'list', `list ${listed}`, true)
    .option('--tenant <id>', "only this tenant's", single)
    .action(async (options) => {
      const query = { tenant_id: options.tenant };
      const answer = await new Service(options).call<Record<Kind, Row[]>>('GET', `/v1/${kind}`, { query });
      await print(options, answer, () => table(answer[kind], COLUMNS[kind]));
    });
  return group;
}

function addCreate(
  group: Command,
  description: string,
): Command<[], { json?: true; dataDir: string; reason: string; id?: string }> {
  return addCommand(group, 'create', description)
    .requiredOption('--reason <text>', 'why, for the log')
    .option('--id <id>', 'makes the command safe to repeat; a new one by default');
}

export function addOverrides(program: Command): void {
  addCreate(addGroup(program, 'grants', 'raise limits, on the record', 'the grants'), "raise one rule's limit")
    .requiredOption('--rule <id>', 'the rule to raise', single)
    .requiredOption('--amount <decimal>', 'by how much')
    .option('--tenant <id>', 'whose rule it is; left out for a rule that all tenants share', single)
    .option('--scope <name=value>', "a value for each of the rule's per attributes", pairs)
    .option('--expires-at <time>', 'when the unspent part is taken back (RFC 3339)')
    .action((options) => {
      const { id = `grant-${randomUUID()}`, tenant, rule, scope, amount, reason, expiresAt } = options;
      const body = { grant_id: id, tenant_id: tenant, rule_id: rule, scope, amount, reason, expires_at: expiresAt };
      return change('grants', options, 'POST', '', body);
    });

  const halts = addGroup(program, 'halts', 'stop work until it is lifted', 'the halts in force');
  addCreate(halts, 'refuse every admission that matches')
    .option('--tenant <id>', "stop only this tenant's work", single)
    .option('--match <name=value>', 'an attribute and its value or * pattern; may be repeated', pairs)
    .action((options) => {
      const { id = `halt-${randomUUID()}`, tenant, match, reason } = options;
      if (tenant === undefined && !match)
        throw new Error("Say what to stop with --tenant or --match. To stop everything: --match 'tenant_id=*'");
      return change('halts', options, 'POST', '', { halt_id: id, tenant_id: tenant, match: match ?? {}, reason });
    });
  addCommand(halts, 'lift <halt_id>', 'lift a halt on every node').action((haltId, options) =>
    change('halts', options, 'DELETE', `/${encodeURIComponent(haltId)}`),
  );
}
