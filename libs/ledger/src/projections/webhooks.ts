import { setTimeout as sleep } from 'node:timers/promises';
import { Webhook } from 'standardwebhooks';
import type { StoredEvent } from '#contracts/events';
import { cloudEventText, type OutgoingEvent } from '#contracts/outgoing-event';
import { rowOf } from '#contracts/upcast';
import { DAY_MS } from '#domain/limits/window';
import { readEvents } from '#postgres/read-events';
import type { Ledger } from '../ledger.js';
import type { LogReader } from './log-reader.js';

export interface WebhookSettings {
  readonly url: string;
  readonly secret: string;
  /** The pauses between tries. */
  readonly retriesMs?: readonly number[];
  readonly timeoutMs?: number;
}

const RETRIES_MS = [500, 2000, 10_000, 30_000, 120_000];
const TIMEOUT_MS = 10_000;
const AT_ONCE = 32;
/** A webhook that is set on an old ledger is not sent its history. */
const MAX_AGE_MS = DAY_MS;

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

/** Posts each threshold crossing, at least once, signed as Standard Webhooks asks. */
export function webhooks({ database, log, logger }: Ledger, settings: WebhookSettings): LogReader {
  const { url, secret, retriesMs = RETRIES_MS, timeoutMs = TIMEOUT_MS } = settings;
  const signer = new Webhook(secret);

  /** Gives what went wrong, if anything did. */
  const post = async (id: string, body: string, stopping: AbortSignal): Promise<string | undefined> => {
    const now = new Date();
    const headers = {
      'content-type': 'application/json',
      'webhook-id': id,
      'webhook-timestamp': String(Math.floor(now.getTime() / 1000)),
      'webhook-signature': signer.sign(id, now, body),
    };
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
  };

  const deliver = async (event: StoredEvent, stopping: AbortSignal): Promise<void> => {
    const origin = { ledgerId: log.id, epoch: log.epoch, head: event.position };
    const sent = JSON.parse(cloudEventText(rowOf(event, event.position), origin)) as OutgoingEvent;
    const [id, body] = [`${log.id}-${sent.id}`, JSON.stringify({ ...sent, timestamp: sent.time })];
    let cause = await post(id, body, stopping);
    for (const pauseMs of retriesMs) {
      if (cause === undefined) return;
      await sleep(pauseMs, undefined, { signal: stopping });
      cause = await post(id, body, stopping);
    }
    if (cause !== undefined) logger.error({ position: event.position, cause }, 'gave up on sending an alert');
  };

  return {
    name: 'webhooks',
    maxStep: 50_000,
    gatherMs: 250,
    async step(range, stopping) {
      const { events: alerts, position } = await readEvents(database, {
        ...range,
        types: ['ThresholdCrossed'],
        limit: AT_ONCE,
      });
      stopping.throwIfAborted();
      const recent = alerts.filter(({ timeMs }) => timeMs > log.clock() - MAX_AGE_MS);
      await Promise.all(recent.map((alert) => deliver(alert, stopping)));
      return position;
    },
  };
}
