import { createHash } from 'node:crypto';
import { parse } from 'csv-parse/sync';
import { expect, test } from 'vitest';
import { parseMoney } from '#contracts/money';
import { digestLog } from '#ledger/archive/log-digest';
import { fakeClock, testNode } from '../support/node.js';
import { close, exported, POLICY, spend, statements, tamper, use } from './books.js';

async function january() {
  const clock = fakeClock('2027-01-15T12:00:00Z');
  return { clock, node: await testNode({ clock, policy: POLICY, role: 'api' }) };
}

const sheet = async (node, kind, query = {}) =>
  parse((await node.get(`/v1/exports/${kind}`, query)).body, { columns: true });

test('a month closes only when it is over and its reservations have ended, and only once', async () => {
  const { clock, node } = await january();
  await spend(node, '2');
  clock.set('2027-01-31T23:59:59.999Z');
  await node.reserve(3, { operation_id: 'slow' });
  expect((await close(node, '2027-01')).body).toMatchObject({
    status: 409,
    detail: expect.stringContaining('not over'),
  });
  clock.advance(1);
  await node.reserve(7, { operation_id: 'of-february' });
  expect((await close(node, '2027-01')).body.detail).toContain('open reservations (1), among them "slow"');
  await node.settle('slow', { usage: { cost: '2.5' } });

  const other = await node.another();
  const closes = (await Promise.all([node, other, node].map((one) => close(one, '2027-01')))).map(({ body }) => body);
  expect(closes.filter(({ replayed }) => !replayed)).toMatchObject([{ month: '2027-01', cost: '4.5' }]);
  expect(new Set(closes.map(({ digest }) => digest)).size).toBe(1);
  expect(await node.events({ type: 'MonthClosed' })).toHaveLength(1);

  const lines = (await exported(node, '?key_hashes=false')).split('\n').slice(1, closes[0].position + 1);
  expect(
    createHash('sha256')
      .update(`${lines.join('\n')}\n`)
      .digest('hex'),
  ).toBe(closes[0].digest);

  for (const month of ['2027-13', '2027-1', 'January'])
    expect((await close(node, month)).body.detail).toContain('such as 2027-01');
  expect((await close(await node.withKey({ role: 'reader' }), '2026-12')).status).toBe(403);
  expect((await close(await node.withKey({ role: 'finance' }), '2026-12')).body).toMatchObject({ cost: '0' });
});

test('whatever changes a closed month is a correction in the open one, counted once', async () => {
  const { clock, node } = await january();
  await spend(node, '1.000000000001');
  await use(node, '4', undefined, { tenant_id: 'globex' });
  await node.reserve(3, { operation_id: 'cancelled' });
  await node.settle('cancelled', { outcome: 'cancelled' });
  clock.set('2027-02-02T00:00:00Z');
  await use(node, '0.5', '2027-01-31T23:00:00Z');
  await spend(node, '10');
  await close(node, '2027-01');
  const sealed = await statements(node, '2027-01');
  expect(sealed).toMatchObject({ status: 'closed', cost: '8.500000000001' });
  expect(sealed.statements).toMatchObject([
    { tenant_id: 'acme', cost: '4.500000000001', lines: [{ estimated_cost: '3', requests: 3 }] },
    { tenant_id: 'globex', cost: '4' },
  ]);

  await node.charge('cancelled', { attempt_id: '1', usage: { cost: '1' } });
  await use(node, '0.25', '2027-01-20T00:00:00Z');
  const body = {
    adjustment_id: 'a',
    author: 'test',
    reason: 'refund',
    kind: 'manual',
    attributes: {},
    moves_budgets: false,
  };
  await node.ledger.submit({
    name: 'adjust',
    tenantId: 'globex',
    operationId: '\x1frefund',
    body: { ...body, usage: { cost: '-1' }, used_at_ms: Date.parse('2027-01-15') },
  });
  clock.set('2027-03-01T00:00:00Z');
  await close(node, '2027-02');
  await use(node, '0.125', '2027-01-02T00:00:00Z');
  // A node whose clock is a moment behind writes into a month that has just been closed.
  clock.advance(-1);
  await use(node, '20');

  expect(await statements(node, '2027-01')).toEqual(sealed);
  const [february, march] = [await statements(node, '2027-02'), await statements(node, '2027-03')];
  expect(february.statements).toMatchObject([
    {
      cost: '8.25',
      corrections_cost: '-1.75',
      lines: [
        { corrects: null, cost: '10' },
        { corrects: '2027-01', cost: '-1.75', estimated_cost: '-3', requests: 1 },
      ],
    },
    { tenant_id: 'globex', lines: [{ corrects: '2027-01', cost: '-1', adjusted_cost: '-1' }] },
  ]);
  expect(march).toMatchObject({ status: 'open', cost: '20.125' });
  expect(march.statements[0].lines.map(({ corrects }) => corrects)).toEqual(['2027-01', '2027-02']);

  const total = (await node.get('/v1/spend', { from: '2027-01-01T00:00:00Z', to: '2027-04-01T00:00:00Z' })).body.rows[0]
    .cost;
  const sum = (costs) => costs.reduce((all, cost) => all + parseMoney(cost), 0n);
  expect(total).toBe('35.875000000001');
  expect(sum([sealed, february, march].map(({ cost }) => cost))).toBe(parseMoney(total));
  expect(sum((await sheet(node, 'chargeback')).map(({ cost }) => cost))).toBe(parseMoney(total));
  expect(sum((await sheet(node, 'focus')).map(({ BilledCost }) => BilledCost))).toBe(parseMoney(total));
  expect(await sheet(node, 'focus', { month: '2027-02', tenant_id: 'globex' })).toMatchObject([
    {
      BilledCost: '-1',
      ChargeClass: 'Correction',
      BillingPeriodStart: '2027-02-01T00:00:00Z',
      BillingPeriodEnd: '2027-03-01T00:00:00Z',
      ChargePeriodStart: '2027-01-15T00:00:00Z',
      ChargePeriodEnd: '2027-01-16T00:00:00Z',
    },
  ]);
});

