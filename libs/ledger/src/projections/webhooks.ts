import { setTimeout as sleep } from 'node:timers/promises';
import { Webhook } from 'standardwebhooks';
import type { StoredEvent } from '#contracts/events';
import { cloudEventText, type OutgoingEvent } from '#contracts/outgoing-event';
import { rowOf } from '#contracts/upcast';
import { DAY_MS } from '#domain/limits/window';
import { scanEvents } from '#postgres/read-events';
import {
  type Delivery,
  dueDeliveries,
  endDelivery,
  isRetrying,
  postponeDelivery,
  queueDeliveries,
} from '#postgres/webhook-queue';
import type { Ledger } from '../ledger.js';
import type { BackgroundJob } from './background-jobs.js';
import { following, type LogReader } from './log-reader.js';

export interface WebhookSettings {
  readonly url: string;
  readonly secret: string;
  /** The pauses between tries. */
  readonly retriesMs?: readonly number[];
  readonly timeoutMs?: number;
}

/** No alert is posted later than this, so a webhook that is set on an old ledger is not sent its history. */
const MAX_AGE_MS = DAY_MS;
const times = (count: number, pauseMs: number): number[] => Array.from({ length: count }, () => pauseMs);
const RETRIES_MS = [500, 2000, 10_000, 30_000, ...times(15, 60_000), ...times(MAX_AGE_MS / 300_000, 300_000)];
const TIMEOUT_MS = 10_000;
const AT_ONCE = { perTenant: 4, inAll: 512 };
const POLL_MS = 250;

/** Undefined if no webhook is set. The errors repeat neither value, since a URL can be a secret too. */
export function webhookSettings(env: Readonly<Record<string, string | undefined>>): WebhookSettings | undefined {
  const { EARMARK_WEBHOOK_URL: url, EARMARK_WEBHOOK_SECRET: secret = '' } = env;
  if (!url) return undefined;
  const parsed = URL.canParse(url) ? new URL(url) : undefined;
  if (!parsed || !/^https?:$/.test(parsed.protocol) || parsed.username || parsed.password)
    throw new Error('EARMARK_WEBHOOK_URL must be an http or https URL with no user or password in it.');
  if (!/^(?:whsec_)?(?=.{32})(?:[A-Za-z\d+/]{4})+(?:[A-Za-z\d+/]{2}==|[A-Za-z\d+/]{3}=)?$/.test(secret))
    throw new Error(
      'EARMARK_WEBHOOK_SECRET must be at least 24 random bytes in base64. Make one with: echo whsec_$(openssl rand -base64 32)',
    );
  return { url, secret };
}

/** Moves each threshold crossing from the log to the queue, and never waits for the receiver. */
function alertReader({ database, log }: Ledger): LogReader {
  const deliveryOf = (event: StoredEvent): Delivery => {
    const { position, tenantId, timeMs } = event;
    const origin = { ledgerId: log.id, epoch: log.epoch, head: position };
    const sent = JSON.parse(cloudEventText(rowOf(event, position), origin)) as OutgoingEvent;
    const body = JSON.stringify({ ...sent, timestamp: sent.time });
    return { id: `${log.id}-${sent.id}`, tenant_id: tenantId, position, alerted_at_ms: timeMs, body, failures: 0 };
  };
  return {
    name: 'webhooks',
    maxStep: 20_000,
    gatherMs: POLL_MS,
    async step(range) {
      for await (const { events } of scanEvents(database, { ...range, types: ['ThresholdCrossed'] })) {
        const recent = events.filter(({ timeMs }) => timeMs > log.clock() - MAX_AGE_MS);
        if (recent.length > 0) await queueDeliveries(database, recent.map(deliveryOf));
      }
    },
  };
}

/** Signs as Standard Webhooks asks. Gives what went wrong, if anything did. */
async function post(settings: WebhookSettings, delivery: Delivery, stopping: AbortSignal): Promise<string | undefined> {
  const { url, secret, timeoutMs = TIMEOUT_MS } = settings;
  const { id, body } = delivery;
  const now = new Date();
  const headers = {
    'content-type': 'application/json',
    'webhook-id': id,
    'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
    'webhook-signature': new Webhook(secret).sign(id, now, body),
  };
  stopping.throwIfAborted();
  const cut = new AbortController();
  const abort = (): void => cut.abort();
  const timer = setTimeout(abort, timeoutMs);
  stopping.addEventListener('abort', abort);
  try {
    const response = await fetch(url, { method: 'POST', headers, body, redirect: 'manual', signal: cut.signal });
    await response.body?.cancel();
    return response.ok ? undefined : `status ${response.status}`;
  } catch (error) {
    stopping.throwIfAborted();
    return ((error as Error).cause as NodeJS.ErrnoException | undefined)?.code ?? 'no answer';
  } finally {
    clearTimeout(timer);
    stopping.removeEventListener('abort', abort);
  }
}

/** Posts what is in the queue. A round starts the deliveries that are due, and waits for none of them. */
function sender({ database, log, logger, health }: Ledger, settings: WebhookSettings): BackgroundJob {
  const { retriesMs = RETRIES_MS } = settings;
  const underWay = new Set<Delivery>();
  let ended = new AbortController();
  let failure: unknown;
  health.watch(
    'webhook',
    async () => ((await isRetrying(database)) ? 'has alerts that it has not taken' : undefined),
    false,
  );

  const deliver = async (delivery: Delivery, stopping: AbortSignal): Promise<void> => {
    const { id, position, failures } = delivery;
    const isLate = log.clock() >= delivery.alerted_at_ms + MAX_AGE_MS;
    const cause = isLate ? 'it is a day old' : await post(settings, delivery, stopping);
    const pauseMs = isLate ? undefined : retriesMs[failures];
    if (cause === undefined) return endDelivery(database, id);
    if (pauseMs === undefined) {
      logger.error({ position, cause }, 'gave up on sending an alert');
      return endDelivery(database, id);
    }
    if (failures === 0) logger.warn({ position, cause }, 'an alert was not taken, and will be sent again');
    return postponeDelivery(database, id, log.clock() + pauseMs);
  };

  return {
    name: 'webhook-sender',
    async run(stopping) {
      // What could not be recorded is still due. Failing the round keeps it from being posted again at once.
      const unrecorded = failure;
      failure = undefined;
      if (unrecorded) throw unrecorded;
      ended = new AbortController();
      for (const delivery of await dueDeliveries(database, log.clock(), [...underWay], AT_ONCE)) {
        underWay.add(delivery);
        void deliver(delivery, stopping)
          .catch((error: unknown) => (failure = error))
          .finally(() => {
            underWay.delete(delivery);
            ended.abort();
          });
      }
      await sleep(POLL_MS, undefined, { signal: ended.signal }).catch(() => undefined);
      return 0;
    },
  };
}

/** The jobs that post each threshold crossing, at least once. Tenants take turns, and a failure holds up no other alert. */
export const webhooks = (ledger: Ledger, settings: WebhookSettings): BackgroundJob[] => [
  following(ledger, alertReader(ledger)),
  sender(ledger, settings),
];
