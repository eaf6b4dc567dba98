import type { Command } from 'commander';
import type { RelayProgress } from '#api/events/events.controller';
import { addCommand, wholeNumber } from '../options.js';
import { print, table } from '../output.js';
import { Service } from '../service.js';

export function addTopics(program: Command): void {
  addCommand(program, 'relay', 'show how far the events have been sent to Kafka, or send them again')
    .option('--from <position>', 'send again, starting with this position', wholeNumber(0))
    .action(async (options) => {
      const { from } = options;
      const [method, body] = from === undefined ? ['GET'] : ['POST', { from }];
      const answer = await new Service(options).call<RelayProgress>(method, '/v1/relay', { body });
      await print(options, answer, () => table([answer], ['sent', 'head']));
    });

  const letters = program.command('dead-letters').description('list and resend the usage records that were refused');

  addCommand(letters, 'list', 'list the dead letters', true).action(async (options) =>
    (await import('../dead-letters.js')).list(options),
  );

  addCommand(
    letters,
    'resend [records...]',
    'send all of them again, or those named as TOPIC/PARTITION/OFFSET; each counts once',
  ).action(async (records, options) => (await import('../dead-letters.js')).resend(records, options));
}
