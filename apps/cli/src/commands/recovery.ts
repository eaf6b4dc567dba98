import type { Command } from 'commander';
import { addCommand, pairs } from '../options.js';

export function addRecovery(program: Command): void {
  addCommand(program, 'restore <file>', 'turn an export of events into a ledger in an empty database; - reads a pipe')
    .option('--as-copy', 'give the ledger a new id, so that it can run beside the original')
    .action(async (file, options) => (await import('../recovery.js')).runRestore(file, options));

  addCommand(
    program,
    'recover [file]',
    'put back the events that a restored database lacks, from an export or else from Kafka',
  ).action(async (file, options) => (await import('../recovery.js')).runRecover(file, options));

  addCommand(program, 'attest [file]', 'give up lost events, and book the spend that is missing: a table, or --amount')
    .requiredOption('--author <name>', 'who vouches for it')
    .requiredOption('--evidence <text>', "what it rests on, such as a provider's report")
    .option('--amount <usd>', 'what was spent and is not in the ledger; 0 if nothing')
    .option('--tenant <id>', 'whose spend it is')
    .option('--attribute <name=value>', 'such as team_id=search; may be repeated', pairs)
    .option('--time <time>', 'when it was spent (default: now)')
    .action(async (file, options) => (await import('../recovery.js')).runAttest(file, options));
}
