import type { Command } from 'commander';
import { addCommand, single, wholeNumber } from '../options.js';

export function addPolicy(program: Command): void {
  const policy = program.command('policy').description('check, apply and show the policy');
  const tenant = ['--tenant <id>', "one tenant's part, not the whole policy", single] as const;

  addCommand(policy, 'check <file>', 'check a YAML or JSON policy without a service; - is standard input')
    .option(...tenant)
    .action(async (file, options) => (await import('../policy.js')).check(file, options));

  addCommand(policy, 'apply <file>', 'replace the policy, and list what changes')
    .option(...tenant)
    .option('--dry-run', 'only list what would change')
    .option('--if-version <number>', 'refuse unless the policy is still at this version', wholeNumber(0))
    .action(async (file, options) => (await import('../policy.js')).apply(file, options));

  addCommand(policy, 'show', 'print the policy in force, in a form that can be applied again')
    .option(...tenant)
    .action(async (options) => (await import('../policy.js')).show(options));

  addCommand(policy, 'schema', 'print the JSON Schema of a policy file, for editors').action(async () =>
    (await import('../policy.js')).schema(),
  );
}
