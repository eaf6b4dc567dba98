import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import pino from 'pino';
import { afterEach, beforeAll, expect, onTestFinished, test, vi } from 'vitest';
import { readDeadLetters } from '#kafka/dead-letters';
import { readRelayed } from '#kafka/event-records';
import { Kafka } from '#kafka/kafka';
import kafkajs from '#kafka/kafkajs';
import { kafkaSettings } from '#kafka/settings';
import { backUp, storedEvents } from '../archive/books.js';
import { appendHugeEvents } from '../kafka/huge-events.js';
import { all, metric, outsider } from '../kafka/topics.js';
import { cli } from '../support/cli.js';
import { acme, testNode } from '../support/node.js';
import { BUDGET, spent } from '../usage/events.js';
import { kafkaCluster, PASSWORD } from './kafka-cluster.js';

// The tests share one cluster, and run in order: the first finds it with no topics.

const { AclOperationTypes, AclPermissionTypes, AclResourceTypes, ResourcePatternTypes } = kafkajs;
const MINUTE = { timeout: 60_000, interval: 200 };
const SCRAM = {
  EARMARK_KAFKA_SASL: 'scram-sha-512',
  EARMARK_KAFKA_USERNAME: 'earmark',
  EARMARK_KAFKA_PASSWORD: PASSWORD,
};

const aclOf = (resource, name, operation) => ({
  principal: 'User:earmark',
  host: '*',
  permissionType: AclPermissionTypes.ALLOW,
  resourceType: AclResourceTypes[resource.toUpperCase()],
  resourceName: name.replace('*', ''),
  resourcePatternType: name.endsWith('*') ? ResourcePatternTypes.PREFIXED : ResourcePatternTypes.LITERAL,
  operation: AclOperationTypes[operation.toUpperCase()],
});

const manual = readFileSync(new URL('../../docs/events.md', import.meta.url), 'utf8');
const DOCUMENTED = [...manual.matchAll(/^\| (Topic|Group|Cluster) +\| `(\S+)` +\|([^|]+)/gm)].flatMap(
  ([, resource, name, operations]) => operations.match(/\w+/g).map((operation) => aclOf(resource, name, operation)),
);

const warnings = [];
process.on('warning', (warning) => warnings.push(String(warning)));
afterEach(() => expect(warnings.splice(0)).toEqual([]));

let cluster;
let publish;
const grant = (...acl) => cluster.asAdmin((admin) => admin.createAcls({ acl }));
const revoke = (...filters) => cluster.asAdmin((admin) => admin.deleteAcls({ filters }));
const createTopics = (...names) =>
  cluster.asAdmin((admin) =>
    admin.createTopics({ topics: names.map((topic) => ({ topic, replicationFactor: 3 })), waitForLeaders: false }),
  );

beforeAll(async () => {
  cluster = await kafkaCluster();
  const writer = outsider(cluster.root.settings);
  // The test's own writer outlasts a new topic, or an election.
  publish = (...args) => vi.waitFor(() => writer.publish(...args), MINUTE);
  await grant(...DOCUMENTED);
});

/** A node on a new ledger. `topics` are tied to acme. */
async function serve({ topics = [], login = SCRAM, role }: Record<string, any> = {}) {
  const env = { ...cluster.env, ...login, EARMARK_KAFKA_TENANT_TOPICS: topics.map((topic) => `${topic}=acme`).join() };
  const lines = [];
  const logger = pino({}, { write: (line) => lines.push(line) });
  const node = await testNode({ kafka: kafkaSettings(env), policy: acme(BUDGET), logger, role });
  onTestFinished(node.close);
  return { ...node, env, log: () => lines.join('') };
}

async function tenantTopic(name) {
  await createTopics(name);
  await grant(aclOf('Topic', name, 'Read'));
  return name;
}

const checks = async (node) => (await node.get('/readyz')).body.checks;
const expectReady = (node) =>
  expect.poll(() => checks(node), MINUTE).toMatchObject({ kafka: 'ok', usage: 'ok', consumer: 'ok' });
const expectUsed = (node, amount) => expect.poll(async () => (await node.balance('all')).used, MINUTE).toBe(amount);
const expectRelayed = (node) =>
  expect.poll(async () => (await node.get('/v1/relay')).body, MINUTE).toSatisfy(({ sent, head }) => sent === head);
const cents = (from, count) => Array.from({ length: count }, (_, index) => spent(String(from + index), 0.01));
const emptyTopic = (topic) =>
  cluster.asAdmin(async (admin) => {
    const partitions = [0, 1, 2].map((partition) => ({ partition, offset: '-1' }));
    await admin.fetchTopicOffsets(topic);
    await admin.deleteTopicRecords({ topic, partitions });
  });

