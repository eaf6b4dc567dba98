import type { Command } from 'commander';
import { wholeNumber } from '../options.js';

export function addDemo(program: Command): void {
  program
    .command('demo')
    .description('fill a throwaway ledger with a month of made-up traffic, and print a link to its console')
    .option('--port <number>', 'port to listen on (default: any free one)', wholeNumber(0, 65_535))
    .option('--days <number>', 'days of history', wholeNumber(1, 90), 30)
    .option('--json', 'print the link, address and key as JSON')
    .action(async (options) => (await import('../demo/demo.js')).demo(options));
}
