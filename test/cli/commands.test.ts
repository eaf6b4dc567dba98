import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { freePort } from '#stack/address';
import { CLI, cli } from '../support/cli.js';
import { acme, api, fakeClock, testNode } from '../support/node.js';
import { as, budget, user } from '../support/scene.js';

const node = await testNode({ role: 'api', clock: fakeClock() });
const earmark = cli(node);
const policyText = (limit) =>
  `\ufefftenants:\r\n  acme:\r\n    rules:\r\n      - id: cap\r\n        kind: budget\r\n        limit: ${limit}\r\n        window: month\r\n`;

describe('policy', () => {
  test('check needs no service, and gives file, line and field for each error', async () => {
    const offline = cli();
    expect((await offline.pipe(policyText(5), 'policy', 'check', '-')).code).toBe(0);
    const file = offline.file('bad.yaml', `${policyText('$5')}        pre: [user_id]\n`);
    const { code, stdout, stderr } = await offline('policy', 'check', file, '--json');
    expect(code).toBe(2);
    expect(stderr).toMatch(/^bad.yaml:6: tenants.acme.rules.0.limit: .*\nbad.yaml:8: tenants.acme.rules.0.pre: /m);
    expect(JSON.parse(stdout)).toMatchObject({ valid: false, errors: [{ line: 6 }, { line: 8 }] });
  });

  test('apply lists what changes, and a dry run changes nothing', async () => {
    await node.setPolicy(policyText(5));
    const { stdout } = await earmark('policy', 'apply', earmark.file('new.yaml', policyText(7)), '--dry-run');
    expect(stdout).toMatch(/changed +tenants.acme.rules.cap.limit +5 +7\n\nNothing was applied/);
    expect((await node.balance('cap')).limit).toBe('5');
    const part = earmark.file('part.json', JSON.stringify({ rules: [budget(9)] }));
    expect((await earmark('policy', 'apply', part, '--tenant', 'acme', '--if-version', '1')).stderr).toContain('412');
    await earmark.json('policy', 'apply', part, '--tenant', 'acme');
    expect((await node.balance('cap')).limit).toBe('9');
  });

  test('what show prints can be applied again', async () => {
    const rules = [
      budget('999999999999.000000000001', { match: { team_id: ['007', 'no', '*', 'a: b', 'a\u202eb\u2028'] } }),
    ];
    await node.setPolicy({
      platform: {},
      tenants: Object.fromEntries(['__proto__', '<<', '1.0', '~'].map((id) => [id, { rules }])),
    });
    for (const form of [[], ['--json']]) {
      const { stdout } = await earmark('policy', 'show', ...form);
      expect(stdout).not.toContain('\u202e');
      expect((await earmark.pipe(stdout, 'policy', 'apply', '-')).stdout).toContain('Nothing changes');
    }
  });

  test('schema describes a rule, as the service does, with no pattern that an editor would misread', async () => {
    const schema = await earmark.json('policy', 'schema');
    expect((await node.get('/policy.schema.json')).body).toEqual(schema);
    expect(JSON.stringify(schema)).not.toContain('\\p{');
    const { properties } = schema;
    expect(properties.tenants.additionalProperties.properties.rules.items.required).toEqual(['id', 'kind', 'limit']);
  });
});

test('a key is created, listed and revoked', async () => {
  await node.setPolicy(acme([]));
  const made = await earmark.json('keys', 'create', '--role', 'service', '--tenant', 'acme', '--pin', 'class=a=b');
  expect((await api(node.url, made.key).reserve(0)).body.dimensions).toEqual({ class: 'a=b' });
  await earmark.json('keys', 'revoke', made.key_id);
  expect((await earmark('keys')).stdout).toMatch(new RegExp(`${made.key_id} +service +acme +class=a=b +20\\S+ +20`));
  const refused = await cli({ ...node, key: made.key })('balances');
  expect(refused).toMatchObject({ code: 2, stdout: '', stderr: expect.stringMatching(/revoked.*401.*EARMARK_KEY/) });
});

test('a grant shows in the balances', async () => {
  await node.setPolicy(acme([budget(1, { per: ['user_id'] })]));
  await node.reserve('0.25', user('ada'));
  const scope = ['--tenant', 'acme', '--rule', 'cap', '--scope', 'user_id=ada'];
  await earmark.json('grants', 'create', ...scope, '--amount', '2', '--reason', 'launch');
  expect((await earmark('balances', '--tenant', 'acme', 'user_id=ada')).stdout).toBe(
    'RULE_ID  SCOPE                       RESOURCE  LIMIT  USED  HELD  REMAINING\n' +
      'cap      tenant_id=acme user_id=ada  cost          3     0  0.25       2.75\n',
  );
});

test("a halt is set and lifted, and users' text cannot steer the terminal", async () => {
  await node.setPolicy(acme([]));
  expect((await earmark('halts', 'create', '--reason', 'no scope')).code).toBe(2);
  await earmark.json('halts', 'create', '--id', 'a/b', '--match', 'user_id=ada', '--reason', 'one\rtwo\n\u202e');
  expect((await node.reserve(0, user('ada'))).status).toBe(403);
  expect((await earmark('halts', 'lift', 'a/b')).stdout).toContain('one\\u000dtwo\\u000a\\u202e');
  expect((await node.reserve(0, as('x', user('ada', { metadata: { note: '\x1b[2J\x9b' } })))).status).toBe(201);
  const { stdout } = await earmark('events', '--operation', 'x', '--json');
  expect(stdout).toMatch(/^[ -~\n]+$/);
  expect(JSON.parse(stdout).events[0].data.metadata.note).toBe('\x1b[2J\x9b');
});

test('a second tenant is refused, not taken in place of the first', async () => {
  const [halt, balances] = await Promise.all([
    earmark('halts', 'create', '--tenant', 'a', '--tenant', 'b', '--reason', 'a runaway'),
    earmark('balances', 'tenant_id=a', '--tenant', 'b'),
  ]);
  expect(halt).toMatchObject({ code: 2, stderr: expect.stringContaining('given twice') });
  expect(balances).toMatchObject({ code: 2, stderr: expect.stringContaining('both as an option and as a filter') });
});

test('events --follow prints what comes, and ends quietly when its reader leaves', async () => {
  await node.setPolicy(acme([]));
  const { position } = (await node.reserve(0, as('first'))).body;
  const child = spawn(process.execPath, [CLI, 'events', '--follow', '--after', `${position - 1}`], {
    env: earmark.env,
    timeout: 50_000,
  });
  const errors = child.stderr.toArray();
  expect(String(await once(child.stdout, 'data'))).toMatch(/Reserved +acme +first +cost=0\n/);
  const exited = once(child, 'exit');
  await once(child.stdout.destroy(), 'close');
  await node.reserve(0);
  expect([await exited, await errors]).toEqual([[0, null], []]);
});

test('--data-dir finds a local service, and one that has stopped is a clear error', async () => {
  const other = await node.another({ port: await freePort() });
  const local = cli();
  mkdirSync(join(local.folder, 'data'));
  local.file('data/serve.json', JSON.stringify({ url: other.url }));
  local.file('data/admin.key', other.key);
  expect(await local.json('halts', '--data-dir', 'data')).toEqual({ halts: [] });
  await other.close();
  const { code, stderr } = await local('halts', '--data-dir', 'data');
  expect([code, stderr]).toEqual([2, expect.stringContaining(`Cannot reach Earmark at ${other.url}`)]);
});