test('a missing topic is named in health and the log, the others go on, and it is created once Earmark may', async () => {
  await grant(aclOf('Topic', 'acme.late', 'Read'));
  const node = await serve({ topics: ['acme.late', 'acme.denied'] });
  const MISSING = 'is missing, and Earmark may not create it';
  await expect.poll(async () => (await checks(node)).kafka, MINUTE).toBe(`the topic earmark.events ${MISSING}`);
  await expect
    .poll(async () => (await checks(node)).usage, MINUTE)
    .toContain(`the topic earmark.usage.dead ${MISSING}`);
  expect((await node.reserve(0)).status).toBe(201);

  await createTopics('earmark.events', 'earmark.usage', 'earmark.usage.dead');
  await publish([spent('1', 1)]);
  await expectUsed(node, '1');
  await expectRelayed(node);
  await expect
    .poll(async () => (await checks(node)).usage, MINUTE)
    .toBe(`the topic acme.denied is denied to Earmark by its ACLs; the topic acme.late ${MISSING}`);
  expect(node.log()).toContain(`The Kafka topic acme.late ${MISSING}`);
  const withoutKey = (path) => fetch(node.url + path).then((response) => response.text());
  expect(await withoutKey('/readyz')).toContain(`a tenant's topic ${MISSING}`);
  expect((await withoutKey('/readyz')) + (await withoutKey('/metrics'))).not.toContain('acme');

  await grant(aclOf('Topic', 'acme.late', 'Create'));
  await publish([spent('2', 2)], { topic: 'acme.late' });
  await expectUsed(node, '3');
  const { topics } = await cluster.asAdmin((admin) => admin.fetchTopicMetadata({ topics: ['acme.late'] }));
  expect(topics[0].partitions.map(({ replicas }) => replicas.length)).toEqual([3, 3, 3]);

  await revoke(aclOf('Topic', 'acme.late', 'Create'));
  await cluster.asAdmin((admin) => admin.deleteTopics({ topics: ['acme.late'] }));
  await expect.poll(async () => (await checks(node)).usage, MINUTE).toContain(`acme.late ${MISSING}`);
  await publish([spent('3', 4)]);
  await expectUsed(node, '7');
  await emptyTopic('earmark.usage');
});

test('each ACL that the manual lists is needed', async () => {
  const everything = async () => {
    const kafka = new Kafka(kafkaSettings({ ...cluster.env, ...SCRAM }));
    try {
      for (const topic of ['earmark.events', 'earmark.usage.dead']) {
        await kafka.send(topic, [{ key: 'k', value: 'not from Earmark' }]);
        await all(kafka.readAll(topic));
      }
      await kafka.progress('earmark.usage', 'earmark-a-ledger');
      return 'works';
    } catch (error) {
      return error.message;
    } finally {
      await kafka.close();
    }
  };
  expect(DOCUMENTED).toHaveLength(6);
  for (const acl of DOCUMENTED) {
    await revoke(acl);
    await expect.poll(everything, MINUTE).toMatch(/denied|authorized/);
    await grant(acl);
    await expect.poll(everything, MINUTE).toBe('works');
  }
});

test('a wrong password is told apart from an outage', async () => {
  const node = await serve({ login: { ...SCRAM, EARMARK_KAFKA_PASSWORD: 'wrong' } });
  await expect
    .poll(() => node.get('/readyz'), MINUTE)
    .toMatchObject({
      status: 503,
      body: { checks: { kafka: expect.stringMatching(/login fails/), consumer: expect.stringMatching(/refused/) } },
    });
  expect(node.log()).toMatch(/invalid credentials/);
});

test('usage, dead letters, the relay and recovery lose nothing through a rebalance and a killed leader', async () => {
  const node = await serve();
  const { databaseUrl } = node.settings;
  const restoreBackup = await backUp(databaseUrl);
  let sent = 0;
  let rounds = 0;
  let isSending = true;
  const sending = (async () => {
    for (; isSending; await sleep(200)) {
      await publish([...cents(sent, 10), `{"broken ${rounds}`], { keyOf: (value) => value.id ?? value });
      [sent, rounds] = [sent + 10, rounds + 1];
    }
  })();
  onTestFinished(() => void (isSending = false));
  const expectProgress = async (via) => {
    const goal = (sent + 20) / 100;
    await expect.poll(async () => Number((await via.balance('all')).used), MINUTE).toBeGreaterThanOrEqual(goal);
  };
  const members = async () =>
    (await cluster.asAdmin((admin) => admin.describeGroups([`earmark-${node.ledger.id}`]))).groups[0].members;

  await expectProgress(node);
  const other = await node.another();
  await expect.poll(members, MINUTE).toHaveLength(2);
  await expectProgress(node);
  const revive = await cluster.killLeader('earmark.events');
  await expectProgress(node);
  await node.close();
  await expectProgress(other);
  isSending = false;
  await sending;
  await expectUsed(other, String(sent / 100));
  await expect.poll(() => metric(other, 'earmark_usage_lag_records{topic="earmark.usage"}'), MINUTE).toBe(0);
  await expectRelayed(other);
  expect(await metric(other, 'earmark_reader_lag_events{reader="relay"}')).toBe(0);
  await expectReady(other);
  await other.close();

  const earmark = cli(node, node.env);
  const { dead_letters: letters } = await earmark.json('dead-letters');
  expect(new Set(letters.map(({ value }) => value)).size).toBe(rounds);

  const events = await storedEvents(databaseUrl);
  await restoreBackup();
  await revive();
  const reviveAgain = await cluster.killLeader('earmark.events');
  expect(await earmark.json('recover')).toMatchObject({ position: events.length, lost_position: null, findings: [] });
  expect(await storedEvents(databaseUrl)).toEqual(events);
  await reviveAgain();
  await Promise.all(['earmark.usage', 'earmark.usage.dead'].map(emptyTopic));
});

