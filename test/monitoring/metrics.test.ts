import { readFileSync } from 'node:fs';
import { describe, expect, it } from 'vitest';
import { parse } from 'yaml';
import { MAX_LIMIT_SERIES } from '#ledger/fullest-limits';
import { MAX_TENANT_LABELS } from '#api/status/spending';
import { MAX_RULE_LABELS } from '#api/status/traffic';
import { readPage } from '../support/manual.js';
import { acme, fakeClock, testNode } from '../support/node.js';
import { ownPostgres, ownRedis } from '../support/servers.js';

const budget = { id: 'acme-monthly', kind: 'budget', limit: 10, window: 'month' };

const scrape = async (node, key = node.key) =>
  (await fetch(`${node.url}/metrics`, { headers: key ? { authorization: `Bearer ${key}` } : {} })).text();

/** The values of the series that have all of the labels. */
function values(text, name, labels = {}) {
  return text
    .split('\n')
    .filter((line) => new RegExp(`^earmark_${name}[{ ]`).test(line))
    .filter((line) => Object.entries(labels).every(([label, value]) => line.includes(`${label}="${value}"`)))
    .map((line) => Number(line.split(' ').at(-1)));
}

describe('/metrics', () => {
  it('counts decisions, spend and latency, and reads limits as they now stand', async () => {
    const clock = fakeClock();
    const node = await testNode({ clock, policy: acme([budget]) });
    await node.reserve(2, { operation_id: 'a', dimensions: { class: 'batch' } });
    await node.charge('a', { attempt_id: '1', outcome: 'failed' });
    await node.attempt('a', { attempt_id: '2' });
    await node.reserve(1, { operation_id: 'b' });
    await node.reserve(20);
    await node.reserve(20, { dry_run: true });
    let text = await scrape(node);
    const one = (name, labels?) => values(text, name, labels)[0];
    expect([one('limit_used'), one('limit_held'), one('limit_headroom')]).toEqual([2, 3, 5]);
    expect(one('limit_utilization_ratio', { rule_id: 'acme-monthly', tenant_id: 'acme' })).toBe(0.5);

    await node.settle('a', { usage: { cost: 12, input_tokens: 30, output_tokens: 4 } });
    await node.charge('a', { attempt_id: '1', usage: { cost: 1 } });
    text = await scrape(node);
    expect(one('decisions_total', { decision: 'ALLOW' })).toBe(3);
    expect(one('decisions_total', { reason_code: 'budget_exhausted' })).toBe(1);
    expect(one('rule_refusals_total', { rule_id: 'acme-monthly' })).toBe(1);
    const spend = [
      'spend_usd',
      'reversed_spend_usd',
      'retry_spend_usd',
      'estimated_spend_usd',
      'overrun_usd',
      'tokens',
    ];
    expect(spend.map((name) => one(`${name}_total`, { class: 'batch' }))).toEqual([15, 2, 12, 2, 10, 34]);
    expect(one('limit_overshoot')).toBe(3);
    expect(one('command_duration_seconds_bucket', { command: 'charge', le: '+Inf' })).toBe(2);

    clock.set('2027-02-02T00:00:00Z');
    await node.ledger.submit({ name: 'expire', tenantId: 'acme', operationId: 'b', body: {} });
    text = await scrape(node);
    expect([one('expiries_total'), one('limit_utilization_ratio')]).toEqual([1, 0]);
  });

  it('shows a limit that only usage reports or adjustments have filled', async () => {
    const node = await testNode({
      clock: fakeClock(),
      policy: { platform: {}, plans: { all: { rules: [budget] } }, default_plan: 'all' },
    });
    const data = { tenant_id: 'acme', usage: { cost: 12 } };
    await node.post('/v1/usage', { specversion: '1.0', type: 'used', source: 'test', id: '1', data });
    await node.post('/v1/adjustments', {
      adjustment_id: 'fee',
      tenant_id: 'other',
      usage: { cost: '11' },
      reason: 'a fee',
      moves_budgets: true,
    });
    expect(values(await scrape(node), 'limit_overshoot')).toEqual([2, 1]);
    expect(values(await scrape(node), 'limit_overshoot')).toEqual([2, 1]);
  });

  it('names tenants and amounts only to a key that may read them all', async () => {
    const shared = { id: 'size', kind: 'ceiling', resource: 'cost', limit: 50 };
    const node = await testNode({ clock: fakeClock(), policy: acme([budget], { platform: { rules: [shared] } }) });
    await node.reserve(7, { settle: true });
    await node.reserve(7);
    await node.reserve(70);
    const keyOf = async (body) => (await node.post('/v1/keys', body)).body;
    const revoked = await keyOf({ role: 'reader' });
    await (await node.another()).call('DELETE', `/v1/keys/${revoked.key_id}`);
    const limited = [{ role: 'service' }, { role: 'reader', tenant_id: 'acme' }, { role: 'reader', pin: { a: 'b' } }];
    for (const { key } of [revoked, { key: '' }, { key: 'wrong' }, ...(await Promise.all(limited.map(keyOf)))]) {
      const text = await scrape(node, key);
      expect(text).not.toMatch(/acme|usd|earmark_limit_/);
      expect(values(text, 'rule_refusals_total', { rule_id: 'size' })).toEqual([1]);
    }
    for (const role of ['reader', 'finance'])
      expect(values(await scrape(node, (await keyOf({ role })).key), 'spend_usd_total')).toEqual([7]);
  });

  it('keeps its labels bounded, its sums whole and the fullest limit in view', async () => {
    const names = Array.from({ length: 500 }, (_, n) => `t"\\${n}`);
    const rulesOf = (name) => ({ rules: [{ ...budget, id: name }] });
    const clock = fakeClock();
    const tenants = Object.fromEntries(names.map((name) => [name, rulesOf(name)]));
    const node = await testNode({ clock, policy: { platform: {}, tenants } });
    const each = (cost, operation_id) =>
      node.post('/v1/batch', {
        commands: names.map((tenant_id, n) => ({
          command: 'reserve',
          tenant_id,
          operation_id,
          estimate: { cost: cost(n) },
          settle: true,
        })),
      });
    await each((n) => (n === 444 ? 9 : 1), 'a');
    await each(() => 20, 'b');
    const text = await scrape(node);
    const sum = (list) => list.reduce((a, b) => a + b);
    expect(values(text, 'spend_usd_total')).toHaveLength(MAX_TENANT_LABELS + 1);
    expect(sum(values(text, 'spend_usd_total'))).toBe(508);
    expect(values(text, 'rule_refusals_total')).toHaveLength(MAX_RULE_LABELS + 1);
    expect(sum(values(text, 'rule_refusals_total'))).toBe(500);
    expect(values(text, 'limit_utilization_ratio')).toHaveLength(MAX_LIMIT_SERIES);
    expect(values(text, 'limit_utilization_ratio', { tenant_id: String.raw`t\"\\444` })).toEqual([0.9]);

    for (let hour = 0; hour < 2; hour++) {
      clock.advance(3_600_000);
      await scrape(node);
    }
    await node.reserve(1, { tenant_id: names[499], settle: true });
    expect(values(await scrape(node), 'spend_usd_total', { tenant_id: String.raw`t\"\\499` })).toEqual([1]);
  });

  it('shows unchecked admissions, and is still served with both stores down', async () => {
    const [postgres, redis] = await Promise.all([ownPostgres(), ownRedis()]);
    const rate = { id: 'rpm', kind: 'rate', limit: 5, window: '1m' };
    const node = await testNode({ databaseUrl: postgres.url, redisUrl: redis.url, policy: acme([rate]) });
    await redis.kill();
    expect((await node.reserve(1)).body.unchecked).toEqual(['rpm']);
    expect(values(await scrape(node), 'rule_unchecked_total', { rule_id: 'rpm' })).toEqual([1]);
    await postgres.kill();
    const text = await scrape(node);
    expect(values(text, 'unchecked_admissions_total')).toEqual([1]);
    expect(['postgres', 'redis'].flatMap((check) => values(text, 'check_ok', { check }))).toEqual([0, 0]);
    await node.close();
  });

  it('serves, on a worker too, exactly the metrics in the manual, and all that the shipped rules name', async () => {
    const worker = await testNode({ role: 'worker' });
    const served = [...(await scrape(worker)).matchAll(/^# TYPE (earmark_\w+)/gm)].map(([, name]) => name);
    const rules = parse(readFileSync('deploy/prometheus-rules.yml', 'utf8')).groups.flatMap((group) => group.rules);
    const named = rules.flatMap(({ expr }) => expr.match(/[\w:]*earmark_[\w:]+/g) ?? []);
    expect(named.length).toBeGreaterThan(20);
    for (const name of named)
      expect([...served, ...rules.map(({ record }) => record)]).toContain(name.replace(/_bucket$/, ''));
    const documented = readPage('docs/monitoring.md').match(/(?<=^\| `)earmark_\w+/gm);
    expect(documented.toSorted()).toEqual(served.toSorted());
  });
});
