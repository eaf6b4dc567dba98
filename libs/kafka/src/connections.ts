import { randomInt } from 'node:crypto';
import { connect as connectPlain, isIP, type Socket } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { crc32 } from 'node:zlib';
import type { ISocketFactory, Kafka as Client, KafkaConfig, PartitionerArgs, Producer } from 'kafkajs';
import kafkajs, { type Cluster, clusterOf, splitFetchesWith } from './kafkajs.js';
import { splitBatches } from './record-batches.js';
import type { KafkaSettings } from './settings.js';

splitFetchesWith(splitBatches);

/** The CRC-32 of the key, as librdkafka chooses. kafkajs's default, Java's murmur2, is much slower. */
const partitionOf = ({ message, partitionMetadata }: PartitionerArgs): number =>
  crc32(message.key ?? '') % partitionMetadata.length;

/**
 * A kafkajs client and its sockets, opened on first use. After a failure they are cut and replaced as a whole, since
 * kafkajs keeps a connection that has gone silent, and on reconnecting keeps the half of an answer that it had read.
 */
export class Connections {
  readonly client: Client;
  readonly cluster: Cluster;
  readonly producer: Producer;
  private readonly sockets = new Set<Socket>();
  private isCut = false;

  constructor(
    private readonly settings: KafkaSettings,
    sasl: KafkaConfig['sasl'],
  ) {
    // kafkajs begins with the first broker, and never passes over one that hangs.
    const first = randomInt(settings.brokers.length);
    this.client = new kafkajs.Kafka({
      clientId: 'earmark',
      brokers: [...settings.brokers.slice(first), ...settings.brokers.slice(0, first)],
      sasl,
      socketFactory: this.openSocket,
      connectionTimeout: 3000,
      requestTimeout: 10_000,
      // It logs in again this long before its session ends, and must then get a token with longer to live.
      reauthenticationThreshold: 5000,
      retry: { retries: 2, initialRetryTime: 50, restartOnFailure: () => Promise.resolve(false) },
      logLevel: kafkajs.logLevel.NOTHING,
    });
    this.cluster = clusterOf(this.client);
    // kafkajs's own retry passes over each broker that has answered, and so reports success without the records of a
    // partition whose leader has moved to one of them.
    const retry = { retries: 0 };
    this.producer = this.client.producer({
      createPartitioner: () => partitionOf,
      allowAutoTopicCreation: false,
      retry,
    });
  }

  /** Calls under way fail. A polite goodbye would wait for a broker that hangs. */
  cut(): void {
    this.isCut = true;
    for (const socket of this.sockets) socket.destroy(new Error('Earmark closed the connection'));
  }

  private readonly openSocket: ISocketFactory = ({ host, port, onConnect }) => {
    if (this.isCut) throw new Error('Earmark closed the connection');
    const { tls } = this.settings;
    const socket = tls
      ? connectTls({ ...tls, host, port, servername: isIP(host) ? undefined : host }, onConnect)
      : connectPlain({ host, port }, onConnect);
    this.sockets.add(socket);
    return socket
      .setKeepAlive(true, 30_000)
      .setNoDelay()
      .once('close', () => this.sockets.delete(socket));
  };
}
