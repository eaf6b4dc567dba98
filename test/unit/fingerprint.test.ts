import { expect, test } from 'vitest';
import { fingerprintOf } from '#domain/operation/fingerprint';

const of = (body, name = 'reserve') => fingerprintOf({ name, body } as any);
const body = {
  estimate: { cost: '0.25', input_tokens: 12, bytes: 2 ** 40 },
  subject: { user_id: 'ü' },
  requires: ['a', 'b'],
};

test('a fingerprint is stored, so it never changes', () => {
  expect(of(body)).toBe('jjY4FS_rGc');
});

test('order, addressing and spelled-out defaults are no part of the content', () => {
  const { estimate, ...rest } = body;
  expect(of({ ...rest, estimate, tenant_id: 't', wait_ms: 5, degradable: false })).toBe(of(body));
});

test('commands that differ a little have different fingerprints', () => {
  const prints = [of(body), of(body, 'attempt'), of({ ...body, requires: ['b', 'a'] })];
  for (let a = 0; a < 200; a++) {
    for (let b = 0; b < 200; b++)
      prints.push(of({ usage: { input_tokens: a, output_tokens: b } }), of({ usage: { cost: `${a}.${b}` } }));
  }
  expect(new Set(prints).size).toBe(prints.length);
});
