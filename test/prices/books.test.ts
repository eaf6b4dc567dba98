import { expect, test } from 'vitest';
import { readerPositions } from '#postgres/readers';
import { booksNode, findings, plain, policyWith } from '../finance/books.js';
import { cli } from '../support/cli.js';
import { testNode } from '../support/node.js';
import { query } from '../support/servers.js';

const usage = { input_tokens: 1_000_000, output_tokens: 0 };

test('an unknown count shows in spend and in health, until it has a price and is repriced', async () => {
  const node = await booksNode();
  const name = 'provider:server_tool_use.map_requests';
  await node.report('2027-02-01', {
    tenant_id: 'acme',
    dimensions: { model: 'prod-chat' },
    provider_usage: { model: 'gpt-5', service_tier: 'flex', usage: { ...usage, server_tool_use: { map_requests: 3 } } },
  });
  expect(await node.spend()).toMatchObject([{ cost: '0.625', unpriced: 1, [name]: 3 }]);

  const reprice = () =>
    node.ok(node.post('/v1/repricings', { from: '2027-02-01', to: '2027-02-02', apply: true, reason: 'test' }));
  expect(await reprice()).toMatchObject({ adjustments: 0, left_alone: { no_price: 1 } });
  await node.setPolicy(policyWith({ per_unit: { [name]: 0.01 } }));
  await reprice();
  expect(await node.spend()).toMatchObject([{ cost: '0.655', unpriced: 0, unpriced_tokens: 0 }]);
});

test('a bill for a model is compared with the spend of the deployments that stand for it', async () => {
  const node = await booksNode({ model: 'prod-chat', same_as: 'gpt-5' });
  await node.use('2027-01-10', 'acme', 'prod-chat', 1_000_000, 0);
  await node.use('2027-01-10', 'globex', 'gpt-5', 1_000_000, 0);
  expect(findings(await node.reconcile(plain('2027-01-10,gpt-5-2025-08-07,2.50')))).toEqual([]);
});

test("a charge is found by either of the provider's ids, before and after the worker has indexed it", async () => {
  const node = await testNode({ role: 'api' });
  const odd = `req_'"%\\é`;
  for (const tenant_id of ['acme', 'globex']) {
    await node.reserve(1, { tenant_id, operation_id: 'op', metadata: { provider_request_id: 'decoy' } });
    await node.settle('op', { tenant_id, provider_request_id: odd, provider_usage: { id: `msg_${tenant_id}`, usage } });
  }
  const data = {
    tenant_id: 'acme',
    provider_usage: { responseId: 'gemini-1', usageMetadata: { promptTokenCount: 1 } },
  };
  await node.post('/v1/usage', { specversion: '1.0', id: '1', source: 'test', type: 'usage', data });
  const reader = await node.withKey({ role: 'reader', tenant_id: 'acme' });
  const owners = async (who, provider_request_id) =>
    (await who.events({ provider_request_id })).map(({ tenant_id }) => tenant_id);
  const lookUp = async () => {
    expect(await owners(node, odd)).toEqual(['acme', 'globex']);
    expect(await owners(node, 'msg_globex')).toEqual(['globex']);
    expect(await owners(node, 'gemini-1')).toEqual(['acme']);
    expect(await owners(node, 'decoy')).toEqual([]);
    expect(await owners(reader, odd)).toEqual(['acme']);
    expect(await owners(reader, 'msg_globex')).toEqual([]);
  };
  const indexed = () =>
    expect
      .poll(async () => (await readerPositions(node.ledger.database, ['spend'])).map((at) => at.head - at.position))
      .toEqual([0]);
  await lookUp();

  await node.another({ role: 'worker' });
  await indexed();
  const { databaseUrl } = node.settings;
  expect(await query(databaseUrl, 'select from earmark.provider_ids')).toHaveLength(5);
  await lookUp();
  expect((await cli(node).json('events', '--provider-request', 'msg_acme')).events).toMatchObject([
    { operation_id: 'op' },
  ]);

  await query(databaseUrl, 'truncate earmark.provider_ids');
  await lookUp();
  await indexed();
  await lookUp();
});
