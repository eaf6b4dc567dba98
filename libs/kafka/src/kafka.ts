import { setTimeout as sleep } from 'node:timers/promises';
import type { KafkaConfig } from 'kafkajs';
import { Connections } from './connections.js';
import { explain, isRefusal, MISSING, rootCause, TopicProblem } from './errors.js';
import type { Cluster, Coordinating, Fetched } from './kafkajs.js';
import { oauthBearer } from './oauth.js';
import { type IncomingRecord, readPage, type StoredBatch } from './record-batches.js';
import type { KafkaSettings } from './settings.js';

export interface OutgoingRecord {
  /** Records with one key share a partition. */
  readonly key: string;
  readonly value: Buffer | string;
  readonly headers?: Record<string, string>;
}

/** The offsets of one partition, `from` one and up `to` another. */
export interface Span {
  readonly partition: number;
  readonly from: number;
  readonly to: number;
}

export interface GroupSpan extends Span {
  /** The group's offset. It is negative if the group has none. */
  readonly committed: number;
}

/** Of a request, and so of a record. It is under a broker's default limit of 1 MiB for a batch. */
export const MAX_SEND_BYTES = 1_000_000;
export const FETCH_BYTES = 1 << 20;
/** More than a record takes in a batch beside its key and value, with the one header that Earmark sets. */
const RECORD_OVERHEAD_BYTES = 100;
/** Release 0.1.0 sent an event of any size as one compressed record. */
const READ_LIMITS = { batchBytes: 64 << 20, recordBytes: 64 << 20 };
const RETRY_PAUSE_MS = 100;
/** Time enough for a new leader to be elected after a broker's death. */
const ELECTION_MS = 30_000;
const REPLICAS = 3;

export const bytesOf = ({ key, value }: OutgoingRecord): number =>
  Buffer.byteLength(key) + Buffer.byteLength(value) + RECORD_OVERHEAD_BYTES;

function* chunksOf(records: readonly OutgoingRecord[]): Generator<OutgoingRecord[]> {
  let chunk: OutgoingRecord[] = [];
  let room = MAX_SEND_BYTES;
  for (const record of records) {
    const bytes = bytesOf(record);
    if (chunk.length > 0 && bytes > room) {
      yield chunk;
      [chunk, room] = [[], MAX_SEND_BYTES];
    }
    chunk.push(record);
    room -= bytes;
  }
  if (chunk.length > 0) yield chunk;
}

async function select(cluster: Cluster, topic: string): Promise<void> {
  await cluster.connect();
  cluster.targetTopics = new Set([topic]);
}

function leaderOf(cluster: Cluster, topic: string, partition: number): ReturnType<Cluster['findBroker']> {
  const [nodeId = ''] = Object.keys(cluster.findLeaderForPartitions(topic, [partition]));
  return cluster.findBroker({ nodeId });
}

async function spansOf(cluster: Cluster, topic: string): Promise<Span[]> {
  await select(cluster, topic);
  await cluster.refreshMetadata();
  const partitions = cluster.findTopicPartitionMetadata(topic).map(({ partitionId }) => ({ partition: partitionId }));
  const edge = async (fromBeginning: boolean): Promise<Map<number, number>> => {
    const [found] = await cluster.fetchTopicsOffset([{ topic, partitions, fromBeginning }]);
    return new Map(found?.partitions.map(({ partition, offset }) => [partition, Number(offset)]));
  };
  const [starts, ends] = [await edge(true), await edge(false)];
  return [...ends]
    .map(([partition, to]) => ({ partition, from: starts.get(partition) ?? 0, to }))
    .toSorted((a, b) => a.partition - b.partition);
}

async function fetchAt(cluster: Cluster, topic: string, partition: number, offset: number): Promise<StoredBatch[]> {
  const broker = await leaderOf(cluster, topic, partition);
  const partitions = [{ partition, fetchOffset: String(offset), maxBytes: FETCH_BYTES }];
  const fetched = (await broker.fetch({ maxWaitTime: 0, topics: [{ topic, partitions }] })) as Fetched<StoredBatch[]>;
  return fetched.responses[0]?.partitions[0]?.messages ?? [];
}

/** One Kafka cluster. Every call fails within a bounded time, with a `TopicProblem` if the fault is its topic's. */
export class Kafka {
  /** Each topic has its own, so that a failure on one cuts no call on another. */
  private readonly shared = new Map<string, Connections>();
  private readonly open = new Set<Connections>();
  private readonly sasl: KafkaConfig['sasl'];
  private hasAnswered = false;
  private closed = false;

  constructor(readonly settings: KafkaSettings) {
    const { sasl } = settings;
    this.sasl = sasl?.mechanism === 'oauthbearer' ? oauthBearer(sasl) : (sasl as KafkaConfig['sasl']);
  }

  /** Resolves once all in-sync replicas have the records. The first copies of those with one key stay in order. */
  async send(topic: string, records: readonly OutgoingRecord[]): Promise<void> {
    for (const messages of chunksOf(records)) {
      await this.call(topic, async ({ producer }) => {
        await producer.connect();
        await producer.send({ topic, messages, acks: -1, timeout: 8000 });
      });
    }
  }

  /** What each partition of the topic holds now, in the order of their numbers. */
  spans(topic: string, patienceMs?: number): Promise<Span[]> {
    return this.call(topic, ({ cluster }) => spansOf(cluster, topic), { patienceMs });
  }

