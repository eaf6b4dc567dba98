import { randomUUID } from 'node:crypto';
import { describe, expect, test } from 'vitest';
import { guardsOf } from '#domain/limits/guard';
import { checksFor, FIT_VECTORS, isExactAsDouble } from '../support/fit-vectors.js';
import { fakeClock, testNode } from '../support/node.js';

const clock = fakeClock();
const { counters, database, log } = (await testNode({ clock, role: 'api' })).ledger;

async function luaVerdicts(checks) {
  const candidates = checks.map((check) => ({ checks: [check], takes: true }));
  const verdicts = await counters.admit(counters.groupOfLimit(checks[0]), 'test', clock(), candidates);
  return verdicts?.map(({ fits }) => fits);
}

/** Whether the append would write a batch of these admissions. It changes no total. */
async function guardAllows(checks) {
  const event = {
    type: 'Extended',
    tenantId: 'acme',
    operationId: randomUUID(),
    version: 1,
    timeMs: clock(),
    data: {},
  };
  const guards = guardsOf(checks.map((check) => [check]));
  const { status } = await log.append({ events: [event as any], controlSeen: log.control.position, guards });
  expect(['done', 'guard']).toContain(status);
  return status === 'done';
}

describe.each(FIT_VECTORS)('under a limit of $limit at $level, requests of $amounts', (vector) => {
  const { level, fit } = vector;

  test('Lua agrees about a copy of a total', async () => {
    const checks = checksFor(vector, 'quota', randomUUID());
    await counters.publish({ nowMs: clock(), position: 1, totals: [[checks[0].counter, { used: level, held: 0n }]] });
    expect(await luaVerdicts(checks)).toEqual(fit);
  });

  test.runIf(isExactAsDouble(vector))('Lua agrees about a rate', async () => {
    const checks = checksFor(vector, 'rate', randomUUID());
    const [{ counter, rule, limit }] = checks;
    const corrections = [{ counter, rate: rule.rate, limit, takenAtMs: clock(), change: level }];
    await counters.publish({ nowMs: clock(), position: 0, corrections });
    expect(await luaVerdicts(checks)).toEqual(fit);
  });

  test('the SQL guard agrees', async () => {
    const checks = checksFor(vector, 'quota', randomUUID());
    await database.query('insert into earmark.totals values ($1, 0, $2, $3)', [
      checks[0].counter,
      level / 2n,
      level - level / 2n,
    ]);
    const admitted: unknown[] = [];
    for (const check of checks) if (await guardAllows([...admitted, check])) admitted.push(check);
    expect(checks.map((check) => admitted.includes(check))).toEqual(fit);
  });
});
