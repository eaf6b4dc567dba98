import { describe, expect, test } from 'vitest';
import { addTotal } from '#domain/limits/counter-changes';
import { guardsOf } from '#domain/limits/guard';
import { event, given, NOW, policy } from './given.js';

const USD = 10n ** 12n;
const cost = (amount) => ({ cost: String(amount) });
const budget = (limit, rest = {}) => ({ id: 'cap', kind: 'budget', limit: String(limit), window: 'lifetime', ...rest });

const reserved = (estimate, data = {}, rest = {}) =>
  event('Reserved', { attributes: {}, estimate, policy_version: 2, expires_at_ms: NOW + 60_000, ...data }, rest);
const charged = (usage, data = {}) =>
  event('AttemptCharged', { attempt_id: '1', attributes: {}, admitted_at_ms: NOW, usage, lines: [], ...data });
const settled = event('Settled', { outcome: 'complete', attributes: {}, permit: true });

describe('reserve', () => {
  test('holds the estimate, priced for its model', () =>
    given()
      .when('reserve', {
        estimate: { input_tokens: 2000, output_tokens: 500 },
        dimensions: { model: 'big' },
        ttl_ms: 5000,
      })
      .thenEvents(
        event('Reserved', {
          estimate: { input_tokens: 2000, cost: '2.5' },
          attributes: { model: 'big', provider: 'north' },
          expires_at_ms: NOW + 5000,
        }),
      ));

  test('with settle, is charged and ended in the same write', () =>
    given()
      .when('reserve', { estimate: cost(3), settle: true })
      .thenEvents(event('Reserved'), event('AttemptCharged', { usage: cost(3) }), event('Settled')));

  test('sent again is a repeat, and with other content a conflict', () => {
    const { events } = given().when('reserve', { estimate: cost(3) }).plan;
    given(...events)
      .when('reserve', { estimate: cost(3) })
      .thenRepeat();
    given(...events)
      .when('reserve', { estimate: cost(4) })
      .thenFault('conflict');
  });

  test('is refused under a halt', () =>
    given(event('Halted', { halt_id: 'h', match: { user_id: 'ann' } }, { operationId: 'control' }))
      .when('reserve', { estimate: cost(1), subject: { user_id: 'ann' } })
      .thenRefused('halted'));

  test('is refused if a budget cannot price it', () =>
    given(policy([budget(10)]))
      .when('reserve', { estimate: { input_tokens: 1 }, dimensions: { model: 'nobody-knows-it' } })
      .thenRefused('price_unknown'));

  test('is refused if it lacks an attribute that a rule counts by', () =>
    given(policy([budget(10, { per: ['user_id'] })]))
      .when('reserve', { estimate: cost(1) })
      .thenRefused('attribute_missing'));

  test('leaves a limit to a check, which says how full the counter may be', () => {
    const { plan } = given(policy([budget(10)])).when('reserve', { estimate: cost(3) });
    expect(plan.checks).toMatchObject([{ amount: 3n * USD, maxLevel: 7n * USD }]);
  });
});

describe('attempt', () => {
  test('holds a retry beside the first attempt', () =>
    given(reserved(cost(3)))
      .when('attempt', { attempt_id: '2', estimate: cost(1) })
      .thenEvents(event('AttemptAdmitted', { attempt_id: '2', estimate: cost(1) })));

  test('that replaces the first is checked only for what it adds', () => {
    const { plan } = given(policy([budget(10)]), reserved(cost(3))).when('attempt', {
      attempt_id: '1',
      estimate: cost(4),
    });
    expect(plan.checks).toMatchObject([{ amount: USD }]);
  });

  test('is too late after the ending', () =>
    given(reserved(cost(3)), charged(cost(3)), settled)
      .when('attempt', { attempt_id: '2' })
      .thenFault('operation_ended'));
});

