// A tenant with a little ordinary traffic, in a thread of its own so that it times only the nodes.
import { parentPort, workerData } from 'node:worker_threads';

const { urls, serviceKey, readerKey } = workerData;
/** Requests start on time, whether or not earlier ones have been answered. */
const RESERVE_EVERY_MS = 25;
const READ_EVERY_MS = 250;
const READS = ['/v1/balances', '/v1/spend', '/v1/events?limit=10', '/v1/refusals', '/readyz'];

/** Each has a `status` once it is answered, which is 0 if its connection failed. */
const calls = [];

async function call(kind, url, body) {
  const sent = { kind, startMs: Date.now() };
  calls.push(sent);
  const headers = { authorization: `Bearer ${body ? serviceKey : readerKey}` };
  try {
    const answer = await fetch(url, { headers, ...(body && { method: 'POST', body: JSON.stringify(body) }) });
    const text = await answer.text();
    Object.assign(sent, { status: answer.status, detail: answer.ok ? undefined : text });
  } catch (error) {
    Object.assign(sent, { status: 0, detail: String(error.cause) });
  }
  sent.endMs = Date.now();
  return sent.status;
}

let reserves = 0;
setInterval(async () => {
  const id = reserves++;
  const url = `${urls[id % urls.length]}/v1/reservations`;
  const body = { operation_id: `${id}`, estimate: { cost: 0.001 }, subject: { user_id: `${id}` } };
  if ((await call('reserve', url, body)) === 201)
    await call('settle', `${url}/${id}/settle`, { usage: { cost: 0.001 } });
}, RESERVE_EVERY_MS);

let reads = 0;
setInterval(() => {
  const path = READS[reads % READS.length];
  void call(path, urls[reads++ % urls.length] + path);
}, READ_EVERY_MS);

parentPort.on('message', () => parentPort.postMessage(calls));
parentPort.postMessage('started');
