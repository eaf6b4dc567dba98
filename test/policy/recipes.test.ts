import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';
import { policy } from '#contracts/policy';
import { readPolicyText } from '#contracts/policy-text';
import { DEFAULT_CEILINGS, FIRST_POLICY } from '#domain/policy/default-policy';
import { codeBlocks, readPage } from '../support/manual.js';
import { fakeClock, testNode } from '../support/node.js';

const page = readPage('docs/policy.md');

const [reference, cookbook = ''] = page.split('\n## Recipes\n');
const [preamble, ...recipes] = cookbook.split('\n### ');

test("the reference's policies are valid, and its defaults are the real ones", () => {
  const [example, ceilings, first] = codeBlocks(reference, 'yaml').map((text) => readPolicyText(policy, text));
  expect(example?.tenants).toHaveProperty('acme');
  expect([ceilings?.platform?.rules, first]).toEqual([DEFAULT_CEILINGS, FIRST_POLICY]);
  expect(recipes).toHaveLength(6);
});

test.each(recipes.map((text) => [text.split('\n')[0], text]))('%s', async (_, recipe) => {
  const node = await testNode({ policy: codeBlocks(recipe, 'yaml')[0], clock: fakeClock(), role: 'api' });
  const [calls = ''] = codeBlocks(recipe, 'sh');
  const env = { PATH: process.env.PATH, EARMARK_URL: node.url, EARMARK_KEY: node.key };
  const { stdout } = await promisify(execFile)('sh', ['-c', codeBlocks(preamble, 'sh')[0] + calls], { env });
  const expected = [...calls.matchAll(/^# (.*)$/gm)].map((comment) => JSON.parse(comment[1]!));
  expect(JSON.parse(`[${stdout.trim().split('\n').join()}]`)).toMatchObject(expected);
  await node.close();
});
