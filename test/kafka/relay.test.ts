import { randomUUID } from 'node:crypto';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { eventData } from '#contracts/events';
import { upcast } from '#contracts/upcast';
import { readHighWaterMark, readRelayed } from '#kafka/event-records';
import { hashSecret } from '#ledger/control/keys';
import { readEvents } from '#postgres/read-events';
import { freePort } from '#stack/address';
import { cli } from '../support/cli.js';
import { acme, ADMIN_KEY, testNode } from '../support/node.js';
import { freshDatabase, kafka, ownKafka, ownRedis, query } from '../support/servers.js';
import { BUDGET, spent } from '../usage/events.js';
import { all, outsider, SOON } from './topics.js';

const TRACE = '00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-00';

const relayed = (broker, node) => all(readRelayed(broker.kafka, node.ledger.log.id));

/** Waits until the topic has every position of the log. */
async function caughtUp(broker, node) {
  const { head } = await node.ledger.log.sync();
  const count = async () => new Set((await relayed(broker, node)).map(({ row }) => row.position)).size;
  await expect.poll(count, SOON).toBe(head);
  // Until the relay has noted that, it may send the last of them again.
  await expect.poll(async () => (await node.get('/v1/relay')).body.sent, SOON).toBe(head);
  return head;
}

/** A copy of a database that nothing is connected to. */
async function backup(url) {
  const [server, copy] = [await freshDatabase(), new URL(url)];
  copy.pathname = `copy_${randomUUID().slice(0, 8)}`;
  await query(server, `create database ${copy.pathname.slice(1)} template ${new URL(url).pathname.slice(1)}`);
  return copy.href;
}

test('every event goes out whole, in order for its operation, and can be sent again from any position', async () => {
  const { brokers } = await kafka();
  const broker = outsider({ brokers });
  const node = await testNode({ kafka: { brokers }, policy: acme(BUDGET) });
  const other = await node.another();
  await Promise.all(
    Array.from({ length: 30 }, async (_, index) => {
      const [via, operation_id] = [index % 2 ? node : other, `é/"${index}%`];
      const body = { tenant_id: 'acme', operation_id, estimate: { cost: 0.1 } };
      await via.post('/v1/reservations', body, { traceparent: TRACE });
      await via.settle(operation_id, { usage: { cost: 0.05 } });
    }),
  );
  await node.post('/v1/usage', spent('1', 1));
  const head = await caughtUp(broker, node);

  const events = (await relayed(broker, node)).map(({ row }) => upcast(row));
  const { events: log } = await readEvents(node.ledger.database, { after: 0, to: head });
  const withoutHash = (event) => JSON.stringify({ ...event, data: { ...event.data, hash: undefined } });
  expect(new Set(events.map(withoutHash))).toEqual(new Set(log.map(withoutHash)));
  const versions = events.filter(({ operationId }) => operationId === 'é/"7%').map(({ version }) => version);
  expect([...new Set(versions)]).toEqual([1, 2, 3]);

  const texts = (await all(broker.kafka.readAll('earmark.events'))).map(({ value }) => String(value));
  expect(texts.join()).not.toContain(hashSecret(ADMIN_KEY));
  const sent = texts.map((text) => JSON.parse(text)).filter(({ ledgerid }) => ledgerid === node.ledger.log.id);
  expect(sent).toContainEqual(
    expect.objectContaining({ type: 'earmark.Reserved', subject: 'é/"7%', tenantid: 'acme', traceparent: TRACE }),
  );
  const { $defs, ...envelope } = await (await fetch(`${node.url}/events.schema.json`)).json();
  expect(Object.keys($defs)).toEqual(Object.keys(eventData));
  for (const event of sent) {
    z.fromJSONSchema(envelope).parse(event);
    z.fromJSONSchema(Object.values($defs).find(({ $id }) => $id === event.dataschema)).parse(event.data);
  }

  const earmark = cli(node);
  expect((await earmark('relay', '--from', `${head + 2}`)).code).toBe(2);
  await earmark.json('relay', '--from', `${head - 4}`);
  await expect.poll(async () => (await relayed(broker, node)).length, SOON).toBe(events.length + 5);
  const ids = (await all(broker.kafka.readAll('earmark.events')))
    .map(({ value }) => JSON.parse(value))
    .filter(({ ledgerid }) => ledgerid === node.ledger.log.id);
  expect(new Set(ids.map(({ id }) => id)).size).toBe(head);
  await Promise.all([node.close(), other.close()]);
});

