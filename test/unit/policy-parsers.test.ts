import * as fc from 'fast-check';
import moment from 'moment-timezone';
import { describe, expect, test } from 'vitest';
import { formatMoney, parseMoney } from '#contracts/money';
import { policy } from '#contracts/policy';
import { readPolicyText } from '#contracts/policy-text';
import { Fault } from '#contracts/problem';
import { decimal } from '#contracts/usage';
import { compilePatterns } from '#domain/policy/pattern';
import { compileTenant } from '#domain/policy/tenant';
import { compileWindow } from '#domain/limits/window';

const holds = (property: fc.Property<any>, numRuns = 2000) => fc.assert(property, { seed: 7, numRuns });
const madeOf = (parts: Iterable<string>, maxLength = 12) => fc.string({ unit: fc.constantFrom(...parts), maxLength });
const read = (text) => readPolicyText(policy, text);

function errorsIn(text) {
  try {
    read(text);
  } catch (error) {
    if (error instanceof Fault) return error.errors!;
    throw error;
  }
  return [];
}

describe('amounts', () => {
  test('every amount survives writing and reading, in one spelling', async () => {
    await holds(
      fc.property(fc.bigInt(0n, 10n ** 24n), (amount) => {
        const text = formatMoney(amount);
        expect(text).toMatch(/^(0|[1-9]\d*)(\.\d{0,11}[1-9])?$/);
        expect([parseMoney(text), decimal.parse(text)]).toEqual([amount, text]);
      }),
    );
  });

  test('text is refused unless it is a plain decimal, and is never rounded', async () => {
    await holds(
      fc.property(madeOf('0000123456789999..-+e, $x', 16), (text) => {
        const { success, data } = decimal.safeParse(text);
        const isPlain = /^(\d+(\.\d{1,12}0*)?|-0+(\.0+)?)$/.test(text) && Number(text) <= 1e12;
        expect(success).toBe(isPlain);
        if (success) expect(Number(data)).toBe(Math.abs(Number(text)));
      }),
    );
  });

  test('a number is rounded to 12 places, or refused', async () => {
    await holds(
      fc.property(fc.oneof(fc.double(), fc.double({ min: 1e-14, max: 1e13 })), (number) => {
        const { success, data } = decimal.safeParse(number);
        expect(success).toBe(number >= 0 && number <= 1e12);
        if (success) expect(Math.abs(Number(data) - number)).toBeLessThanOrEqual(5.001e-13 + number * 2e-16);
      }),
    );
  });
});

describe('patterns', () => {
  test('only * is special', async () => {
    await holds(
      fc.property(madeOf('aab**.?', 6), madeOf('aab.?', 6), (pattern, value) => {
        const oracle = new RegExp(`^${pattern.replace(/[.?]/g, '\\$&').replaceAll('*', '.*')}$`);
        expect(compilePatterns([pattern])(value)).toBe(oracle.test(value));
      }),
      5000,
    );
  });

  test('a pattern that would make a regular expression backtrack for ever is answered', () => {
    expect(compilePatterns([`${'*a'.repeat(127)}*b`])('a'.repeat(256))).toBe(false);
  });
});

describe('windows', () => {
  test('any spelling is refused by its field, or gives a window that has a length', async () => {
    const spelling = madeOf(
      ['rolling ', 'rolling ', 'day', '0', '1', '24', '999999', 'ms', 's', 'm', 'h', 'd', ' ', '.', '-'],
      4,
    );
    await holds(
      fc.property(fc.constantFrom('rate', 'budget'), spelling, (kind, window) => {
        const { data, error } = policy.safeParse({ platform: { rules: [{ id: 'a', kind, limit: 1, window }] } });
        if (error) return void expect(error.issues.map(({ path }) => path.at(-1))).toEqual(['window']);
        const { rate, shape } = compileTenant(data, undefined).rules[0]!;
        const { startMs, endMs } = shape.window.periodAt(1.8e12);
        expect(rate?.windowMs ?? endMs - startMs).toSatisfy((lengthMs) => lengthMs > 0 && lengthMs < Infinity);
      }),
    );
  });

  test('calendar periods leave no gap and no overlap, in zones that skip or repeat midnight too', async () => {
    const zone = fc.constantFrom(
      'America/Santiago',
      'America/Havana',
      'Asia/Beirut',
      'Australia/Lord_Howe',
      'Pacific/Chatham',
      'Africa/Casablanca',
    );
    const unit = fc.constantFrom('hour', 'day', 'week', 'month');
    const time = fc.integer({ min: Date.UTC(2024, 0), max: Date.UTC(2030, 0) });
    await holds(
      fc.property(zone, unit, fc.integer({ min: 1, max: 31 }), time, (timeZone, spelling, day, timeMs) => {
        const window = compileWindow(spelling, timeZone, spelling === 'month' ? day : 1);
        const { startMs, endMs } = window.periodAt(timeMs);
        expect(startMs <= timeMs && timeMs < endMs).toBe(true);
        expect([window.periodAt(startMs - 1).endMs, window.periodAt(endMs).startMs]).toEqual([startMs, endMs]);
        const date = (atMs) => moment.tz(atMs, timeZone).format('YYYY-MM-DD');
        if (spelling !== 'hour') expect(date(startMs - 1)).not.toBe(date(startMs));
      }),
      300,
    );
  });
});

