import { type Command, Option } from 'commander';
import type { Key } from '#contracts/control';
import { addCommand, pairs, single } from '../options.js';
import { print, table } from '../output.js';
import { Service } from '../service.js';

const keyTable = (keys: Key[]): string[] =>
  table(keys, ['key_id', 'role', 'tenant_id', 'pin', 'name', 'created_at', 'expires_at', 'last_used_at', 'revoked_at']);

export function addKeys(program: Command): void {
  const keys = program.command('keys').description('create, list and revoke keys');

  addCommand(keys, 'create', 'create a key, which is shown this once')
    .addOption(
      new Option('--role <role>', 'what the key may do')
        .choices(['reader', 'service', 'finance', 'admin'])
        .makeOptionMandatory(),
    )
    .option('--tenant <id>', 'bind the key to one tenant', single)
    .option('--pin <name=value>', 'fix an attribute; may be repeated', pairs)
    .option('--name <text>', 'a label for people')
    .option('--expires-at <time>', 'when the key stops working (RFC 3339)', single)
    .action(async (options) => {
      const { role, tenant, pin, name, expiresAt } = options;
      const body = { role, tenant_id: tenant, pin, name, expires_at: expiresAt };
      const made = await new Service(options).call<Key & { key: string }>('POST', '/v1/keys', { body });
      await print(options, made, () => [...keyTable([made]), '', 'The key is shown this once:', made.key]);
    });

  addCommand(keys, 'list', 'list the keys', true).action(async (options) => {
    const answer = await new Service(options).call<{ keys: Key[] }>('GET', '/v1/keys');
    await print(options, answer, () => keyTable(answer.keys));
  });

  addCommand(keys, 'revoke <key_id>', 'revoke a key on every node').action(async (keyId, options) => {
    const revoked = await new Service(options).call<Key>('DELETE', `/v1/keys/${encodeURIComponent(keyId)}`);
    await print(options, revoked, () => keyTable([revoked]));
  });
}