test('connections that go silent are replaced within a minute', async () => {
  const topic = await tenantTopic('acme.silent');
  const node = await serve({ topics: [topic] });
  await publish([spent('1', 1), '{"first'], { topic });
  await expectUsed(node, '1');
  await expectRelayed(node);
  cluster.silence();
  await node.post('/v1/usage', spent('2', 2));
  await publish([spent('3', 4), '{"second'], { topic });
  const letters = async () => (await all(readDeadLetters(cluster.root))).map(({ value }) => value);
  const expectLetter = () => expect.poll(letters, MINUTE).toContain('{"second');
  await Promise.all([expectRelayed(node), expectUsed(node, '7'), expectLetter()]);
  await expectReady(node);
});

test('health, a metric and the log say how much usage was deleted unread', async () => {
  const topic = await tenantTopic('acme.kept');
  const lost = (via) => metric(via, `earmark_usage_lost_records{topic="${topic}"}`);
  const lag = (via) => metric(via, `earmark_usage_lag_records{topic="${topic}"}`);
  await publish(cents(100, 3), { topic });
  await emptyTopic(topic);
  const first = await serve({ topics: [topic] });
  await publish(cents(0, 1), { topic });
  await expectUsed(first, '0.01');
  // What was deleted before the ledger knew the topic is not its loss.
  expect(await lost(first)).toBe(0);

  // While the consumer is behind.
  const { submit } = first.ledger;
  const stalled = [];
  first.ledger.submit = (command) =>
    new Promise((resolve) => stalled.push(() => resolve(first.ledger.submit(command))));
  await publish(cents(1, 1), { topic });
  await expect.poll(() => stalled.length, MINUTE).toBe(1);
  await publish(cents(2, 4), { topic });
  await expect.poll(() => lag(first), MINUTE).toBe(5);
  await emptyTopic(topic);
  first.ledger.submit = submit;
  stalled[0]();
  await publish(cents(6, 1), { topic });
  await expectUsed(first, '0.03');
  // The record that was in hand is counted too.
  expect(await lost(first)).toBe(5);
  await expect.poll(() => lag(first), MINUTE).toBe(0);
  await first.close();

  // While no worker runs, for so long that Kafka forgets the group.
  await publish(cents(7, 20), { topic });
  await emptyTopic(topic);
  await vi.waitFor(() => cluster.asAdmin((admin) => admin.deleteGroups([`earmark-${first.ledger.id}`])), MINUTE);
  await publish(cents(27, 1), { topic });
  const [api, worker] = await Promise.all([first.another({ role: 'api' }), first.another({ role: 'worker' })]);
  await expectUsed(api, '0.04');
  expect(await lost(api)).toBe(25);
  expect((await checks(api)).usage).toBe(`the topic ${topic} has lost 25 records to retention before they were read`);
  expect(first.log()).toContain(`"topic":"${topic}","lost":20`);
  await Promise.all([api.close(), worker.close()]);
});

test('a topic that is deleted and made again is read from its start', async () => {
  const topic = await tenantTopic('acme.again');
  const node = await serve({ topics: [topic] });
  for (const [round, used] of ['0.05', '0.1', '0.15'].entries()) {
    await publish(cents(round * 5, 5), { topic });
    await expectUsed(node, used);
    await cluster.asAdmin((admin) => admin.deleteTopics({ topics: [topic] }));
    await vi.waitFor(async () => expect(await createTopics(topic)).toBe(true), MINUTE);
  }
});

