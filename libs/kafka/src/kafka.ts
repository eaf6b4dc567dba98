import { connect as connectPlain, isIP, type Socket } from 'node:net';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect as connectTls } from 'node:tls';
import { crc32 } from 'node:zlib';
import type {
  Cluster,
  ISocketFactory,
  Kafka as Client,
  KafkaMessage,
  PartitionerArgs,
  Producer,
  ProducerRecord,
  SASLOptions,
} from 'kafkajs';
import { addCodecs } from './codecs.js';
import kafkajs, { clusterOf } from './kafkajs.js';
import type { KafkaSettings } from './settings.js';

addCodecs();

export interface OutgoingRecord {
  /** Records with one key share a partition. */
  readonly key: string;
  readonly value: Buffer | string;
  readonly headers?: Record<string, string>;
}

export interface IncomingRecord {
  readonly topic: string;
  readonly partition: number;
  readonly offset: number;
  readonly timeMs: number;
  readonly headers: Record<string, string>;
  readonly value: Buffer | undefined;
}

/** The offsets of one partition, `from` one and up `to` another. */
export interface Span {
  readonly partition: number;
  readonly from: number;
  readonly to: number;
}

/** Under a broker's default limit of 1 MB for a batch. */
export const MAX_SEND_BYTES = 900_000;
/** More than a record takes in a batch beside its key and value, with the one header that Earmark sets. */
const RECORD_OVERHEAD_BYTES = 100;
const FETCH_BYTES = 1 << 20;
/** Enough for a topic that is being created, or a leader that is moving. */
const RETRY = { retries: 2, initialRetryTime: 50 };

export function incoming(topic: string, partition: number, message: KafkaMessage): IncomingRecord {
  const headers: Record<string, string> = {};
  for (const name in message.headers) headers[name.toLowerCase()] = String(message.headers[name] ?? '');
  const { offset, timestamp, value } = message;
  return { topic, partition, offset: Number(offset), timeMs: Number(timestamp), headers, value: value ?? undefined };
}

function* chunksOf(records: readonly OutgoingRecord[]): Generator<{ messages: OutgoingRecord[]; bytes: number }> {
  let chunk = { messages: [] as OutgoingRecord[], bytes: 0 };
  for (const record of records) {
    const bytes = Buffer.byteLength(record.key) + Buffer.byteLength(record.value) + RECORD_OVERHEAD_BYTES;
    if (chunk.bytes > 0 && chunk.bytes + bytes > MAX_SEND_BYTES) {
      yield chunk;
      chunk = { messages: [], bytes: 0 };
    }
    chunk.messages.push(record);
    chunk.bytes += bytes;
  }
  if (chunk.bytes > 0) yield chunk;
}

/** The CRC-32 of the key, as librdkafka chooses. kafkajs's default, Java's murmur2, is much slower. */
const partitionOf = ({ message, partitionMetadata }: PartitionerArgs): number =>
  crc32(message.key ?? '') % partitionMetadata.length;

/** Connections to one Kafka cluster, made on first use. Every call fails within a bounded time; callers retry. */
export class Kafka {
  /** For Nest's transport, which runs the consumer group. */
  readonly client: Client;
  private readonly sockets = new Set<Socket>();
  private readonly cluster: Cluster;
  private readonly producer: Producer;
  private closed = false;

  constructor(readonly settings: KafkaSettings) {
    this.client = new kafkajs.Kafka({
      clientId: 'earmark',
      brokers: [...settings.brokers],
      sasl: settings.sasl as SASLOptions | undefined,
      socketFactory: this.openSocket,
      connectionTimeout: 3000,
      requestTimeout: 10_000,
      retry: { ...RETRY, restartOnFailure: () => Promise.resolve(false) },
      logLevel: kafkajs.logLevel.NOTHING,
    });
    this.cluster = clusterOf(this.client);
    this.producer = this.client.producer({ createPartitioner: () => partitionOf, retry: { retries: 0 } });
  }

