import { afterEach, expect, test } from 'vitest';
import { runCleanups } from '../support/cleanup.js';
import { chaos, sum, summary } from './run.js';

afterEach(runCleanups);

test('no promise is broken under one fault of every kind', { timeout: 300_000 }, async () => {
  const run = await chaos({ seed: 1, operations: 9000, faults: 12, lull: 3, seconds: 200 });
  expect(sum(run.violations), summary(run)).toBe(0);
  expect(Object.keys(run.faults)).toHaveLength(12);
  // The caps were tight, and the faults were felt.
  expect(Math.min(run.admitted, run.refusals)).toBeGreaterThan(1000);
  expect(run.unanswered).toBeGreaterThan(0);
  // The quiet tenant, who was never refused, was heard beside the hostile one.
  expect(Math.min(run.quiet.answered, run.hostile.requests)).toBeGreaterThan(20);
});

test('without the guard, the auditor finds caps oversubscribed', { timeout: 300_000 }, async () => {
  const run = await chaos({ seed: 1, operations: 4000, faults: 0, seconds: 200, guard: false, neighbours: false });
  expect(run.violations.oversubscribed, summary(run)).toBeGreaterThan(0);
});
