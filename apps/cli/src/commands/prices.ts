import type { Command } from 'commander';
import { addCommand, single } from '../options.js';

export function addPrices(program: Command): void {
  const prices = program.command('prices').description('show prices, and update the price list');

  addCommand(prices, 'show <model>', "print a model's rates, where each came from, and its date")
    .option('--provider <name>', "at this provider, not the model's own", single)
    .option('--service-tier <tier>', 'such as batch, flex or priority', single)
    .option('--speed <speed>', 'such as fast', single)
    .option('--inference-geo <region>', 'such as us', single)
    .option('--at <time>', 'as of this date or time, not now', single)
    .action(async (model, options) => (await import('../prices.js')).show(model, options));

  addCommand(prices, 'update [source]', "take a newer list from a URL or a file; by default, genai-prices' latest")
    .option('--dry-run', 'only list what would change')
    .option('--date <date>', "the list's own date, if it is not today's", single)
    .action(async (source, options) => (await import('../prices.js')).update(source, options));
}
