import type { Ledger } from '../ledger.js';
import { digestLog } from '../archive/log-digest.js';
import type { Verifier } from './verifier.js';

/** The log still has the digest of every closed month. Digests are of the stored text, so this scans the log separately. */
export function closesVerifier({ database, log }: Ledger): Verifier {
  return {
    read: () => undefined,
    async *findings() {
      for (const { month, position } of (await digestLog(database, log.control.closes)).altered) {
        const message = `The log up to position ${position} has been altered since ${month} was closed: its digest differs.`;
        yield { check: 'digest', message, month, position };
      }
    },
  };
}