describe('charge and settle', () => {
  test('an overrun is charged in full', () =>
    given(policy([budget(5)]), reserved(cost(3)))
      .when('settle', { usage: cost(8) })
      .thenEvents(event('AttemptCharged', { usage: cost(8), was: { held: cost(3) } }), event('Settled')));

  test('with no usage, the estimate is charged and marked', () =>
    given(reserved(cost(3)))
      .when('settle')
      .thenEvents(event('AttemptCharged', { usage: cost(3), estimated: true }), event('Settled')));

  test('a late report replaces an estimate', () =>
    given(reserved(cost(3)), charged(cost(3), { estimated: true }), settled)
      .when('charge', { attempt_id: '1', usage: cost(1) })
      .thenEvents(event('AttemptCharged', { usage: cost(1), was: { charge: { usage: cost(3) } } })));

  test('a measured charge is not replaced', () =>
    given(reserved(cost(3)), charged(cost(2)))
      .when('charge', { attempt_id: '1', usage: cost(1) })
      .thenFault('conflict'));

  test('an operation that was never reserved is not found', () => given().when('settle').thenFault('not_found'));
});

describe('release, extend and expire', () => {
  const later = { nowMs: NOW + 60_000 };

  test('a release frees the hold', () =>
    given(reserved(cost(3)))
      .when('release')
      .thenEvents(event('Released', { freed: [{ attempt_id: '1', held: cost(3) }], permit: true })));

  test('a settled operation cannot be released', () =>
    given(reserved(cost(3)), charged(cost(3)), settled)
      .when('release')
      .thenFault('conflict'));

  test('an extension only ever lengthens the lease', () => {
    given(reserved(cost(3)))
      .when('extend', { ttl_ms: 90_000 })
      .thenEvents(event('Extended', { expires_at_ms: NOW + 90_000 }));
    given(reserved(cost(3)))
      .when('extend', { ttl_ms: 1000 })
      .thenEvents();
  });

  test('nothing expires before its time', () =>
    given(reserved(cost(3)))
      .when('expire')
      .thenEvents());

  test('an expired hold is charged at its estimate', () =>
    given(reserved(cost(3)))
      .when('expire', {}, later)
      .thenEvents(event('AttemptCharged', { usage: cost(3), estimated: true, lapsed: true }), event('Expired')));

  test('or freed, if the tenant says so', () =>
    given(policy([], { on_expiry: 'release' }), reserved(cost(3)))
      .when('expire', {}, later)
      .thenEvents(event('Expired', { freed: [{ held: cost(3) }] })));
});

describe('envelopes', () => {
  const envelope = reserved(cost(10), { envelope: true }, { operationId: 'job' });

  test("a child draws on its parent, in the parent's stream", () =>
    given(envelope)
      .when('reserve', { estimate: cost(4), parent: 'job' })
      .thenEvents(
        event('Reserved'),
        event('Drawn', { drawn: cost(4), held_change: cost(-4) }, { operationId: 'job' }),
      ));

  test('a child cannot overdraw it', () =>
    given(envelope, event('Drawn', { drawn: cost(7) }, { operationId: 'job' }))
      .when('reserve', { estimate: cost(4), parent: 'job' })
      .thenRefused('envelope_exhausted'));
});

describe('two nodes whose clocks differ, each asking for all of a rolling budget', () => {
  /** Whether the guard lets the second write once the first has. */
  function bothPass(window, aheadMs) {
    const [fast, slow] = [NOW + aheadMs, NOW].map(
      (nowMs) => given(policy([budget(10, { window })])).when('reserve', { estimate: cost(10) }, { nowMs }).plan,
    );
    const totals = new Map();
    for (const change of fast!.changes) addTotal(totals, change.counter, change);
    const levelOf = (names) => names.reduce((sum, name) => sum + (totals.get(name)?.held ?? 0n), 0n);
    return guardsOf([slow!.checks]).every((guard) => levelOf(guard.totals) <= guard.maxLevel);
  }

  test.each([
    ['rolling 1m', 2000],
    ['rolling 1m', -2000],
    ['rolling 1m', 14_000],
    ['rolling 5s', 4900],
    ['rolling 1s', 990],
    ['rolling 10m', 14_000],
    ['rolling 24h', 14_000],
  ])('%s, %i ms apart: only one is admitted', (window, aheadMs) => expect(bothPass(window, aheadMs)).toBe(false));

  test('both are admitted if no window holds both', () => expect(bothPass('rolling 1s', 2000)).toBe(true));
});
