import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { verify } from '#ledger/verify/verify';
import { scene } from '../support/scene.js';
import { Auditor } from './auditor.js';

const { given, clock, first } = await scene();
const { constantFrom: oneOf, integer, record } = fc;
const sometimes = (arbitrary, inEvery = 4) =>
  fc.oneof({ arbitrary: fc.constant(undefined), weight: inEvery - 1 }, { arbitrary, weight: 1 });
const upTo = (max, min = 0) => fc.noBias(integer({ min, max }));

const scoping = {
  per: oneOf(undefined, undefined, ['user_id'], ['model'], ['user_id', 'model']),
  match: sometimes(oneOf<object>({ class: 'batch' }, { model: 'big' })),
  when_absent: oneOf('deny', 'skip', 'skip'),
  thresholds: sometimes(fc.constant([{ at: 0.5, action: 'deny', match: { class: 'batch' } }])),
};
const mode = sometimes(fc.constant('shadow'), 6);
const window = oneOf('hour', 'day', 'rolling 1h', 'lifetime');
const durableRule = fc.oneof(
  record({ kind: oneOf('budget'), limit: upTo(200), window, mode, ...scoping }),
  record({ kind: oneOf('quota'), resource: oneOf('units'), limit: upTo(200), window, mode, ...scoping }),
  record({ kind: oneOf('quota'), limit: upTo(10), window, mode, ...scoping }),
  record({ kind: oneOf('concurrency'), limit: upTo(5, 1), mode, ...scoping }),
  record({ kind: oneOf('concurrency'), resource: oneOf('units'), limit: upTo(100), mode, ...scoping }),
  record({ kind: oneOf('ceiling'), resource: oneOf('units'), limit: upTo(30, 15), match: scoping.match }),
);
const rateRule = fc.oneof(
  record({
    kind: oneOf('rate'),
    window: oneOf('1m'),
    limit: upTo(6, 1),
    algorithm: oneOf(undefined, 'fixed_window'),
    ...scoping,
  }),
  record({
    kind: oneOf('rate'),
    window: oneOf('1m'),
    limit: upTo(90, 20),
    algorithm: oneOf('fixed_window'),
    resource: oneOf('units'),
    ...scoping,
  }),
);
const durableRules = fc.array(durableRule, { minLength: 1, maxLength: 3 });

const amounts = record({ cost: upTo(30), units: upTo(30) });
const likely = record({ cost: upTo(12), units: upTo(12) });
const bound = record({ cost: upTo(90, 20), units: upTo(30) });
const model = oneOf('big', 'small');
const labels = record({ user_id: oneOf('ada', 'ada', 'bob', undefined), class: sometimes(oneOf('batch')), model });
/** `pick` chooses among the operations that exist when the step is reached. */
const pick = upTo(99);
const reserve = { verb: oneOf('reserve'), labels, parentPick: sometimes(pick, 2), dry_run: sometimes(oneOf(true), 10) };
const step = fc.oneof(
  { weight: 6, arbitrary: record({ ...reserve, amounts, settle: sometimes(oneOf(true), 5) }) },
  { weight: 4, arbitrary: record({ ...reserve, parentPick: sometimes(pick), amounts: likely, bound }) },
  {
    weight: 2,
    arbitrary: record({ ...reserve, amounts: record({ cost: upTo(70), units: upTo(70) }), envelope: oneOf(true) }),
  },
  {
    weight: 3,
    arbitrary: record({
      verb: oneOf('attempt'),
      pick,
      attempt: oneOf('2', '3'),
      model,
      amounts,
      bound: sometimes(bound, 2),
    }),
  },
  {
    weight: 3,
    arbitrary: record({
      verb: oneOf('charge'),
      pick,
      attempt: oneOf('1', '1', '2'),
      amounts: fc.option(amounts, { nil: undefined }),
    }),
  },
  { weight: 3, arbitrary: record({ verb: oneOf('settle'), pick, amounts: sometimes(amounts, 2) }) },
  { weight: 4, arbitrary: record({ verb: oneOf('release', 'expire', 'expire'), pick }) },
  { weight: 2, arbitrary: record({ verb: oneOf('repeat'), pick }) },
  { weight: 3, arbitrary: record({ verb: oneOf('wait'), ms: oneOf(7000, 30_000, 600_000, 3_000_000) }) },
  { weight: 1, arbitrary: record({ verb: oneOf('policy'), rules: durableRules }) },
);

