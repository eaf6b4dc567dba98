import { expect, test } from 'vitest';
import { BackgroundJobs } from '#ledger/projections/background-jobs';
import { following } from '#ledger/projections/log-reader';
import { rollupReader } from '#ledger/projections/rollups';
import { verify } from '#ledger/verify/verify';
import { moveReader } from '#postgres/readers';
import { tcpProxy } from '../support/proxy.js';
import { atOnce } from '../support/scene.js';
import { freshDatabase } from '../support/servers.js';
import { booksNode, soon } from './books.js';

const rolledUp = async (node) =>
  (await node.sql('select trim_scale(sum(cost)) as cost from earmark.spend_by_day'))[0].cost;
const holders = async (node) =>
  (await node.sql('select distinct holder from earmark.leases')).map(({ holder }) => holder);

test('reservations expire when due, not before, even if their list is deleted', async () => {
  const node = await booksNode({ rules: [{ id: 'cap', kind: 'budget', limit: 1e6, window: 'lifetime' }] });
  const reserve = (n) => ({
    command: 'reserve',
    tenant_id: 'acme',
    operation_id: `op${n}`,
    estimate: { cost: '1' },
    ttl_ms: 1000,
  });
  await atOnce(2, (half) =>
    node.post('/v1/batch', { commands: Array.from({ length: 600 }, (_, n) => reserve(half * 600 + n)) }),
  );
  const awkward = { ttl_ms: 1000, metadata: { expires_at_ms: 1 } };
  expect((await node.reserve({ cost: '1', expires_at_ms: 9e14 }, awkward)).status).toBe(201);
  await node.caughtUp();
  await node.extend('op0', { ttl_ms: 5000 });
  await node.release('op1');
  node.clock.advance(1000);
  await soon(() => node.balance('cap')).toMatchObject({ used: '1199', held: '1' });
  await node.caughtUp();
  await node.sql('delete from earmark.open_reservations');
  node.clock.advance(4000);
  await soon(() => node.balance('cap')).toMatchObject({ used: '1200', held: '0' });
  await node.release('op0');
  expect((await node.spend()).rows).toMatchObject([{ cost: '1199', estimated_cost: '1199' }]);
  expect((await verify(node.ledger)).findings).toEqual([]);
});

test('a range that two workers handle at once is summed once', async () => {
  const node = await booksNode({ role: 'api' });
  const job = following(node.ledger, rollupReader(node.ledger.database));
  for (let round = 0; round < 3; round++) {
    await atOnce(200, () => node.use('1'));
    await atOnce(4, () => job.run(new AbortController().signal));
  }
  expect(await rolledUp(node)).toBe('600');
  expect((await verify(node.ledger)).findings).toEqual([]);
});

test('a leader that hangs is replaced, comes back after losing its connections, and takes over from one that stops', async () => {
  const databaseUrl = await freshDatabase();
  const proxy = await tcpProxy(databaseUrl);
  const node = await booksNode({ databaseUrl, role: 'api' });
  await node.another({ databaseUrl: proxy.url, role: 'worker' });
  await soon(() => holders(node)).toHaveLength(1);
  const first = await holders(node);
  const second = await node.another({ role: 'worker' });
  proxy.hold();
  await node.use('1');
  await soon(() => rolledUp(node)).toBe('1');
  expect(await holders(node)).not.toEqual(first);
  proxy.deliver();
  proxy.cut();
  await second.close();
  expect((await holders(node)).filter((holder) => holder !== first[0])).toEqual([]);
  await node.use('2');
  await soon(() => rolledUp(node)).toBe('3');
});

test('a reader whose step fails shows in health, skips nothing, and can be moved back', async () => {
  const node = await booksNode({ role: 'api' });
  const { position } = await node.use('1');
  const seen = [];
  let broken = true;
  const step = async ({ after, to }) => {
    if (broken) throw new Error('not now');
    seen.push([after, to]);
  };
  const jobs = new BackgroundJobs(node.ledger, [
    following(node.ledger, { name: 'test', maxStep: 1, gatherMs: 10, step }),
  ]);
  await jobs.start();
  await soon(async () => (await node.ledger.health.report()).checks.worker).toBe('is retrying: test');
  broken = false;
  const all = Array.from({ length: position }, (_, after) => [after, after + 1]);
  await soon(async () => (await node.sql("select position::int from earmark.readers where name = 'test'"))[0]).toEqual({
    position,
  });
  await moveReader(node.ledger.database, 'test', position - 1);
  await soon(() => seen).toEqual([...all, all.at(-1)]);
  await jobs.stop();
});

test('rollups get every event with a slow writer and an unrelated transaction open', async () => {
  const node = await booksNode();
  const other = await node.another();
  await node.ledger.database.snapshot(async (open) => {
    await open.query('select txid_current(), count(*) from earmark.events');
    const settle = (on) => atOnce(5, () => on.reserve('1', { settle: true }));
    let faster: Promise<unknown> | undefined;
    await node.ledger.database.transaction(async (writer) => {
      // It has its position before the others begin, and commits after they have.
      await writer.query(`select earmark.lock_log();
        insert into earmark.events select earmark.head() + 1, now(), 1, 1, 'UsageRecorded', 'acme', 'slow',
          '{"attributes":{},"used_at_ms":0,"outcome":"complete","usage":{"cost":"0.5"},"lines":[{}]}'`);
      faster = Promise.all([settle(node), settle(other)]);
      await soon(() =>
        node.sql(
          'select from pg_locks where not granted and database = (select oid from pg_database where datname = current_database())',
        ),
      ).not.toEqual([]);
    });
    await faster;
    await soon(() => rolledUp(node)).toBe('10.5');
  });
});
