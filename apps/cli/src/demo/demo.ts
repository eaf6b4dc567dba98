import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import pino from 'pino';
import { DAY_MS, HOUR_MS } from '#domain/limits/window';
import { newSecret } from '#ledger/control/keys';
import { startNode } from '../node.js';
import { print } from '../output.js';
import { withProgress } from '../progress.js';
import { stopSignal } from '../stop-signal.js';
import { type Stores, withStores } from '../stores.js';
import { reconcileBills } from './bills.js';
import { demoPolicy } from './companies.js';
import { Traffic } from './traffic.js';

export interface DemoOptions {
  readonly port?: number;
  readonly days: number;
  readonly json?: boolean;
}

/** Older history is only ever looked at by the day, so it is written in fewer, larger steps. */
const stepMs = (ageMs: number): number => (ageMs > 2 * DAY_MS ? 4 * HOUR_MS : HOUR_MS / 2);

async function run(stores: Stores, options: DemoOptions, stopping: AbortSignal): Promise<void> {
  const key = newSecret();
  let pastMs: number | undefined = Math.floor(Date.now() / DAY_MS - options.days + 1) * DAY_MS;
  const node = await startNode({
    ...stores,
    logger: pino({ level: 'error', base: undefined }, pino.destination(2)),
    clock: () => pastMs ?? Date.now(),
    host: '127.0.0.1',
    port: options.port ?? 0,
    adminKey: () => key,
  });
  try {
    const { ledger, url } = node;
    await ledger.policies.change({ policy: demoPolicy(Date.now()) }, { author: 'demo' });
    const traffic = new Traffic(ledger);
    await withProgress('Writing days of history', async (progress) => {
      while (pastMs !== undefined && pastMs < Date.now() && !stopping.aborted) {
        const ageMs: number = Date.now() - pastMs;
        await traffic.burst(pastMs, Math.min(ageMs, stepMs(ageMs)));
        progress(Math.floor(options.days - ageMs / DAY_MS), options.days);
        pastMs += stepMs(ageMs) + Math.floor((Math.random() - 0.5) * 120_000);
      }
    });
    pastMs = undefined;
    if (stopping.aborted) return;
    await reconcileBills(ledger, await ledger.keys.authenticate(key));
    const link = `${url}/#key=${key}`;
    await print(options, { link, url, key }, () => [
      'The demo is running, with made-up companies and traffic. Open the console:',
      '',
      `  ${link}`,
      '',
      'Or try the commands, in another terminal:',
      '',
      `  export EARMARK_URL=${url} EARMARK_KEY=${key}`,
      '  earmark spend --group-by model',
      '',
      'Press Ctrl-C to stop. The ledger is then deleted.',
    ]);
    await traffic.flow(stopping);
  } finally {
    await node.close();
  }
}

/** It starts servers of its own and reads no setting, so it cannot write into a real ledger. */
export async function demo(options: DemoOptions): Promise<void> {
  const stopping = stopSignal();
  const folder = await mkdtemp(join(tmpdir(), 'earmark-demo-'));
  try {
    await withStores(folder, { disposable: true }, (stores) => run(stores, options, stopping));
  } finally {
    await rm(folder, { recursive: true, force: true, maxRetries: 5 });
  }
}