test('an open transaction and a move to another database skip nothing', async () => {
  const { brokers } = await kafka();
  const broker = outsider({ brokers });
  const first = await testNode({ kafka: { brokers }, policy: acme(BUDGET) });
  await first.ledger.database.transaction(async (open) => {
    await open.query('select txid_current()');
    await first.reserve(1);
    await caughtUp(broker, first);
  });
  await first.reserve(1);
  await first.close();
  const moved = await first.another({ databaseUrl: await backup(first.settings.databaseUrl) });
  expect((await moved.reserve(1)).status).toBe(201);
  await caughtUp(broker, moved);
  await moved.close();
});

test('a broker that hangs holds up neither admission nor a shutdown, and the relay catches up', async () => {
  const server = await ownKafka();
  const broker = outsider(server);
  const first = await testNode({ kafka: { brokers: server.brokers }, policy: acme(BUDGET) });
  await caughtUp(broker, first);
  server.pause();
  expect((await first.reserve(1)).status).toBe(201);
  const node = await first.another();
  await first.close();
  expect((await node.reserve(1)).status).toBe(201);
  expect(await node.get('/readyz')).toMatchObject({ status: 200, body: { status: 'degraded' } });
  server.resume();
  await caughtUp(broker, node);
  await expect.poll(async () => (await node.get('/readyz')).body.status, SOON).toBe('ready');
  await node.close();
});

test('a node starts and serves with no broker at the address', async () => {
  const node = await testNode({ kafka: { brokers: [`127.0.0.1:${await freePort()}`] }, policy: acme(BUDGET) });
  expect((await node.reserve(1)).status).toBe(201);
  await expect.poll(async () => (await node.get('/readyz')).body.checks.worker, SOON).toMatch(/relay/);
  const { status, body } = await node.get('/readyz');
  expect([status, body.checks.kafka, body.checks.consumer]).toEqual([200, 'is unreachable', 'is waiting for Kafka']);
  await node.close();
});

test('Kafka alone exposes a database restored from an older backup', async () => {
  const server = await ownKafka();
  const broker = outsider(server);
  const early = await testNode({ kafka: { brokers: server.brokers }, policy: acme(BUDGET) });
  await early.close();
  const copies = [];
  while (copies.length < 3) copies.push(await backup(early.settings.databaseUrl));
  const { url: redisUrl } = await ownRedis();
  const idle = await early.another({ databaseUrl: copies[2], redisUrl, role: 'api' });
  const node = await early.another();
  await node.reserve(9);
  const head = await caughtUp(broker, node);
  await node.close();
  expect(await readHighWaterMark(broker.kafka, node.ledger.log.id)).toEqual({ epoch: 1, position: head });

  const restored = await node.another({ databaseUrl: copies[0], redisUrl, role: 'api' });
  // A node waits only briefly for Kafka as it starts.
  await expect.poll(async () => (await restored.get('/readyz')).body.checks.kafka, SOON).toBe('ok');
  expect((await restored.reserve(9)).body.reason_code).toBe('budget_unverifiable');

  // A node that was running through the restore knows only that it lost its connections.
  const cut =
    'select pg_terminate_backend(pid) from pg_stat_activity where datname = current_database() and pid <> pg_backend_pid()';
  const afterCut = async () => {
    await query(copies[2], cut);
    return (await idle.reserve(9, { dry_run: true })).body.reason_code;
  };
  await expect.poll(afterCut, SOON).toBe('budget_unverifiable');

  // A broker that is away at the start is checked as soon as it is back.
  server.pause();
  const late = await node.another({ databaseUrl: copies[1], redisUrl });
  server.resume();
  await expect.poll(async () => (await late.ledger.log.sync()).lostPosition, SOON).toBe(head);

  const unrelated = await node.another({ databaseUrl: await freshDatabase(), policy: acme(BUDGET) });
  expect((await unrelated.reserve(9)).status).toBe(201);
});
