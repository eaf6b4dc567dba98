import { expect, test } from 'vitest';
import { Auditor } from '../chaos/auditor.js';

/** An acknowledged reserve of `cost` thousandths on the one task, whose cap is 500. */
function reserve(number, cost, told = {}) {
  const step = { kind: 'reserve', cost, done: true, position: 0, floor: 0, sentAt: 1, ...told };
  return { number, tenant: 'strict', task: 0, workflow: 0, user: 0, steps: [step] };
}

const reserved = (number, cost) => ({ type: 'Reserved', operation_id: String(number), data: { estimate: { cost } } });

function violationsOf(operations, log, refusals = []) {
  const auditor = new Auditor({ operations, refusals, tick: 9 });
  for (const [index, event] of log.entries()) auditor.read({ position: index + 1, tenant_id: 'strict', ...event });
  auditor.conclude();
  return Object.keys(auditor.violations).filter((check) => auditor.violations[check] > 0);
}

test.each([
  ['a cap that is just filled', [], [reserve(0, 300), reserve(1, 200)], [reserved(0, '0.3'), reserved(1, '0.2')]],
  [
    'a cap that is passed',
    ['oversubscribed'],
    [reserve(0, 300), reserve(1, 201)],
    [reserved(0, '0.3'), reserved(1, '0.201')],
  ],
  ['a lost write', ['lost'], [reserve(0, 1)], []],
  ['an altered amount', ['lost'], [reserve(0, 1)], [reserved(0, '0.002')]],
  ['a doubled write', ['unasked'], [reserve(0, 1)], [reserved(0, '0.001'), reserved(0, '0.001')]],
  ['a refused write that was made', ['unasked'], [reserve(0, 1, { done: false })], [reserved(0, '0.001')]],
  ['an unanswered write that was made', [], [reserve(0, 1, { done: false, doubted: true })], [reserved(0, '0.001')]],
  ['a position other than the one told', ['order'], [reserve(0, 1, { position: 2 })], [reserved(0, '0.001')]],
  ['a hold that never expires', ['leaked'], [reserve(0, 1, { kind: 'abandon' })], [reserved(0, '0.001')]],
])('the auditor judges %s', (_, expected, operations, log) => {
  expect(violationsOf(operations, log)).toEqual(expected);
});

test.each([
  ['did not fit beside a hold that was under way', [], 201, 1],
  ['fitted beside that hold', ['refused'], 200, 1],
  ['was answered before that hold was asked for', ['refused'], 201, 6],
])('the auditor judges a refusal that %s', (_, expected, cost, sentAt) => {
  const operation = reserve(1, cost, { done: false });
  const refusal = { operation, step: operation.steps[0], rule: 'task', floor: 0, toldAt: 5 };
  expect(violationsOf([reserve(0, 300, { sentAt }), operation], [reserved(0, '0.3')], [refusal])).toEqual(expected);
});
