import { execFileSync } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { connect } from 'node:net';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createServer } from 'node:tls';
import Broker from 'kafkajs/src/broker/index.js';
import Cluster from 'kafkajs/src/cluster/index.js';
import errors from 'kafkajs/src/protocol/error.js';
import { expect, onTestFinished, test, vi } from 'vitest';
import { Kafka } from '#kafka/kafka';
import { kafkaSettings } from '#kafka/settings';
import { ownKafka, tempDir } from '../support/servers.js';
import { all, outsider } from './topics.js';

const int32 = (value) => Buffer.from(Int32Array.of(value).buffer).reverse();

/** Puts TLS in front of the broker, and its own port in place of the one that the broker advertises. */
async function tlsFront(broker, pem) {
  const port = Number(broker.split(':')[1]);
  const address = (at) => Buffer.concat([Buffer.from('127.0.0.1'), int32(at)]);
  const server = createServer({ key: pem, cert: pem, ca: pem, requestCert: true }, (client) => {
    const upstream = connect(port, '127.0.0.1').on('data', (bytes) => {
      const at = bytes.indexOf(address(port));
      if (at >= 0) address(server.address().port).copy(bytes, at);
      client.write(bytes);
    });
    client.on('error', () => {}).on('close', () => upstream.destroy());
    client.pipe(upstream.on('error', () => {}));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  onTestFinished(() => void server.close());
  return `127.0.0.1:${server.address().port}`;
}

test('TLS checks the broker, and shows it a client certificate', async () => {
  const pem = join(await tempDir(), 'both.pem');
  const request = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  execFileSync('openssl', [...request.split(' '), '-keyout', pem, '-out', pem], { stdio: 'ignore' });
  const front = await tlsFront((await ownKafka()).brokers[0], readFileSync(pem));
  const using = (...parts) => {
    const files = Object.fromEntries(parts.map((part) => [`EARMARK_KAFKA_TLS_${part}`, pem]));
    const kafka = new Kafka(kafkaSettings({ EARMARK_KAFKA_BROKERS: front, ...files }));
    onTestFinished(() => kafka.close());
    return kafka;
  };
  const trusted = using('CA', 'CERT', 'KEY');
  await trusted.send('t', [{ key: 'k', value: 'hello' }]);
  expect((await all(trusted.readAll('t'))).map(({ value }) => String(value))).toEqual(['hello']);
  await expect(using('CERT', 'KEY').spans('t')).rejects.toThrow(/self.signed/);
  await expect(using('CA').spans('t')).rejects.toThrow(/onnection/);
});

test('SASL turns TLS on unless told otherwise, and a wrong setting is named', () => {
  const read = (env) => kafkaSettings({ EARMARK_KAFKA_BROKERS: 'a:1, b:2,', ...env });
  const login = { EARMARK_KAFKA_SASL: 'SCRAM-SHA-512', EARMARK_KAFKA_USERNAME: 'u', EARMARK_KAFKA_PASSWORD: 'p' };
  expect(kafkaSettings({ EARMARK_KAFKA_BROKERS: '' })).toBeUndefined();
  expect(read({})).toMatchObject({ brokers: ['a:1', 'b:2'], tls: undefined, sasl: undefined });
  expect(read(login).sasl).toEqual({ mechanism: 'scram-sha-512', username: 'u', password: 'p' });
  expect(read(login).tls).toBeDefined();
  expect(read({ ...login, EARMARK_KAFKA_TLS: 'false' }).tls).toBeUndefined();
  const oauth = { EARMARK_KAFKA_SASL: 'oauthbearer', EARMARK_KAFKA_OAUTH_URL: 'http://127.0.0.1:1/token' };
  expect(() => read(oauth)).toThrow('EARMARK_KAFKA_OAUTH_CLIENT_ID');
  expect(() => read({ ...oauth, EARMARK_KAFKA_OAUTH_URL: 'nowhere' })).toThrow('EARMARK_KAFKA_OAUTH_URL');
  for (const [name, value] of Object.entries({ SASL: 'x', TLS: 'maybe', BROKERS: 'a', TENANT_TOPICS: 't=a,t=b' }))
    expect(() => read({ [`EARMARK_KAFKA_${name}`]: value })).toThrow(`EARMARK_KAFKA_${name}`);
});

test('records past the size of one batch arrive whole and in order', async () => {
  const { kafka, publish } = outsider(await ownKafka());
  const values = ['first', 'x'.repeat(990_000), ...[1, 2, 3].map(() => randomBytes(250_000).toString('hex'))];
  await publish(values, { topic: 't' });
  const read = await all(kafka.readAll('t'));
  expect(read.map(({ value }, index) => String(value) === values[index])).toEqual(values.map(() => true));
});

test("no record is lost when a partition's leader moves to a broker that has taken its own share", async () => {
  const NOT_LEADER = 6;
  const { kafka, publish } = outsider(await ownKafka());
  onTestFinished(() => void vi.restoreAllMocks());
  const produce = vi.spyOn(Broker.prototype, 'produce');
  const former = {
    nodeId: 'former',
    produce: () => produce.mock.results[0].value.then(() => Promise.reject(errors.createErrorFromCode(NOT_LEADER))),
  };
  const { findBroker, findLeaderForPartitions } = Cluster.prototype;
  vi.spyOn(Cluster.prototype, 'findLeaderForPartitions').mockImplementationOnce(function (topic, [moved, ...others]) {
    return { ...findLeaderForPartitions.call(this, topic, others), former: [Number(moved)] };
  });
  vi.spyOn(Cluster.prototype, 'findBroker').mockImplementation(function (wanted) {
    return wanted.nodeId === 'former' ? former : findBroker.call(this, wanted);
  });
  const values = Array.from({ length: 20 }, (_, index) => String(index));
  await publish(values, { topic: 't', keyOf: String });
  expect(new Set((await all(kafka.readAll('t'))).map(({ value }) => String(value)))).toEqual(new Set(values));
});

test('a key goes to the partition that librdkafka chooses for it', async () => {
  const server = await ownKafka();
  const { kafka, publish } = outsider(server);
  const keys = Array.from({ length: 40 }, (_, index) => `["acme","é${index}"]`);
  await publish(keys, { topic: 'ours', keyOf: String });
  const input = keys.map((key) => `${key}|${key}\n`).join('');
  execFileSync('kcat', ['-b', server.brokers[0], '-P', '-t', 'theirs', '-K', '|'], { input });
  const placed = async (topic) =>
    (await all(kafka.readAll(topic))).map(({ partition, value }) => `${partition} ${value}`);
  expect(await placed('ours')).toHaveLength(keys.length);
  expect(await placed('ours')).toEqual(await placed('theirs'));
});

test('an idle connection sets no timers', async () => {
  const { kafka } = outsider(await ownKafka());
  await kafka.spans('t');
  const timers = vi.spyOn(globalThis, 'setTimeout');
  await sleep(200);
  expect(timers).not.toHaveBeenCalled();
  timers.mockRestore();
});
