import { beforeAll, expect, test } from 'vitest';
import { StreamCache } from '#ledger/write/stream-cache';
import { longDimensions } from '../bounds/largest.js';
import { fakeClock, testNode } from '../support/node.js';
import { atOnce, budget, permits } from '../support/scene.js';

const policy = {
  platform: { rules: [permits(1, { id: 'shared', match: { class: 'shared' } })] },
  plans: { all: { rules: [budget(1e6), permits(1, { per: ['user_id'] })] } },
  default_plan: 'all',
};

let node;
beforeAll(async () => void (node = await testNode({ policy, role: 'api', clock: fakeClock() })));

const many = (count, itemOf) => Array.from({ length: count }, (_, index) => itemOf(index));
/** Commands that are submitted together are all queued before any is run. */
const submit = (on, name, tenantId, operationId, body = {}) =>
  on.ledger.commands.submit({ name, tenantId, operationId, body });
const reserve = (on, tenantId, id, rest = {}) =>
  submit(on, 'reserve', tenantId, id, { operation_id: id, estimate: { cost: '1' }, subject: { user_id: id }, ...rest });
const waiting = (on) => on.ledger.writer.scheduler.load.waiting;

/** The tenants of the commands in each batch that the node commits while the job runs. */
async function batchesOf(on, job) {
  const batches = [];
  const note = (plans) => batches.push(plans.map(({ command }) => command.tenantId));
  on.ledger.signals.on('committed', note);
  await job().finally(() => on.ledger.signals.off('committed', note));
  return batches;
}

test("a batch takes few of one tenant's large commands, and another's large and small ones do not wait for the rest", async () => {
  const large = { dimensions: longDimensions() };
  const batches = await batchesOf(node, () =>
    Promise.all([
      ...many(100, (index) => reserve(node, 'loud', `large-${index}`, large)),
      reserve(node, 'quiet', 'small'),
      reserve(node, 'quiet', 'large', large),
    ]),
  );
  expect(batches.flat()).toHaveLength(102);
  expect(Math.max(...batches.map(({ length }) => length))).toBeLessThan(15);
  expect(batches.findLastIndex((tenants) => tenants.includes('quiet'))).toBeLessThan(3);
});

test("beside a flood, another tenant's commands have batches of their own", async () => {
  const batches = await batchesOf(node, () =>
    Promise.all([...many(1000, (index) => reserve(node, 'loud', `flood-${index}`)), reserve(node, 'quiet', 'beside')]),
  );
  expect(batches.flat()).toHaveLength(1001);
  expect(batches).toContainEqual(['quiet']);
});

test('a flood that delays a quiet tenant goes on in small batches', async () => {
  const own = await node.another();
  const flood = (name) => many(600, (index) => reserve(own, 'loud', `${name}-${index}`));
  const largestOf = async (job) => Math.max(...(await batchesOf(own, job)).map(({ length }) => length));
  expect(await largestOf(() => Promise.all(flood('alone')))).toBe(250);
  const together = [...flood('delaying'), reserve(own, 'quiet', 'delayed')];
  for (const untilMs = performance.now() + 50; performance.now() < untilMs;);
  await Promise.all(together);
  expect(await largestOf(() => Promise.all(flood('after')))).toBe(48);
  await own.close();
});

test('large commands fill only their own share of the queue, and sooner than small ones', async () => {
  const small = await node.another({ queueLimits: { admissions: 200, reports: 200 } });
  const flood = (tenant) =>
    many(50, (index) => reserve(small, tenant, `queued-${index}`, { dimensions: longDimensions() }));
  const results = await Promise.all([...flood('loud'), ...flood('louder'), reserve(small, 'quiet', 'queued')]);
  expect(results.pop().body.decision).toBe('ALLOW');
  const admitted = results.filter(({ body }) => body.reason_code !== 'overloaded');
  expect(admitted.length).toBeGreaterThan(10);
  expect(admitted.length).toBeLessThan(20);
});

