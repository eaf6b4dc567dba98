import { execFile, spawn } from 'node:child_process';
import { randomBytes } from 'node:crypto';
import { once } from 'node:events';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { expect, vi } from 'vitest';
import { Kafka } from '#kafka/kafka';
import { freePort } from '#stack/address';
import { tether } from '#stack/processes';
import { installMissing } from '#stack/programs';
import { atEndOfFile } from '../support/cleanup.js';
import { tcpProxy } from '../support/proxy.js';
import { tempDir } from '../support/servers.js';

const run = promisify(execFile);

const JAVA = { title: 'Java', commands: ['java'], apt: 'default-jre-headless', brew: 'openjdk' };
const MAVEN = { title: 'Maven', commands: ['mvn'], apt: 'maven', brew: 'maven' };
const OPENSSL = { title: 'OpenSSL', commands: ['openssl'], apt: 'openssl', brew: 'openssl' };
const POM = fileURLToPath(new URL('kafka-pom.xml', import.meta.url));
const JVM = '-Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Dorg.slf4j.simpleLogger.defaultLogLevel=warn'.split(
  ' ',
);

export const PASSWORD = 'made-up-password';

async function classPath(dir) {
  installMissing([JAVA, MAVEN, OPENSSL]);
  const file = join(dir, 'class-path');
  const goal = 'org.apache.maven.plugins:maven-dependency-plugin:3.11.0:build-classpath';
  await run('mvn', ['-B', '-q', '-f', POM, goal, `-Dmdep.outputFile=${file}`]).catch((error) => {
    throw new Error(`Maven could not fetch Kafka:\n${error.stdout}${error.stderr}`);
  });
  return readFileSync(file, 'utf8');
}

/** Clients come through TLS and SASL, and are held to their ACLs. The brokers and the test's admin use a listener with neither. */
const configOf = ({ id, ports, proxy, data }, nodes, pem) => `
node.id=${id}
process.roles=broker,controller
log.dirs=${data}
listeners=INSIDE://127.0.0.1:${ports.inside},CLIENT://127.0.0.1:${ports.client},CONTROLLER://127.0.0.1:${ports.controller}
advertised.listeners=INSIDE://127.0.0.1:${ports.inside},CLIENT://${new URL(proxy.url).host}
listener.security.protocol.map=INSIDE:PLAINTEXT,CLIENT:SASL_SSL,CONTROLLER:PLAINTEXT
inter.broker.listener.name=INSIDE
controller.listener.names=CONTROLLER
controller.quorum.voters=${nodes.map((node) => `${node.id}@127.0.0.1:${node.ports.controller}`)}
ssl.keystore.type=PEM
ssl.keystore.location=${pem}
sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER
listener.name.client.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.client.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
listener.name.client.oauthbearer.connections.max.reauth.ms=3600000
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
auto.create.topics.enable=false
num.partitions=3
min.insync.replicas=2
offsets.topic.num.partitions=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=1000
broker.session.timeout.ms=6000
log.cleaner.dedupe.buffer.size=2097152
log.index.size.max.bytes=1048576
num.network.threads=1
num.io.threads=2
`;

/** Three Apache Kafka brokers, each also a controller, on loopback. They know the SCRAM user `earmark`, who has no ACL yet. */
export async function kafkaCluster() {
  const dir = await tempDir();
  const java = [...JVM, '-cp', await classPath(dir)];
  const pem = join(dir, 'broker.pem');
  const request = 'req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1';
  await run('openssl', [...request.split(' '), '-keyout', pem, '-out', pem]);

  const nodes = [];
  for (const id of [1, 2, 3]) {
    const ports = { inside: await freePort(), client: await freePort(), controller: await freePort() };
    const proxy = await tcpProxy(`tcp://127.0.0.1:${ports.client}`);
    nodes.push({ id, ports, proxy, data: join(dir, `data-${id}`), config: join(dir, `${id}.properties`) });
  }
  for (const node of nodes) writeFileSync(node.config, configOf(node, nodes, pem));
  const format = ['format', `--cluster-id=${randomBytes(16).toString('base64url')}`, '-c', nodes[0].config];
  const user = `SCRAM-SHA-512=[name=earmark,password=${PASSWORD}]`;
  await run('java', [...java, 'kafka.tools.StorageTool', ...format, '--add-scram', user]);
  // A copy saves starting Java twice more.
  for (const { id, data } of nodes.slice(1)) {
    cpSync(nodes[0].data, data, { recursive: true });
    const meta = join(data, 'meta.properties');
    writeFileSync(
      meta,
      readFileSync(meta, 'utf8')
        .replace('node.id=1', `node.id=${id}`)
        .replace(/^directory\.id.*/m, ''),
    );
  }

  let log = '';
  const start = (node) => {
    const child = spawn('java', [...java, 'kafka.Kafka', node.config], { stdio: ['ignore', 'ignore', 'pipe'] });
    tether(child, 'SIGKILL');
    child.stderr.on('data', (chunk) => (log = (log + chunk).slice(-8000)));
    const closed = once(child, 'close');
    node.kill = () => (child.kill('SIGKILL'), closed);
    atEndOfFile(node.kill);
  };
  nodes.forEach(start);

  /** A client with every right. */
  const root = new Kafka({ brokers: nodes.map(({ ports }) => `127.0.0.1:${ports.inside}`) });
  atEndOfFile(() => root.close());
  const withClient = async (job) => {
    const connections = root.connect();
    try {
      return await job(connections.client);
    } finally {
      root.disconnect(connections);
    }
  };
  const asAdmin = (job) =>
    withClient(async (client) => {
      const admin = client.admin();
      await admin.connect();
      return job(admin);
    });
  const whole = async () => {
    const { brokers } = await asAdmin((admin) => admin.describeCluster());
    const { topics } = await asAdmin((admin) => admin.fetchTopicMetadata());
    const inSync = topics.flatMap(({ partitions }) => partitions).every(({ isr }) => isr.length === 3);
    return brokers.length === 3 && inSync;
  };
  const untilWhole = () =>
    vi
      .waitFor(async () => expect(await whole()).toBe(true), { timeout: 170_000, interval: 500 })
      .catch((cause) => Promise.reject(new Error(`The brokers did not start:\n${log}`, { cause })));
  await untilWhole();

  return {
    root,
    withClient,
    asAdmin,
    /** Earmark's settings, without a login. */
    env: { EARMARK_KAFKA_BROKERS: nodes.map(({ proxy }) => new URL(proxy.url).host).join(), EARMARK_KAFKA_TLS_CA: pem },
    silence: () => nodes.forEach(({ proxy }) => proxy.silence()),
    /** Kills the leader of the topic's first partition. Gives the function that brings it back. */
    async killLeader(topic) {
      const { topics } = await asAdmin((admin) => admin.fetchTopicMetadata({ topics: [topic] }));
      const { leader } = topics[0].partitions.find(({ partitionId }) => partitionId === 0);
      const node = nodes.find(({ id }) => id === leader);
      await node.kill();
      return () => (start(node), untilWhole());
    },
  };
}
