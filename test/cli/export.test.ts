import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { cli } from '../support/cli.js';
import { testNode } from '../support/node.js';

const earmark = cli(await testNode({ role: 'api' }));
await earmark.json('adjust', '--tenant', 'acme', '--amount', '3', '--date', '2024-02-05', '--reason', 'a late fee');
const read = (name) => readFileSync(join(earmark.folder, name), 'utf8');

test('export takes a file, but no misspelt kind and no filter that it would ignore', async () => {
  await earmark.json('export', 'log.jsonl');
  expect(read('log.jsonl')).toContain('a late fee');
  await earmark.json('export', 'focus', '--month', '2024-02', '--output', 'focus.csv');
  expect(read('focus.csv')).toContain('BilledCost');
  expect(await earmark('export', 'focsu')).toMatchObject({ code: 2, stderr: expect.stringContaining('chargeback') });
  expect(existsSync(join(earmark.folder, 'focsu'))).toBe(false);
  expect(await earmark('export', '--tenant', 'acme')).toMatchObject({ code: 2, stdout: '' });
});

test("reprice needs no days, and close gives the month's cost", async () => {
  expect(await earmark.json('reprice')).toMatchObject({ applied: false, difference: '0' });
  expect(await earmark.json('close', '2024-02')).toMatchObject({ month: '2024-02', cost: '3' });
});
