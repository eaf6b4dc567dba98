import { expect, test } from 'vitest';
import { fits } from '#domain/limits/check';
import { checksFor, FIT_VECTORS } from '../support/fit-vectors.js';

test.each(FIT_VECTORS)('under a limit of $limit at $level, requests of $amounts fit: $fit', (vector) => {
  let { level } = vector;
  const verdicts = checksFor(vector).map((check) => {
    const fitted = fits(check, level);
    if (fitted) level += check.amount;
    return fitted;
  });
  expect(verdicts).toEqual(vector.fit);
});
