import { startApi } from '#api/api';
import { lostHash } from '#contracts/events';
import { Kafka } from '#kafka/kafka';
import type { KafkaSettings } from '#kafka/settings';
import { KafkaMonitor } from '#ledger/recovery/kafka-monitor';
import { Ledger, type LedgerSettings } from '#ledger/ledger';
import type { WebhookSettings } from '#ledger/projections/webhooks';
import { startWorker } from '#worker/worker';

export interface NodeSettings extends LedgerSettings {
  readonly host: string;
  readonly port: number;
  /** Undefined runs both. */
  readonly role?: 'api' | 'worker' | undefined;
  readonly kafka?: KafkaSettings | undefined;
  readonly webhook?: WebhookSettings | undefined;
  /** Gives the admin key to make known, if any, once it can be told whether the ledger has one. */
  readonly adminKey: (ledgerHasOne: boolean) => string | undefined;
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
    // Callers who are waiting for room get their answer now, so that the server need not wait for them.
    ledger.writer.waiting.close();
    for (const part of parts.splice(0).toReversed()) await part.close();
  };
  try {
    const witness = kafka && new KafkaMonitor(ledger, new Kafka(kafka));
    if (witness) parts.push(witness);
    await witness?.start();
    const keys = [...ledger.log.control.keys.values()].filter((key) => key.hash !== lostHash(key.keyId));
    await ledger.bootstrap(
      settings.adminKey(keys.some((key) => key.role === 'admin' && key.revokedAtMs === undefined)),
    );
    if (role !== 'api') parts.push(await startWorker(ledger, { witness, webhook }));
    const api = await startApi(ledger, { host, port, statusOnly: role === 'worker' });
    parts.push(api);
    return { url: api.url, ledger, close };
  } catch (error) {
    await close();
    throw error;
  }
}
