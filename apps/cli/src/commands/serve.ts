import { type Command, InvalidArgumentError, Option } from 'commander';
import { dataDirOption, wholeNumber } from '../options.js';

/** An empty one, as from an unset variable, would listen on every interface. */
function address(host: string): string {
  if (host === '') throw new InvalidArgumentError('It must be an address, such as 127.0.0.1 or 0.0.0.0.');
  return host;
}

export function addServe(program: Command): void {
  program
    .command('serve')
    .description(
      'run the service, with a private Postgres and Redis unless EARMARK_DATABASE_URL and EARMARK_REDIS_URL name others',
    )
    .option('--port <number>', 'port to listen on', wholeNumber(0, 65_535), 7070)
    .option('--host <address>', 'address to listen on', address, '127.0.0.1')
    .addOption(dataDirOption('where the private servers and the admin key are kept'))
    .addOption(new Option('--role <role>', 'run only one part').choices(['api', 'worker']))
    .option('--install', 'install Postgres and Redis with apt or Homebrew, if a private server lacks its program')
    .action(async (options) => (await import('../serve.js')).serve(options));
}
