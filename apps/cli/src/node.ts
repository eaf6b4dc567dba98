import { type ApiSettings, startApi } from '#api/api';
import { Kafka } from '#kafka/kafka';
import type { KafkaSettings } from '#kafka/settings';
import type { KeyService } from '#ledger/control/keys';
import { KafkaMonitor } from '#ledger/recovery/kafka-monitor';
import { Ledger, type LedgerSettings } from '#ledger/ledger';
import type { WebhookSettings } from '#ledger/projections/webhooks';
import { RedisMonitor } from '#ledger/redis-monitor';
import { startWorker } from '#worker/worker';

export interface NodeSettings extends LedgerSettings, Pick<ApiSettings, 'stallMs'> {
  readonly host: string;
  readonly port: number;
  /** Undefined runs both. */
  readonly role?: 'api' | 'worker' | undefined;
  readonly kafka?: KafkaSettings | undefined;
  readonly webhook?: WebhookSettings | undefined;
  /** Gives the admin key to make known, if any, once it can be told whether the ledger has one. */
  readonly adminKey: (ledgerHasOne: boolean, keys: KeyService) => string | undefined;
  /** Leaves the admin keys of earlier starts working. A worker always does, so one that was overlooked undoes no change of key. */
  readonly keepsAdminKeys?: boolean | undefined;
}

export interface Node {
  readonly url: string;
  readonly ledger: Ledger;
  /** Finishes the work that was accepted. */
  close(): Promise<void>;
}

/** Puts the api and the worker together on one ledger. */
export async function startNode(settings: NodeSettings): Promise<Node> {
  const { host, port, role, kafka, webhook } = settings;
  const ledger = await Ledger.open(settings);
  const parts: { close(): Promise<void> }[] = [ledger];
  const close = async (): Promise<void> => {
    ledger.commands.stopWaiting();
    for (const part of parts.splice(0).toReversed()) await part.close();
  };
  try {
    const redisMonitor = new RedisMonitor(ledger);
    parts.push(redisMonitor);
    await redisMonitor.start();
    const kafkaMonitor = kafka && new KafkaMonitor(ledger, new Kafka(kafka));
    if (kafkaMonitor) parts.push(kafkaMonitor);
    await kafkaMonitor?.start();
    const adminKey = settings.adminKey(ledger.keys.hasAdmin(), ledger.keys);
    await ledger.bootstrap(adminKey, role !== 'worker' && !settings.keepsAdminKeys);
    if (role !== 'api') parts.push(await startWorker(ledger, { kafkaMonitor, webhook }));
    const api = await startApi(ledger, { host, port, statusOnly: role === 'worker', stallMs: settings.stallMs });
    parts.push(api);
    return { url: api.url, ledger, close };
  } catch (error) {
    await close();
    throw error;
  }
}