  /** Resolves once all in-sync replicas have the records. Those with one key stay in order. */
  async send(topic: string, records: readonly OutgoingRecord[]): Promise<void> {
    for (const { messages, bytes } of chunksOf(records)) {
      await this.producer.connect();
      // The broker's limit is on compressed bytes, so even a very large policy gets through.
      const compression = bytes > MAX_SEND_BYTES ? kafkajs.CompressionTypes.GZIP : kafkajs.CompressionTypes.None;
      await this.produce({ topic, messages, compression, acks: -1, timeout: 8000 });
    }
  }

  /** What each partition of the topic holds now. */
  async spans(topic: string): Promise<Span[]> {
    const { cluster } = this;
    await cluster.connect();
    await cluster.addTargetTopic(topic);
    await cluster.refreshMetadata();
    const partitions = cluster.findTopicPartitionMetadata(topic).map(({ partitionId }) => ({ partition: partitionId }));
    const edge = async (fromBeginning: boolean): Promise<Map<number, number>> => {
      const [found] = await cluster.fetchTopicsOffset([{ topic, partitions, fromBeginning }]);
      return new Map(found?.partitions.map(({ partition, offset }) => [partition, Number(offset)]));
    };
    const [starts, ends] = await Promise.all([edge(true), edge(false)]);
    return [...ends].map(([partition, to]) => ({ partition, from: starts.get(partition) ?? 0, to }));
  }

  /** Pages through one of the topic's `spans`, or a part of it, without a consumer group. */
  async *read(topic: string, { partition, from, to }: Span): AsyncGenerator<IncomingRecord[]> {
    for (let next = from; next < to;) {
      const [nodeId = ''] = Object.keys(this.cluster.findLeaderForPartitions(topic, [partition]));
      const broker = await this.cluster.findBroker({ nodeId });
      const partitions = [{ partition, fetchOffset: String(next), maxBytes: FETCH_BYTES }];
      const { responses } = (await broker.fetch({ maxWaitTime: 100, topics: [{ topic, partitions }] })) as {
        responses: { partitions: { messages: KafkaMessage[] }[] }[];
      };
      const messages = (responses[0]?.partitions[0]?.messages ?? []).filter(({ offset }) => Number(offset) >= next);
      if (messages.length === 0) throw new Error(`Kafka gave nothing at offset ${next} of ${topic}/${partition}.`);
      next = Number(messages.at(-1)?.offset) + 1;
      yield messages.map((message) => incoming(topic, partition, message)).filter(({ offset }) => offset < to);
    }
  }

  /** All that the topic holds now, one partition after another. */
  async *readAll(topic: string): AsyncGenerator<IncomingRecord[]> {
    for (const span of await this.spans(topic)) yield* this.read(topic, span);
  }

  /** Cuts the connections first, since a polite goodbye waits for a broker that hangs. Calls under way fail. */
  async close(): Promise<void> {
    this.closed = true;
    for (const socket of this.sockets) socket.destroy(new Error('Earmark is stopping'));
    await Promise.allSettled([this.producer.disconnect(), this.cluster.disconnect()]);
  }

  /**
   * Tries the whole request again. kafkajs's own retry passes over each broker that has answered, and so reports success
   * without the records of a partition whose leader has moved to one of them.
   */
  private async produce(request: ProducerRecord): Promise<void> {
    for (let retries = 0; ; retries++) {
      try {
        return void (await this.producer.send(request));
      } catch (error) {
        if (retries === RETRY.retries || (error as Error).name !== 'KafkaJSNumberOfRetriesExceeded') throw error;
      }
      await sleep(RETRY.initialRetryTime * 2 ** retries);
    }
  }

  private readonly openSocket: ISocketFactory = ({ host, port, onConnect }) => {
    if (this.closed) throw new Error('Earmark is stopping');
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