describe('policy text', () => {
  const clean =
    'tenants:\n  acme:\n    rules:\n      - id: cap\n        kind: budget\n        limit: 1000\n        window: month\n';

  test.each([
    ['CRLF', clean.replaceAll('\n', '\r\n')],
    ['CR', clean.replaceAll('\n', '\r')],
    ['a byte order mark, comments and empty lines', `\ufeff# Ours\n\n---\n${clean.replaceAll('\n', '  # why\n\n')}`],
    ['JSON with tabs', JSON.stringify(read(clean), undefined, '\t')],
    ['what GET answers', JSON.stringify({ policy_version: 3, policy: read(clean) })],
  ])('%s reads like the clean file', (_, text) => expect(read(text)).toEqual(read(clean)));

  test.each([
    ['1000', '1,000', 6, /"1,000": leave out separators/],
    ['1000', '$5', 6, /"\$5": leave out .*symbols/],
    ['1000', '', 6, /has no value/],
    ['month', 'Month', 7, /one of .*month.*found "Month"/],
    ['month', 'month\n        since: 01/02/2027', 8, /such as 2027-01-31.*found "01\/02\/2027"/],
    ['month', 'month\n        limit: 5', 8, /given twice/],
    ['        kind', '\tkind', 5, /Tabs are not allowed/],
    ['kind: ', 'kind:\u00a0', 5, /U\+00A0/],
    ['month', 'month\n        match: { __proto__: a }', undefined, /name of a tenant/],
    [clean, 'platform: { rules: [{ id: a, kind: budget, limit: 1,000, window: day }] }', 1, /comma ends the value/],
    [clean, '{"platform": {},\n"platform": {}}', 2, /given twice/],
    [clean, 'plans: {}\n---\nplans: {}', 2, /second document/],
    [clean, '['.repeat(100), 1, /nested over 64/],
    [clean, '# nothing\n', 1, /is empty/],
    [clean, 'plans: &a { p: *a }', undefined, /circular/],
  ])('%#: a message names the cause', (from, to, line, message) => {
    const [error] = errorsIn(clean.replace(from, () => to));
    expect([error?.line, error?.message]).toEqual([line, expect.stringMatching(message)]);
  });

  test('a number where text is expected is that text, and an amount keeps every digit', () => {
    const rule =
      '{ "id": 1, "kind": "budget", "limit": 123456789012.123456789012, "window": "day", "match": { "team_id": 42, "v": [1.10, true] } }';
    const expected = { id: '1', limit: '123456789012.123456789012', match: { team_id: '42', v: ['1.10', 'true'] } };
    expect(read(`{ "platform": { "rules": [${rule}] } }`).platform?.rules).toMatchObject([expected]);
    expect(read('plans: { 007: {} }\ndefault_plan: 007')).toEqual({ plans: { '007': {} }, default_plan: '007' });
  });

  test('YAML past its bound is refused, and JSON of that length is read or has its errors named', () => {
    const json = JSON.stringify(read(clean));
    expect(() => readPolicyText(policy, clean, 10)).toThrow(/send JSON/);
    expect(readPolicyText(policy, json, 10)).toEqual(read(clean));
    expect(() => readPolicyText(policy, json.replace('month', 'moon'), 10)).toThrow(/^tenants.acme.rules.0.window/);
  });

  test('any damage to a file gives a policy or errors, never a crash', async () => {
    const junk = madeOf(
      [...'{}[]:,-&*!|>"\'#%?\n\t a0', '<<: ', '!!set ', '!!binary ', '---\n', 'null', '*a', '&a '],
      5,
    );
    await holds(
      fc.property(fc.nat(clean.length), fc.nat(20), junk, (at, cut, inserted) => {
        for (const { message } of errorsIn(clean.slice(0, at) + inserted + clean.slice(at + cut)))
          expect(message).not.toMatch(/^$|Cannot read|is not a function/);
      }),
      1000,
    );
  });

  test.each([
    ['nesting', `{"plans":${'['.repeat(50_000)}${']'.repeat(50_000)}}`],
    [
      'aliases',
      Array.from({ length: 30 }, (_, n) => `a${n}: &a${n} [${n ? `*a${n - 1}, *a${n - 1}` : 'x'}]`).join('\n'),
    ],
  ])('runaway %s is refused', (_, text) => expect(errorsIn(text)).not.toEqual([]));
});