test('FOCUS has every required column, and no label runs as a formula', async () => {
  const { node } = await january();
  const usage = { input_tokens: 1000, output_tokens: 100, cost: '1' };
  await use(node, '1', undefined, {
    tenant_id: '=1+1',
    usage,
    subject: { team_id: '@a, "b"' },
    dimensions: { model: 'gpt-5' },
  });
  const [row] = await sheet(node, 'focus');
  const required = `BilledCost BillingAccountId BillingAccountName BillingCurrency BillingPeriodStart BillingPeriodEnd ChargeCategory
    ChargeDescription ChargePeriodStart ChargePeriodEnd ContractedCost EffectiveCost InvoiceIssuerName ListCost PricingQuantity
    PricingUnit ProviderName PublisherName ServiceCategory ServiceName`;
  expect(required.split(/\s+/).filter((column) => !row[column])).toEqual([]);
  expect(row).toMatchObject({
    ChargeClass: '',
    BillingAccountId: "'=1+1",
    ProviderName: 'openai',
    PricingQuantity: '1100',
  });
  expect(JSON.parse(row.Tags)).toEqual({ team_id: '@a, "b"' });
  expect(await sheet(node, 'chargeback', { by: 'team_id, model' })).toMatchObject([
    { month: '2027-01', tenant_id: "'=1+1", team_id: `'@a, "b"`, model: 'gpt-5', cost: '1' },
  ]);
  expect((await node.get('/v1/exports/chargeback', { format: 'json' })).body.rows).toMatchObject([
    { tenant_id: '=1+1' },
  ]);
});

const USAGE = "select position from earmark.events where type = 'UsageRecorded'";

test.each([
  [
    'edited',
    `update earmark.events set data = replace(data::text, '"cost":"1"', '"cost":"9"')::json where position in (${USAGE})`,
  ],
  ['given to another tenant', `update earmark.events set tenant_id = 'globex' where position in (${USAGE})`],
  ['removed', `delete from earmark.events where position = (${USAGE} limit 1)`],
  [
    'reordered',
    `update earmark.events set position = position - (select min(position) + max(position) from (${USAGE}) u) where position in (${USAGE});
     update earmark.events set position = -position where position < 0`,
  ],
])('the digest shows an event that was %s', async (how, sql) => {
  const { clock, node } = await january();
  await use(node, '1');
  await use(node, '2');
  clock.set('2027-03-01T00:00:00Z');
  const { position } = (await close(node, '2027-01')).body;
  const altered = async () => (await digestLog(node.ledger.database, node.ledger.log.control.closes)).altered;
  expect(await altered()).toEqual([]);
  await tamper(node.settings.databaseUrl, sql);
  expect(await altered()).toEqual([{ month: '2027-01', position }]);
  expect((await close(node, '2027-02')).body.detail).toContain('altered since 2027-01');
  if (how !== 'reordered') {
    expect((await statements(node, '2027-01')).status).toBe(409);
    expect((await node.get('/v1/exports/chargeback', { month: '2027-01' })).status).toBe(409);
    expect((await node.get('/v1/exports/focus')).status).toBe(409);
  }
  if (how === 'removed') await expect(exported(node)).rejects.toThrow('terminated');
});
