import { execFile } from 'node:child_process';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { CLI } from '../support/cli.js';
import { codeBlocks, readPage } from '../support/manual.js';
import { fakeClock, testNode } from '../support/node.js';
import { tempDir } from '../support/servers.js';

const repository = (...path) => join(import.meta.dirname, '../..', ...path);
const readme = readPage('README.md');
const blocks = (language) => codeBlocks(readme, language);

test("the README's examples do what it says", async () => {
  const [node, cwd] = await Promise.all([testNode({ clock: fakeClock() }), tempDir()]);
  mkdirSync(join(cwd, '.earmark'));
  writeFileSync(join(cwd, '.earmark/serve.json'), JSON.stringify({ url: node.url }));
  writeFileSync(join(cwd, '.earmark/admin.key'), node.key);
  const env = { PATH: process.env.PATH, OPENAI_API_KEY: 'none', OPENAI_BASE_URL: `${node.url}/no-provider`, CLI };
  const run = async (program, ...args) => (await promisify(execFile)(program, args, { cwd, env })).stdout.trim();
  const shell = (code) =>
    run('sh', '-ec', code.replaceAll('http://127.0.0.1:7070', node.url).replaceAll('npx earmark', 'node "$CLI"'));
  const [, requests, budget] = blocks('sh');

  const answers = (await shell(requests)).split('\n');
  const promised = [...requests.matchAll(/^# (.*)/gm)].map(([, line]) => line.split(' … '));
  expect(answers).toHaveLength(3);
  promised.forEach((parts, index) => parts.forEach((part) => expect(answers[index]).toContain(part)));

  await shell(budget);
  const program = blocks('js')[0]
    .replace('earmark-client', repository('dist/libs/client/src/earmark.js'))
    .replace("'openai'", JSON.stringify(repository('node_modules/openai/index.mjs')));
  expect(await run('node', '--input-type=module', '-e', program)).toMatch(/^402 Earmark: .*monthly/);
});