  /** Pages through one of the topic's `spans`, or a part of it, without a consumer group. */
  async *read(topic: string, { partition, from, to }: Span, patienceMs?: number): AsyncGenerator<IncomingRecord[]> {
    let batches: StoredBatch[] = [];
    for (let offset = from; offset < to;) {
      const fetch = async ({ cluster }: Connections): Promise<StoredBatch[]> => {
        await select(cluster, topic);
        await cluster.refreshMetadataIfNecessary();
        const found = await fetchAt(cluster, topic, partition, offset);
        if (found.length === 0) throw new Error(`Kafka gave nothing at offset ${offset} of ${topic}/${partition}.`);
        return found;
      };
      if (Number(batches.at(-1)?.offset ?? -1) < offset) batches = await this.call(topic, fetch, { patienceMs });
      const { records, next } = await readPage(batches, { topic, partition, offset }, READ_LIMITS);
      offset = next;
      yield records.filter((record) => record.offset < to);
    }
  }

  /** All that the topic holds now, one partition after another. It outlasts the death of a leader. */
  async *readAll(topic: string): AsyncGenerator<IncomingRecord[]> {
    for (const span of await this.spans(topic, ELECTION_MS)) yield* this.read(topic, span, ELECTION_MS);
  }

  /**
   * The topic's `spans`, and how far the group has got. It fails if Earmark
   * may not read the topic. All topics share the group's connections here, so make one such call at a time.
   */
  progress(topic: string, groupId: string): Promise<GroupSpan[]> {
    const job = async ({ cluster }: Connections): Promise<GroupSpan[]> => {
      const spans = await spansOf(cluster, topic);
      await fetchAt(cluster, topic, 0, spans[0]?.to ?? 0);
      // The cluster's own search for the coordinator would hide a refusal.
      const broker = (await leaderOf(cluster, topic, 0)) as Coordinating;
      const { nodeId } = (await broker.findGroupCoordinator({ groupId, coordinatorType: 0 })).coordinator;
      const coordinator = await cluster.findBroker({ nodeId: String(nodeId) });
      const partitions = spans.map(({ partition }) => ({ partition, offset: '' }));
      const { responses } = await coordinator.offsetFetch({ groupId, topics: [{ topic, partitions }] });
      const offsets = new Map(responses[0]?.partitions.map(({ partition, offset }) => [partition, Number(offset)]));
      return spans.map((span) => ({ ...span, committed: offsets.get(span.partition) ?? -1 }));
    };
    return this.call(topic, job, { sharing: `group ${groupId}` });
  }

  /** Runs the job. If its topic is missing, it creates that, tells `created`, and runs the job again. */
  async creatingIfMissing<Result>(job: () => Promise<Result>, created: (topic: string) => void): Promise<Result> {
    try {
      return await job();
    } catch (error) {
      if (!(error instanceof TopicProblem) || error.problem !== MISSING) throw error;
      if (await this.create(error.topic)) created(error.topic);
    }
    // Every broker must learn of a new topic, and its leaders take up their partitions.
    for (let tries = 1; ; tries++) {
      await sleep(RETRY_PAUSE_MS * tries);
      try {
        return await job();
      } catch (error) {
        if (tries === 5) throw error;
      }
    }
  }

  /** New connections for the caller alone, until it passes them to `disconnect`. */
  connect(): Connections {
    if (this.closed) throw new Error('Earmark is stopping');
    const connections = new Connections(this.settings, this.sasl);
    this.open.add(connections);
    return connections;
  }

  disconnect(connections: Connections): void {
    this.open.delete(connections);
    connections.cut();
  }

  /** Calls under way fail. */
  close(): Promise<void> {
    this.closed = true;
    for (const connections of this.open) this.disconnect(connections);
    return Promise.resolve();
  }

  /** False if another node was first. Partitions, and replicas on a small cluster, are the broker's defaults. */
  private async create(topic: string): Promise<boolean> {
    const connections = this.connect();
    try {
      const admin = connections.client.admin();
      await admin.connect();
      const replicationFactor = (await admin.describeCluster()).brokers.length >= REPLICAS ? REPLICAS : -1;
      const configEntries = [{ name: 'cleanup.policy', value: 'delete' }];
      return await admin.createTopics({ topics: [{ topic, replicationFactor, configEntries }], waitForLeaders: false });
    } catch (error) {
      const { type = 'no answer' } = rootCause(error);
      const why = type.includes('AUTHORIZATION') ? 'Earmark may not create it' : `creating it failed (${type})`;
      throw new TopicProblem(topic, `${MISSING}, and ${why}`);
    } finally {
      this.disconnect(connections);
    }
  }

  /** After a failure it tries again on new connections: once, or for `patienceMs` if the cluster is known to be there. */
  private async call<Result>(
    topic: string,
    job: (connections: Connections) => Promise<Result>,
    { sharing = topic, patienceMs = 0 }: { sharing?: string; patienceMs?: number | undefined } = {},
  ): Promise<Result> {
    const startedMs = performance.now();
    for (let isRetry = false; ; isRetry = true, await sleep(RETRY_PAUSE_MS)) {
      let connections = this.shared.get(sharing);
      if (!connections || !this.open.has(connections)) this.shared.set(sharing, (connections = this.connect()));
      try {
        return await job(connections);
      } catch (thrown) {
        const error = explain(thrown, topic);
        this.hasAnswered ||= connections.cluster.getNodeIds().length > 0;
        if (error instanceof TopicProblem) throw error;
        this.disconnect(connections);
        const isPatient = this.hasAnswered && performance.now() - startedMs < patienceMs;
        if (isRefusal(error) || (isRetry && !isPatient)) throw error;
      }
    }
  }
}
