import { expect, test } from 'vitest';
import { cli } from '../support/cli.js';
import { budget, inTurn, scene, statuses } from '../support/scene.js';

const { first, given } = await scene();
const NAMES = ['bedrock', 'aws', 'Bedrock', 'amazon_bedrock'];
const at = (provider) => ({ dimensions: { provider }, settle: true });

test('a key pinned to bedrock serves calls under each of its names, and the books have one', async () => {
  const { tenant_id } = await given([budget(5)]);
  const [service, reader] = await Promise.all(
    ['service', 'reader'].map((role) => first.withKey({ role, tenant_id, pin: { provider: 'bedrock' } })),
  );
  for (const name of NAMES) expect((await service.reserve(1, at(name))).body.dimensions).toEqual({ provider: 'aws' });
  expect((await service.reserve(1, at('azure'))).status).toBe(403);
  const earmark = cli(first);
  const file = earmark.file(
    'usage.csv',
    `time,tenant_id,provider,cost\n2027-01-15T11:00:00Z,${tenant_id},AWS Bedrock,1\n`,
  );
  await earmark.json('import', file);
  const adjustment = { adjustment_id: 'a', tenant_id, usage: { cost: 2 }, reason: 'late' };
  await first.post('/v1/adjustments', { ...adjustment, dimensions: { provider: 'Amazon' } });
  for (const name of NAMES) expect((await service.reserve(1, at(name))).status).toBe(402);

  for (const provider of NAMES) {
    const rows = async (path) => (await reader.get(path, { provider, group_by: 'provider' })).body.rows;
    expect(await rows('/v1/spend')).toMatchObject([{ provider: 'aws', cost: '7' }]);
    expect(await rows('/v1/refusals')).toMatchObject([{ provider: 'aws', count: 4 }]);
  }
  const { stdout } = await earmark('export', 'chargeback', '--by', 'provider', '--tenant', tenant_id);
  expect(stdout.trim().split('\n').slice(1)).toEqual([expect.stringContaining(',aws,,7,')]);
  const named = (await first.events({ tenant_id })).flatMap(({ data }) => data.attributes?.provider ?? []);
  expect(new Set(named)).toEqual(new Set(['aws']));
});

test.each(['Bedrock', 'bedrock*', 'amazon-*', 'aws'])(
  'a rule, a grant and a halt on %s meet every name',
  async (name) => {
    const acme = await given([budget(2, { match: { provider: name }, per: ['provider'] })]);
    await acme.grant({ grant_id: 'g', amount: 1, scope: { provider: 'BEDROCK' } });
    expect(statuses(await inTurn(4, (index) => acme.reserve(1, at(NAMES[index]))))).toEqual({ 201: 3, 402: 1 });
    const halt = { halt_id: acme.tenant_id, tenant_id: acme.tenant_id, match: { provider: name }, reason: 'outage' };
    await first.post('/v1/halts', halt);
    expect(statuses(await inTurn(4, (index) => acme.reserve(0, at(NAMES[index]))))).toEqual({ 403: 4 });
    expect((await acme.reserve(9, at('openai'))).status).toBe(201);
  },
);
