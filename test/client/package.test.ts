import { execFile } from 'node:child_process';
import { cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { promisify } from 'node:util';
import { beforeAll, expect, test } from 'vitest';
import { atEndOfFile } from '../support/cleanup.js';
import { codeBlocks, readPage } from '../support/manual.js';
import { acme, fakeClock, testNode } from '../support/node.js';
import { tempDir } from '../support/servers.js';
import { ANSWER, startProvider } from './provider.js';

const repository = (...path) => join(import.meta.dirname, '../..', ...path);
const [project, node, provider] = await Promise.all([tempDir(), testNode({ clock: fakeClock() }), startProvider()]);
atEndOfFile(provider.stop);
const installed = join(project, 'node_modules/earmark-client');
const budget = (limit) => acme([{ id: 'monthly', kind: 'budget', limit, window: 'month' }]);
const blocks = codeBlocks(readPage('docs/client.md'), 'js');

async function run(program, args, env = {}) {
  const base = { PATH: process.env.PATH, HOME: process.env.HOME };
  const openai = { OPENAI_API_KEY: 'none', OPENAI_BASE_URL: `${provider.url}/v1` };
  const options = { cwd: project, env: { ...base, ...openai, ...env } };
  return (await promisify(execFile)(program, args, options)).stdout.trim();
}

function runCode(code) {
  writeFileSync(join(project, 'example.mjs'), code);
  return run('node', ['example.mjs']);
}

// A new user's folder, beside a local server: the tarball, what it depends on, and nothing else of Earmark's.
beforeAll(async () => {
  const tarball = (await run('npm', ['pack', '--silent', repository('libs/client')])).split('\n').at(-1);
  mkdirSync(installed, { recursive: true });
  await run('tar', ['-xzf', tarball, '-C', installed, '--strip-components=1']);
  const { dependencies } = JSON.parse(readFileSync(join(installed, 'package.json'), 'utf8'));
  for (const name of [...Object.keys(dependencies), 'openai', '@types/node']) {
    mkdirSync(dirname(join(project, 'node_modules', name)), { recursive: true });
    symlinkSync(repository('node_modules', name), join(project, 'node_modules', name));
  }
  cpSync(repository('examples'), project, { recursive: true });
  mkdirSync(join(project, '.earmark'));
  writeFileSync(join(project, '.earmark/serve.json'), JSON.stringify({ url: node.url }));
  writeFileSync(join(project, '.earmark/admin.key'), node.key);
  await node.setPolicy(budget(10));
});

test('the package depends on one parser, at the version that is tested', () => {
  const read = (folder) => JSON.parse(readFileSync(join(folder, 'package.json'), 'utf8')).dependencies;
  expect(Object.keys(read(installed))).toEqual(['@streamparser/json']);
  expect(read(repository())).toMatchObject(read(installed));
});

test('its types stand alone, and catch a mistake', async () => {
  const code = `import { Earmark } from 'earmark-client';
    const decision = await new Earmark().reserve({ estimate: { cost: '1' }, subject: { user_id: 'u' } });
    export const reason: string = decision.ok ? decision.decision : decision.reason_code;
    // @ts-expect-error
    await new Earmark().settle('id', { outcome: 'fine' });`;
  writeFileSync(join(project, 'typed.mts'), code);
  const flags = ['--noEmit', '--strict', '--module', 'nodenext', '--lib', 'es2025', '--types', 'node'];
  expect(await run(repository('node_modules/.bin/tsc'), [...flags, 'typed.mts'])).toBe('');
});

test("the manual's examples run", async () => {
  const printed = [];
  for (const code of blocks) printed.push(await runCode(code));
  expect(printed).toEqual([ANSWER, ANSWER, 'settled']);
});

test('an agent and its sub-agents share one allowance', async () => {
  expect((await run('node', ['agent.mjs'])).split('\n')).toEqual([
    `price: ${ANSWER}`,
    `lifetime: ${ANSWER}`,
    'history: skipped, it does not fit in the allowance',
  ]);
  expect((await node.balance('monthly')).held).toBe('0');
});

const settings = { EARMARK_URL: node.url, EARMARK_KEY: node.key };

test('curl and Python reserve and settle', async () => {
  const settled = JSON.parse((await run('sh', ['curl.sh'], settings)).split('\n').at(-1));
  expect(settled).toMatchObject({ status: 'settled', charged: { cost: '0.00065' } });
  expect(await run('python3', ['reserve.py'], settings)).toBe('Charged $0.00065');
});

test('with the budget spent, each example is refused before the provider is called', async () => {
  await node.setPolicy(budget(0));
  const calls = provider.requests.length;
  expect(await runCode(blocks[0])).toMatch(/^402 Earmark: .*monthly/);
  await expect(run('sh', ['curl.sh'], settings)).rejects.toMatchObject({
    stdout: expect.stringContaining('budget_exhausted'),
  });
  await expect(run('python3', ['reserve.py'], settings)).rejects.toThrow('budget_exhausted');
  expect(provider.requests).toHaveLength(calls);
});
