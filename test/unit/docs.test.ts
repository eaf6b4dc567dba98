import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { readPage } from '../support/manual.js';

const repository = (...path) => join(import.meta.dirname, '../..', ...path);
const manual = readdirSync(repository('docs'))
  .filter((name) => name.endsWith('.md'))
  .map((name) => `docs/${name}`);
const pages = ['README.md', 'CONTRIBUTING.md', ...manual];
const found = (page, pattern) => [...readPage(page).matchAll(pattern)].map(([, text]) => text);

test('the README lists every page', () => {
  for (const page of [...manual, 'CONTRIBUTING.md', 'CHANGELOG.md'])
    expect(readPage('README.md')).toContain(`(${page})`);
});

test.each(pages)('every link in %s leads to a file', (page) => {
  const targets = found(page, /\]\((?!https?:|#)([^)#]+)/g);
  expect(targets.filter((target) => !existsSync(repository(dirname(page), target)))).toEqual([]);
});

test.each(pages)('every source path that %s names exists', (page) => {
  const paths = found(page, /`((?:apps|bench|deploy|docs|examples|libs|lua|migrations|scripts|test)\/[\w./-]*)`/g);
  expect(paths.filter((path) => !existsSync(repository(path)))).toEqual([]);
});
