// A hostile tenant and a quiet one, who share two of the run's nodes.
import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import { atEndOfFile } from '../support/cleanup.js';

/** Starts a tenant's thread. Gives a function that stops it, and gives its report. */
async function startTenant(tenant_id, nodes) {
  const keyOf = async (role) => (await nodes[0].withKey({ role, tenant_id })).key;
  const workerData = {
    urls: nodes.map(({ url }) => url),
    serviceKey: await keyOf('service'),
    readerKey: await keyOf('reader'),
  };
  const worker = new Worker(new URL(`${tenant_id}.js`, import.meta.url), { workerData, execArgv: [] });
  atEndOfFile(() => worker.terminate());
  await once(worker, 'message');
  return async () => {
    worker.postMessage('report');
    const [report] = await once(worker, 'message');
    await worker.terminate();
    return report;
  };
}

/** Gives a function that stops both, and judges the quiet tenant's calls that lay within a lull between faults. */
export async function startNeighbours(nodes) {
  const stopHostile = await startTenant('hostile', nodes);
  const stopQuiet = await startTenant('quiet', nodes);
  return async (lulls) => {
    const [hostile, all] = await Promise.all([stopHostile(), stopQuiet()]);
    const lullOf = ({ startMs }) => lulls.find((lull) => startMs >= lull.startMs && startMs < lull.endMs);
    // A call that outlasts its lull may have met the next fault. It counts as slow, and not as refused.
    const calls = all
      .filter(lullOf)
      .map((call) => ({ ...call, ms: Math.min(call.endMs ?? Infinity, lullOf(call).endMs) - call.startMs }));
    const refused = calls.filter(
      (call) => call.endMs < lullOf(call).endMs && !(call.status >= 200 && call.status < 300),
    );
    const timesMs = calls
      .filter(({ kind }) => kind === 'reserve')
      .map(({ ms }) => ms)
      .toSorted((a, b) => a - b);
    const within = (share) => timesMs[Math.ceil(timesMs.length * share) - 1];
    return {
      hostile,
      quiet: {
        reserves: timesMs.length,
        answered: calls.filter(({ status }) => status).length,
        refusals: refused.map(({ kind, status, detail }) => `${kind} got ${status} ${detail}`),
        medianMs: within(0.5),
        p99Ms: within(0.99),
        longestMs: within(1),
      },
    };
  };
}
