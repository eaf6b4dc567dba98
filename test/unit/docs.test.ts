import { existsSync, readdirSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { readPage } from '../support/manual.js';

const repository = (...path) => join(import.meta.dirname, '../..', ...path);
const readme = readPage('README.md');

test('every link in the manual leads to a file, and the README lists every page', () => {
  const pages = readdirSync(repository('docs')).filter((name) => name.endsWith('.md'));
  for (const page of pages) expect(readme).toContain(`(docs/${page})`);
  for (const page of [repository('README.md'), ...pages.map((name) => repository('docs', name))]) {
    for (const [, target] of readFileSync(page, 'utf8').matchAll(/\]\((?!https?:|#)([^)#]+)/g)) {
      expect(existsSync(join(dirname(page), target)), `${page} links to ${target}`).toBe(true);
    }
  }
});
