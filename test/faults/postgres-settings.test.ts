import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { replay, verify } from '#ledger/verify/verify';
import { acme, testNode } from '../support/node.js';
import { atOnce, budget, statuses } from '../support/scene.js';
import { freshDatabase, query } from '../support/servers.js';

const nameOf = (url) => new URL(url).pathname.slice(1);

test('a role that can only create things in a schema made for it runs the ledger', async () => {
  const url = await freshDatabase();
  const role = `role_${randomUUID().slice(0, 8)}`;
  await query(
    url,
    `create role ${role} login password 'made-up'; create schema earmark; grant usage, create on schema earmark to ${role};
     revoke all on schema public from public`,
  );
  const databaseUrl = Object.assign(new URL(url), { username: role, password: 'made-up' }).href;
  await expect(query(databaseUrl, 'create schema if not exists earmark')).rejects.toThrow('permission denied');
  const node = await testNode({ databaseUrl, policy: acme([budget(100)]) });
  expect((await node.reserve(1, { settle: true })).status).toBe(201);
  await expect.poll(() => query(databaseUrl, 'select cost from earmark.spend_by_day')).toEqual([{ cost: '1' }]);
  for (const check of [replay, verify]) expect((await check(node.ledger)).findings).toEqual([]);
  expect((await node.get('/readyz')).body.status).toBe('ready');
});

test.each([
  ['synchronous_commit', 'off'],
  ['default_transaction_isolation', 'serializable'],
])('with %s %s by default, caps are exact and every commit waits for the disk', async (name, value) => {
  const databaseUrl = await freshDatabase();
  await query(databaseUrl, `alter database ${nameOf(databaseUrl)} set ${name} = '${value}'`);
  const first = await testNode({ databaseUrl, role: 'api', policy: acme([budget(100)]) });
  // A deferred trigger runs as the transaction commits.
  await query(
    databaseUrl,
    `create table commits (waits text);
     create function note() returns trigger language plpgsql as $$
       begin insert into commits values (current_setting('synchronous_commit')); return null; end $$;
     create constraint trigger note after insert on earmark.events initially deferred for each row execute function note()`,
  );
  const nodes = [first, await first.another()];
  expect(statuses(await atOnce(40, (n) => nodes[n % 2].reserve(5)))).toEqual({ 201: 20, 402: 20 });
  expect(await query(databaseUrl, 'select distinct waits from commits')).toEqual([{ waits: 'on' }]);
});
