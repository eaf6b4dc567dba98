import { describe, expect, it } from 'vitest';
import { ROOM } from '#ledger/projections/refusal-counts';
import { pruneRefusals } from '#postgres/refusals';
import { cli } from '../support/cli.js';
import { readPage } from '../support/manual.js';
import { acme, fakeClock, testNode } from '../support/node.js';
import { ownPostgres, query } from '../support/servers.js';

const perUser = { id: 'per-user', kind: 'budget', limit: 1, window: 'month', per: ['user_id'] };
const as = (user_id, rest = {}) => ({ subject: { user_id }, ...rest });
const rows = async (client, given = {}) => (await client.get('/v1/refusals', given)).body.rows;
const refuseAll = (node, commands) =>
  node.post('/v1/batch', {
    commands: commands.map((each, n) => ({
      command: 'reserve',
      tenant_id: 'acme',
      operation_id: `op-${n}`,
      estimate: { cost: 2 },
      ...each,
    })),
  });

describe('counts of refusals', () => {
  it('are by rule, scope and reason, with shadow rules apart and no dry runs, repeats or events', async () => {
    const trial = { id: 'trial', kind: 'budget', limit: 0.1, window: 'day', mode: 'shadow' };
    const node = await testNode({ clock: fakeClock(), policy: acme([perUser, trial]) });
    const events = (await node.events()).length;
    for (const user of ['u1', 'u1', 'u2']) await node.reserve(2, as(user));
    await node.reserve(2, as('u1', { dry_run: true }));
    await node.reserve(0.5, as('u1', { dry_run: true }));
    await node.reserve(2, { tenant_id: 'stranger' });
    expect(await node.events()).toHaveLength(events);
    for (let n = 0; n < 2; n++) await node.reserve(0.5, as('u1', { operation_id: 'once' }));

    const refused = { tenant_id: 'acme', rule_id: 'per-user', reason_code: 'budget_exhausted', shadow: false };
    const found = await rows(node);
    expect(found).toHaveLength(4);
    expect(found[0]).toEqual({ ...refused, scope: { tenant_id: 'acme', user_id: 'u1' }, count: 2 });
    expect(found).toContainEqual({ ...refused, scope: { tenant_id: 'acme', user_id: 'u2' }, count: 1 });
    expect(await rows(node, { shadow: true })).toEqual([
      { ...refused, rule_id: 'trial', scope: { tenant_id: 'acme' }, shadow: true, count: 1 },
    ]);
    expect(await rows(node, { reason_code: 'unknown_tenant' })).toMatchObject([{ tenant_id: 'stranger', count: 1 }]);
    expect((await node.get('/v1/refusals', { limit: 1 })).body).toEqual({ rows: [found[0]], truncated: true });
  });

  it('are limited by the tenant and pins of the key, also for attempts and platform rules', async () => {
    const all = { id: 'all', kind: 'budget', limit: 1, window: 'month', per: ['user_id'] };
    const node = await testNode({
      clock: fakeClock(),
      policy: { platform: { rules: [all] }, tenants: { acme: {}, other: {} } },
    });
    const service = await node.withKey({ role: 'service', tenant_id: 'acme' });
    await service.reserve(0.8, { operation_id: 'a', subject: { user_id: 'u1', team_id: 'red' } });
    expect((await service.attempt('a', { attempt_id: '2' })).status).toBe(402);
    await service.reserve(2, { subject: { user_id: 'u2', team_id: 'blue' } });
    await node.reserve(2, as('u3', { tenant_id: 'other' }));

    const reader = await node.withKey({ role: 'reader', tenant_id: 'acme' });
    const red = await node.withKey({ role: 'reader', tenant_id: 'acme', pin: { team_id: 'red' } });
    expect((await rows(reader)).map(({ scope }) => scope)).toEqual([{ user_id: 'u1' }, { user_id: 'u2' }]);
    expect(await rows(red)).toMatchObject([{ rule_id: 'all', scope: { user_id: 'u1' }, count: 1 }]);
    expect((await reader.get('/v1/refusals', { tenant_id: 'other' })).status).toBe(403);
    expect((await red.get('/v1/refusals', { team_id: 'blue' })).status).toBe(403);
    expect((await service.get('/v1/refusals')).status).toBe(403);
    expect(await rows(await node.withKey({ role: 'finance' }))).toHaveLength(3);
  });

  it("come from all nodes, while they run and as they stop, and follow a time zone's days", async () => {
    const clock = fakeClock('2027-01-15T18:10:00Z');
    const node = await testNode({ clock, policy: acme([perUser]) });
    const other = await node.another();
    await Promise.all([node.reserve(2, as('u')), other.reserve(2, as('u'))]);
    await expect.poll(() => rows(node)).toMatchObject([{ count: 2 }]);
    clock.set('2027-01-15T18:20:00Z');
    await other.reserve(2, as('u'));
    await other.close();
    expect(await rows(node, { group_by: '', interval: 'day', timezone: 'Asia/Kathmandu' })).toEqual([
      { period: '2027-01-14T18:15:00.000Z', shadow: false, count: 2 },
      { period: '2027-01-15T18:15:00.000Z', shadow: false, count: 1 },
    ]);
    expect(await rows(node, { from: '2027-01-15T18:15:00Z' })).toMatchObject([{ count: 1 }]);
    expect(await rows(node, { to: '2027-01-15T18:15:00Z' })).toMatchObject([{ count: 2 }]);
    expect(await rows(node, { from: '2027-01-16', timezone: 'Asia/Kathmandu' })).toMatchObject([{ count: 1 }]);
    for (const [field, value] of Object.entries({ timezone: 'Mars', from: 'May', group_by: 'a;b', interval: 'eon' }))
      expect((await node.get('/v1/refusals', { [field]: value })).body.detail).toContain(field);

    await pruneRefusals(node.ledger.database, 0, 1);
    expect(await rows(node)).toMatchObject([{ count: 1 }]);
    await pruneRefusals(node.ledger.database, clock(), 100);
    expect(await rows(node)).toEqual([]);
  });

  it("lose detail but no count in a flood of scopes, and leave another tenant's detail alone", async () => {
    const policy = { platform: {}, plans: { p: { rules: [perUser] } }, default_plan: 'p' };
    const node = await testNode({ clock: fakeClock(), policy });
    await refuseAll(
      node,
      Array.from({ length: 1000 }, (_, n) => as(`u${n}`)),
    );
    await node.reserve(2, as('quiet', { tenant_id: 'other' }));
    expect(await rows(node, { tenant_id: 'acme', group_by: 'rule_id' })).toMatchObject([{ count: 1000 }]);
    expect(await rows(node, { tenant_id: 'acme' })).toHaveLength(ROOM.scope.tenant + 1);
    expect(await rows(node, { tenant_id: 'other' })).toMatchObject([{ scope: { user_id: 'quiet' } }]);
  });

  it("are printed by the manual's command", async () => {
    const node = await testNode({ clock: fakeClock(), policy: acme([perUser]) });
    const earmark = cli(node);
    const args = /^earmark (refusals .*)/m.exec(readPage('docs/monitoring.md'))[1].split(' ');
    expect((await earmark(...args)).stdout).toBe('Nothing was refused.\n');
    await Promise.all([node.reserve(2, as('u1')), node.reserve(2, as('u1')), node.reserve(2, as('u2'))]);
    expect((await earmark(...args)).stdout.split('\n').slice(0, 2)).toEqual([
      'PERIOD                    RULE_ID   USER_ID  REFUSED',
      '2027-01-15T00:00:00.000Z  per-user  u1             2',
    ]);
    expect((await earmark.json('refusals', 'user_id=u2')).rows).toMatchObject([{ count: 1 }]);
  });

  it('include those made while Postgres was down', async () => {
    const postgres = await ownPostgres();
    const node = await testNode({ databaseUrl: postgres.url });
    await postgres.kill();
    for (let n = 0; n < 3; n++) expect((await node.reserve(1)).status).toBe(503);
    await expect(node.ledger.refusals.flush()).rejects.toThrow('Postgres');
    await postgres.restart();
    await expect
      .poll(() => query(postgres.url, 'select reason_code, sum(count) from earmark.refusals group by 1'))
      .toEqual([{ reason_code: 'ledger_unavailable', sum: '3' }]);
    await node.close();
  });
});