test("long operations are loaded outside the write path, while another tenant's commands go on", async () => {
  const ids = many(12, (index) => `long-${index}`);
  await atOnce(ids.length, async (index) => {
    await reserve(node, 'loud', ids[index]);
    const charge = (attempt) => ({ attempt_id: `a${attempt}`, usage: { cost: '1' }, dimensions: longDimensions() });
    await atOnce(40, (attempt) => submit(node, 'charge', 'loud', ids[index], charge(attempt)));
  });
  await reserve(node, 'quiet', 'short');
  const other = await node.another();
  let results;
  const batches = await batchesOf(other, async () => {
    const endings = [
      ...ids.map((id) => submit(other, 'release', 'loud', id)),
      submit(other, 'release', 'quiet', 'short'),
    ];
    results = await Promise.all(endings);
  });
  expect(results.map(({ body }) => [body.status, body.charged.cost])).toEqual([
    ...ids.map(() => ['released', '40']),
    ['released', '0'],
  ]);
  expect(batches.findIndex((tenants) => tenants.includes('quiet'))).toBeLessThan(6);
  expect(Math.max(...batches.map((tenants) => tenants.filter((tenant) => tenant === 'loud').length))).toBeLessThan(3);
  // A repeat is known for one, however long its operation.
  expect(await submit(await node.another(), 'release', 'loud', ids[0])).toMatchObject({ replayed: true });
});

test('a tenant that has filled its places in the waiting room leaves places for another', async () => {
  const own = await node.another();
  const wait = (tenant, user_id, id) => reserve(own, tenant, id, { subject: { user_id }, wait_ms: 30_000 });
  await Promise.all([...many(11, (user) => wait('full', `${user}`, `held-${user}`)), wait('quiet', 'ada', 'held')]);
  const flood = many(10_010, (index) => wait('full', `${index % 11}`, `waits-${index}`));
  expect((await Promise.race(flood)).body.reason_code).toBe('concurrency_exceeded');
  const quiet = wait('quiet', 'ada', 'waits');
  await expect.poll(() => waiting(own)).toBe(10_001);
  await submit(own, 'release', 'quiet', 'held');
  expect((await quiet).body.decision).toBe('ALLOW');
  await own.close();
});

test("tenants take turns in the line for a shared rule, which one tenant's callers cannot fill", async () => {
  const own = await node.another();
  const wait = (tenant, id) => reserve(own, tenant, id, { dimensions: { class: 'shared' }, wait_ms: 30_000 });
  await wait('loud', 'turn');
  const flood = many(1001, (index) => wait('loud', `turn-${index}`));
  expect((await Promise.race(flood)).body.reason_code).toBe('concurrency_exceeded');
  const quiet = wait('quiet', 'turn');
  await expect.poll(() => waiting(own)).toBe(1001);
  await submit(own, 'release', 'loud', 'turn');
  const { body } = await Promise.race(flood.slice(0, 1000));
  await submit(own, 'release', 'loud', body.operation_id);
  expect((await quiet).body.decision).toBe('ALLOW');
  await own.close();
});

test("a tenant's many or large operations push only its own out of the cache", () => {
  const cache = new StreamCache(1_000_000);
  const put = (tenantId, operationId, size) => cache.set({ tenantId, operationId, size } as any);
  const kept = (tenantId, count) => many(count, (index) => cache.get(tenantId, `${index}`)).filter(Boolean);
  many(100, (index) => put('quiet', `${index}`, 500));
  many(5000, (index) => put('loud', `${index}`, index % 100 === 99 ? 300_000 : 500));
  expect(kept('quiet', 100)).toHaveLength(100);
  expect(cache.get('loud', '4999')).toBeDefined();
  expect(kept('loud', 5000).reduce((sum, { size }) => sum + size, 0)).toBeLessThan(1_000_000);
});

test("a tenant's many full scopes do not push another's limit out of the metrics", async () => {
  const own = await node.another();
  await reserve(own, 'quiet', 'watched');
  await atOnce(1000, (index) => reserve(own, 'crowd', `scope-${index}`));
  const { body } = await own.get('/metrics');
  expect(body).toMatch(/^earmark_limit_\w+\{rule_id="cap",tenant_id="quiet"/m);
});
