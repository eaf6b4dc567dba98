import { createRequire } from 'node:module';
import kafkajs, { type Cluster, type Kafka } from 'kafkajs';

// All that relies on kafkajs's internals is here, which is why its version is pinned.

const require = createRequire(import.meta.url);

interface RequestQueue {
  pending: unknown[];
  scheduleCheckPendingRequests: (this: RequestQueue) => void;
}

// With nothing pending, each connection would still wake every millisecond, which costs an idle node 3% of a core.
const { prototype: queue } = require('kafkajs/src/network/requestQueue') as {
  prototype: RequestQueue;
};
const schedule = queue.scheduleCheckPendingRequests;
queue.scheduleCheckPendingRequests = function (): void {
  if (this.pending.length > 0) schedule.call(this);
};

/** The public API reads only through a consumer group, which takes seconds to join and leaves offsets behind. */
export function clusterOf(client: Kafka): Cluster {
  const key = Object.getOwnPropertySymbols(client).find(({ description }) => description?.endsWith('createCluster'));
  const create = Reflect.get(client, key as symbol) as (options: object) => Cluster;
  return create({ metadataMaxAge: 30_000, isolationLevel: 1 });
}

export default kafkajs;