const dollars = (cents) => String(cents / 100);
const isCost = (rule) => rule.kind === 'budget';
const plainCopy = (value) => JSON.parse(JSON.stringify(value));
const named = (rules, prefix) => plainCopy(rules).map((rule, index) => ({ ...rule, id: prefix + index }));
const written = (rules) => rules.map((rule) => ({ ...rule, limit: isCost(rule) ? dollars(rule.limit) : rule.limit }));

/** The status, or the reason for a refusal. */
async function send(
  node,
  tenant,
  { verb, id, amounts: cents, bound: most, labels: given, attempt: attempt_id, model: name, ...flags },
) {
  if (verb === 'expire') return (await tenant.expire(id)).kind === 'fault' ? 404 : 200;
  const [usage, bound] = [cents, most].map((each) => each && { cost: dollars(each.cost), units: each.units });
  const metered = bound && { bound, wait_ms: 0 };
  const { user_id, ...dimensions } = given ?? {};
  const { status, body } = await (verb === 'reserve'
    ? node.reserve(usage, { operation_id: id, subject: { user_id }, dimensions, ...metered, ...flags })
    : verb === 'attempt'
      ? node.attempt(id, { attempt_id, estimate: usage, dimensions: { model: name }, ...metered })
      : node[verb](id, { attempt_id, usage }));
  if (['conflict', 'operation_ended'].includes(body.reason_code) && flags.dry_run) return 409;
  return body.decision ? (body.reason_code ?? 201) : status;
}

async function expectBalances(node, auditor: Auditor, attributes) {
  const expected = auditor.rules
    .filter((rule) => rule.kind !== 'ceiling' && (rule.match?.model ?? attributes.model) === attributes.model)
    .map((rule) => {
      const { used, held } = auditor.balance(rule, attributes);
      const show = isCost(rule) ? dollars : String;
      return { rule_id: rule.id, used: show(used), held: show(held) };
    });
  expect(await node.balances(attributes)).toMatchObject(expected);
}

test(
  'random policies and commands on two nodes agree with an independent auditor',
  { timeout: 3_600_000 },
  async () => {
    const seen = new Set();
    const steps = fc.array(fc.noBias(step), { minLength: 1, maxLength: 80, size: 'max' });
    const property = fc.asyncProperty(
      durableRules,
      fc.array(rateRule, { maxLength: 2 }),
      fc.noBias(steps),
      async (durable, rates, script: any[]) => {
        const rulesWith = (rules) => [...named(rules, 'rule'), ...named(rates, 'rate')];
        const tenant = await given(written(rulesWith(durable)), { at: '2027-01-15T22:50:00Z' });
        const auditor = new Auditor(rulesWith(durable), clock());
        const sent: any[] = [];
        for (const [index, { pick: choice, parentPick, ...rest }] of script.entries()) {
          const node = tenant.on(index);
          if (rest.verb === 'wait') auditor.nowMs = (clock.advance(rest.ms), clock());
          else if (rest.verb === 'policy') await tenant.setRules(written((auditor.rules = rulesWith(rest.rules))));
          else if (rest.verb !== 'repeat' || sent.length > 0) {
            const ids = Object.keys(auditor.operations);
            const envelopes = ids.filter((id) => auditor.operations[id].envelope);
            const id = rest.verb === 'reserve' ? `op${index}` : (ids[choice % ids.length] ?? 'none');
            const command =
              rest.verb === 'repeat'
                ? sent[choice % sent.length]
                : plainCopy({ ...rest, id, parent: envelopes[parentPick % envelopes.length] });
            sent.push(command);
            const answer = await send(node, tenant, command);
            expect(auditor.run(command), `step ${index}: ${JSON.stringify(command)}`).toContain(answer);
            seen.add(answer);
          }
          if (index % 10 === 9) await expectBalances(node, auditor, { user_id: 'ada', model: 'big' });
        }
        for (const user_id of ['ada', 'bob'])
          for (const name of ['big', 'small']) await expectBalances(tenant, auditor, { user_id, model: name });
      },
    );
    await fc.assert(property, {
      seed: Number(process.env.EARMARK_TEST_SEED ?? 3),
      numRuns: Number(process.env.EARMARK_TEST_RUNS ?? 30),
      endOnFailure: true,
    });
    expect((await verify(first.ledger)).findings).toEqual([]);
    const refusals = [
      'budget_exhausted',
      'quota_exhausted',
      'envelope_exhausted',
      'room_held',
      'rate_exceeded',
      'concurrency_exceeded',
    ];
    expect([...seen]).toEqual(
      expect.arrayContaining([200, 201, 404, 409, 'too_large', 'attribute_missing', ...refusals]),
    );
  },
);
