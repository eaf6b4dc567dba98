import { beforeAll, expect, test } from 'vitest';
import { rowOf } from '#contracts/upcast';
import { restore } from '#ledger/recovery/restore';
import { replay, verify } from '#ledger/verify/verify';
import { insertRows } from '#postgres/event-rows';
import { scanEvents, scanStreams } from '#postgres/read-events';
import { scanSpendEvents } from '#postgres/spend-events';
import { openLedger } from '../archive/books.js';
import { acme, fakeClock, testNode } from '../support/node.js';
import { budget } from '../support/scene.js';
import { freshDatabase, ownRedis } from '../support/servers.js';
import { longDimensions } from './largest.js';

const OPERATIONS = ['a', 'b', 'c'];
const clock = fakeClock();
let node;
let head;
const headOf = async () => (await node.get('/v1/readers')).body.head;

/** What version 0.1.0 wrote for operations of 100 attempts that were released together: events of 7 MB in a row. */
function oldEvents() {
  const timeMs = clock();
  const [attributes, estimate] = [longDimensions('r'), { cost: '1' }];
  const own = { ...attributes, ...longDimensions() };
  const attempts = Array.from({ length: 99 }, (_, index) => ({ attempt_id: `${index + 2}`, admitted_at_ms: timeMs }));
  const freed = [
    { attempt_id: '1', admitted_at_ms: timeMs },
    ...attempts.map((each) => ({ ...each, attributes: own })),
  ];
  const admitted = { attributes, estimate, policy_version: 1 };
  const stream = [
    { type: 'Reserved', data: { ...admitted, expires_at_ms: timeMs + 600_000 } },
    ...attempts.map((each) => ({ type: 'AttemptAdmitted', data: { ...admitted, ...each, attributes: own } })),
    { type: 'Released', data: { attributes, permit: true, freed: freed.map((each) => ({ ...each, held: estimate })) } },
  ];
  return stream.flatMap((fact, index) =>
    OPERATIONS.map((operationId) => ({ ...fact, tenantId: 'acme', operationId, version: index + 1, timeMs })),
  );
}

beforeAll(async () => {
  node = await testNode({ clock, policy: acme([budget(1000)]) });
  const before = await headOf();
  await insertRows(
    node.ledger.database,
    oldEvents().map((event, index) => rowOf(event, before + index + 1)),
  );
  head = (await node.reserve(2, { settle: true })).body.position;
});

test('a page ends at the event that fills it, and the next goes on from there', async () => {
  const { database } = node.ledger;
  const positionsIn = async (pages) => {
    const positions = [];
    for await (const { events } of pages) {
      expect(Buffer.byteLength(JSON.stringify(events.slice(0, -1)))).toBeLessThan(1 << 20);
      positions.push(...events.map(({ position }) => position));
    }
    return positions;
  };
  const all = Array.from({ length: head }, (_, index) => index + 1);
  expect(await positionsIn(scanEvents(database, { after: 0, to: head }))).toEqual(all);
  // The releases, and the last operation's charge.
  expect(await positionsIn(scanSpendEvents(database, 0, head))).toEqual([head - 5, head - 4, head - 3, head - 1]);
  const streams = OPERATIONS.map((operationId) => ({ tenantId: 'acme', operationId, version: 90 }));
  expect((await positionsIn(scanStreams(database, streams))).toSorted((a, b) => a - b)).toEqual(all.slice(-36, -3));
});

test('the background readers, verify and replay get past them', async () => {
  const lags = async () => (await node.get('/v1/readers')).body.readers.map(({ lag }) => lag);
  await expect.poll(lags).toEqual([0, 0]);
  expect((await node.get('/v1/spend')).body.rows).toMatchObject([{ cost: '2' }]);
  expect((await replay(node.ledger)).findings).toEqual([]);
  expect(await node.balance('cap')).toMatchObject({ used: '2', held: '0' });
});

test("a reservation's events come in pages", async () => {
  const { body: first } = await node.reservation('a');
  expect(first).toMatchObject({ status: 'released', attempts: { length: 100 } });
  const charged = await node.charge('a', { attempt_id: '2', usage: { cost: 0 } });
  const { body: cut } = await node.reservation('a');
  expect([first.next, cut.next, cut.events.length]).toEqual([undefined, first.position, 101]);
  const { body: rest } = await node.get('/v1/reservations/a', { tenant_id: 'acme', after: cut.next });
  expect(rest.events.map(({ position }) => position)).toEqual([charged.body.position]);
  expect(rest.next).toBeUndefined();
});

test('their export restores', async () => {
  const copy = await openLedger({ databaseUrl: await freshDatabase(), redisUrl: (await ownRedis()).url, clock });
  const exported = await fetch(`${node.url}/v1/exports/events`, { headers: { authorization: `Bearer ${node.key}` } });
  expect(await restore(copy, exported.body)).toMatchObject({ position: await headOf() });
  await replay(copy);
  expect((await verify(copy)).findings).toEqual([]);
});
