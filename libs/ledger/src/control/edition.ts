import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { PolicyService } from './policy-changes.js';

/** It outlasts the lock of a node that was killed. A longer log is counted while the node serves under the earlier rules. */
const START_WAIT_MS = 15_000;
const RETRY_MS = 2000;

async function keepTrying(policies: PolicyService, logger: Logger, closing: AbortSignal): Promise<void> {
  for (let warned = false; !closing.aborted; warned = true) {
    try {
      await policies.upgrade();
      return logger.info('the log is counted, and the rules of this release are in force');
    } catch (error) {
      if (!warned && !closing.aborted)
        logger.warn({ cause: (error as Error).message }, 'counting the log for this release will be retried');
      await sleep(RETRY_MS, undefined, { signal: closing }).catch(() => undefined);
    }
  }
}

/** Brings a ledger of an earlier edition up to date. Nodes take turns, and each goes on where another was stopped. */
export async function upgradeEdition(policies: PolicyService, logger: Logger, closing: AbortSignal): Promise<void> {
  if (!policies.needsUpgrade) return;
  logger.info('counting the log for the rules of this release');
  await Promise.race([keepTrying(policies, logger, closing), sleep(START_WAIT_MS, undefined, { ref: false })]);
}