test('records of an aborted transaction are not booked', async () => {
  const topic = await tenantTopic('acme.transactions');
  await cluster.withClient(async (client) => {
    const begin = async (transactionalId, id, cost) => {
      const producer = client.producer({ transactionalId, retry: { retries: 20 } });
      await producer.connect();
      const transaction = await producer.transaction();
      await transaction.send({ topic, messages: [{ partition: 0, value: JSON.stringify(spent(id, cost)) }] });
      return transaction;
    };
    const [a, b, c] = [await begin('a', '1', 1), await begin('b', '2', 2), await begin('c', '3', 4)];
    await Promise.all([a.abort(), b.commit(), c.abort()]);
    await (await begin('a', '4', 8)).commit();
  });
  const node = await serve({ topics: [topic] });
  await expectUsed(node, '10');
  await expect.poll(() => metric(node, `earmark_usage_lag_records{topic="${topic}"}`), MINUTE).toBe(0);
});

test('OAUTHBEARER logs in with a token from the endpoint, and goes on past its expiry', async () => {
  const LIFE_S = 12;
  const requests = [];
  let [status, claims] = [200, {}];
  const endpoint = createServer(async (request, response) => {
    requests.push({ authorization: request.headers.authorization, body: await text(request), atMs: Date.now() });
    // The broker's own validator for tests takes a token with no signature.
    const parts = [{ alg: 'none' }, { sub: 'earmark', exp: Date.now() / 1000 + LIFE_S, ...claims }];
    const token = `${parts.map((part) => Buffer.from(JSON.stringify(part)).toString('base64url')).join('.')}.`;
    const granted = { access_token: token, token_type: 'Bearer', expires_in: LIFE_S };
    response.writeHead(status).end(JSON.stringify(status === 200 ? granted : { error: 'invalid_client' }));
  }).listen(0, '127.0.0.1');
  await once(endpoint, 'listening');
  onTestFinished(() => void endpoint.close());
  const login = {
    EARMARK_KAFKA_SASL: 'oauthbearer',
    EARMARK_KAFKA_OAUTH_URL: `http://127.0.0.1:${endpoint.address().port}/token`,
    EARMARK_KAFKA_OAUTH_CLIENT_ID: 'earmark',
    EARMARK_KAFKA_OAUTH_CLIENT_SECRET: 'made:up',
    EARMARK_KAFKA_OAUTH_SCOPE: 'kafka',
    EARMARK_KAFKA_OAUTH_EXTENSIONS: 'logicalCluster=one',
  };
  const topic = await tenantTopic('acme.oauth');
  const node = await serve({ topics: [topic], login });
  await publish([spent('1', 1)], { topic });
  await expectUsed(node, '1');
  const logged = node.log();
  await sleep(requests[0].atMs + (LIFE_S + 1) * 1000 - Date.now());
  await publish([spent('2', 2)], { topic });
  await expectUsed(node, '3');
  await expectRelayed(node);
  expect(node.log()).toBe(logged);
  await node.close();
  expect(requests[0]).toMatchObject({
    authorization: `Basic ${btoa('earmark:made%3Aup')}`,
    body: 'grant_type=client_credentials&scope=kafka',
  });
  expect(requests.length).toBeGreaterThan(1);
  for (const [index, { atMs }] of requests.slice(1).entries())
    expect(atMs - requests[index].atMs).toBeGreaterThan(LIFE_S * 250);

  const kafka = new Kafka(kafkaSettings(node.env));
  onTestFinished(() => kafka.close());
  status = 401;
  await expect(kafka.spans(topic)).rejects.toThrow('The OAuth token endpoint answered 401');
  [status, claims] = [200, { exp: 1 }];
  await expect(kafka.spans(topic)).rejects.toThrow(/refused the OAuth token.*invalid_token/);
  claims = {};
  expect(await kafka.spans(topic)).toHaveLength(3);
});

test('events of 7 MB, which the last release could write, are relayed and recovered whole', async () => {
  const node = await serve({ role: 'api' });
  const { databaseUrl } = node.settings;
  const restoreBackup = await backUp(databaseUrl);
  await appendHugeEvents(node, [randomBytes(5_250_000).toString('base64'), 'é'.repeat(3_500_000)]);
  await node.post('/v1/usage', spent('after', 1));
  const worker = await node.another({ role: 'worker' });
  await expectRelayed(node);
  await Promise.all([node.close(), worker.close()]);
  const events = await storedEvents(databaseUrl);
  const relayed = await all(readRelayed(cluster.root, node.ledger.id));
  expect(new Set(relayed.map(({ row }) => row.position)).size).toBe(events.length);

  await restoreBackup();
  expect(await cli(node, node.env).json('recover')).toMatchObject({ lost_position: null, findings: [] });
  expect(JSON.stringify(await storedEvents(databaseUrl)) === JSON.stringify(events)).toBe(true);
});
