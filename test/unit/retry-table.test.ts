import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';

const read = (path) => readFileSync(new URL(`../../${path}`, import.meta.url), 'utf8');
const namesIn = (text, pattern) => new Set(Array.from(text.matchAll(pattern), ([, name]) => name));

test("the architecture page's table of retries has every RetryReason, and no other", () => {
  const reasons = namesIn(read('libs/ledger/src/write/job.ts'), /^ {2}\| '(\w+)'/gm);
  const [table] = /^\| Reason [^]*?\n\n/m.exec(read('docs/architecture.md'));
  expect(reasons).toContain('stale');
  expect(namesIn(table, /^\| `(\w+)`/gm)).toEqual(reasons);
});
