import type { Command } from 'commander';
import { addCommand, pairs } from '../options.js';

export function addImport(program: Command): void {
  addCommand(
    program,
    'import <file>',
    'load usage history from CSV or JSON Lines (- for standard input); twice counts once',
  )
    .option('--tenant <id>', 'the tenant of rows that name none')
    .option('--model <name>', 'the model of rows that name none')
    .option('--set <name=value>', 'any other attribute, for rows that lack it; may be repeated', pairs)
    .option('--column <name=field>', 'read a column as a field, usage.NAME or dimensions.NAME, or ignore it', pairs)
    .option('--source <name>', "keeps this file's ids and rows apart from another's")
    .option('--dry-run', 'only check the file')
    .action(async (file, options) => (await import('../import.js')).importFile(file, options));
}
