import { createRequire } from 'node:module';
import kafkajs, { type Broker, type Cluster as PublicCluster, type Kafka, type PartitionAssigner } from 'kafkajs';

// All that relies on kafkajs's internals is here, which is why its version is pinned.

const require = createRequire(import.meta.url);
const prototypeOf = <Methods>(path: string): Methods =>
  (require(`kafkajs/src/${path}`) as { prototype: Methods }).prototype;

interface RequestQueue {
  pending: unknown[];
  scheduleCheckPendingRequests: (this: RequestQueue) => void;
}

// With nothing pending, kafkajs sets a negative timeout. Node warns of it, and each connection wakes every millisecond.
const queue = prototypeOf<RequestQueue>('network/requestQueue');
const schedule = queue.scheduleCheckPendingRequests;
queue.scheduleCheckPendingRequests = function (): void {
  if (this.pending.length > 0) schedule.call(this);
};

export interface Decoder {
  readonly buffer: Buffer;
  offset: number;
  readBytes(): Buffer | null;
  readVarInt(): number;
  readVarIntBytes(): Buffer | null;
  readVarLong(): { toNumber(): number };
}

/** Reads the primitive types of Kafka's protocol. */
export const Decoder = require('kafkajs/src/protocol/decoder') as new (buffer: Buffer) => Decoder;

export interface AbortedTransaction {
  readonly producerId: string;
  readonly firstOffset: string;
}

export interface Fetched<Messages> {
  responses: { partitions: { messages: Messages; abortedTransactions: AbortedTransaction[] }[] }[];
}

/**
 * Makes every fetch give what `split` makes of a partition's bytes. kafkajs would decompress and decode a whole fetch at
 * once, without limit, and fail it for all topics if one batch is bad. Call it before the first fetch.
 */
export function splitFetchesWith(split: (bytes: Buffer, aborted: AbortedTransaction[]) => unknown[]): void {
  const path = require.resolve('kafkajs/src/protocol/requests/fetch/v4/decodeMessages');
  require(path);
  (require.cache[path] as NodeJS.Module).exports = (decoder: Decoder): Buffer => decoder.readBytes() ?? Buffer.alloc(0);
  const broker = prototypeOf<Broker>('broker');
  const { fetch } = broker;
  broker.fetch = async function (request): Promise<unknown> {
    const fetched = (await fetch.call(this, request)) as Fetched<unknown>;
    for (const each of fetched.responses.flatMap(({ partitions }) => partitions))
      each.messages = split(each.messages as Buffer, each.abortedTransactions.splice(0));
    return fetched;
  };
}

interface ConsumerGroup {
  assigners: { beforeReset?: (topic: string) => Promise<unknown> }[];
  recoverFromOffsetOutOfRange: (this: ConsumerGroup, error: { topic: string }) => Promise<void>;
}

const group = prototypeOf<ConsumerGroup>('consumer/consumerGroup');
const reset = group.recoverFromOffsetOutOfRange;
group.recoverFromOffsetOutOfRange = async function (error): Promise<void> {
  await this.assigners[0]?.beforeReset?.(error.topic);
  return reset.call(this, error);
};

/**
 * The usual assigner, carrying a hook, since no other setting of a consumer reaches its group as an object. Once retention
 * has passed the group's offset, kafkajs overwrites that offset in silence; the hook runs first.
 */
export function assignerWith(beforeReset: (topic: string) => Promise<unknown>): PartitionAssigner {
  return (config) => ({ ...kafkajs.PartitionAssigners.roundRobin(config), beforeReset });
}

export type Cluster = PublicCluster & {
  /** Metadata is asked for all of these at once, and fails if any of them has a problem. */
  targetTopics: Set<string>;
};

export type Coordinating = Broker & {
  findGroupCoordinator(group: { groupId: string; coordinatorType: 0 }): Promise<{ coordinator: { nodeId: number } }>;
};

/** The public API reads only through a consumer group, which takes seconds to join and leaves offsets behind. */
export function clusterOf(client: Kafka): Cluster {
  const key = Object.getOwnPropertySymbols(client).find(({ description }) => description?.endsWith('createCluster'));
  const create = Reflect.get(client, key as symbol) as (options: object) => Cluster;
  return create({ metadataMaxAge: 30_000, isolationLevel: 1, allowAutoTopicCreation: false });
}

export default kafkajs;
