#!/usr/bin/env node
import { createRequire } from 'node:module';
import { Command, CommanderError } from 'commander';
import { addBalances } from './commands/balances.js';
import { addEvents } from './commands/events.js';
import { addExport } from './commands/export.js';
import { addImport } from './commands/import.js';
import { addAdjust, addReprice } from './commands/corrections.js';
import { addReconcile } from './commands/reconcile.js';
import { addKeys } from './commands/keys.js';
import { addOverrides } from './commands/overrides.js';
import { addPolicy } from './commands/policy.js';
import { addPrices } from './commands/prices.js';
import { addDemo } from './commands/demo.js';
import { addRefusals } from './commands/refusals.js';
import { addRecovery } from './commands/recovery.js';
import { addServe } from './commands/serve.js';
import { addStatements } from './commands/statements.js';
import { addTopics } from './commands/topics.js';
import { addSpend } from './commands/spend.js';
import { addVerify } from './commands/verify.js';
import { OutputClosed, remark } from './output.js';

// A failed write is reported to its writer. Without a listener it would also end the process, mid-work.
for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});

const program = new Command('earmark')
  .description('Decides whether an AI call may spend, before it spends, and keeps the books.')
  .version((createRequire(import.meta.url)('#package') as { version: string }).version)
  .exitOverride();

// These files import libraries only as types, or with import() when a command runs, so that help is quick.
addServe(program);
addPolicy(program);
addPrices(program);
addKeys(program);
addOverrides(program);
addBalances(program);
addSpend(program);
addEvents(program);
addVerify(program);
addDemo(program);
addRefusals(program);
addReconcile(program);
addAdjust(program);
addReprice(program);
addStatements(program);
addExport(program);
addRecovery(program);
addTopics(program);
addImport(program);

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode === 0 ? 0 : 2;
  } else if (!(error instanceof OutputClosed)) {
    const { message, cause } = error as Error;
    const reason = cause instanceof Error && !message.includes(cause.message) ? ` (${cause.message})` : '';
    for (const line of `earmark: ${message}${reason}`.split('\n')) remark(line);
    process.exitCode = 2;
  }
}
