// A tenant that sends the largest, slowest and most numerous requests that its keys allow. It runs in a thread of its own.
import { Agent, request } from 'node:http';
import { constants, setPriority } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { parentPort, workerData } from 'node:worker_threads';

// A real tenant would not make its requests on the nodes' own cores. On Linux a priority is the thread's alone.
if (process.platform === 'linux') setPriority(constants.priority.PRIORITY_LOW);

const { urls, serviceKey, readerKey } = workerData;
const agent = new Agent({ keepAlive: true });
const MAX_BODY = 16 << 20;
/** The largest writes are new this often, and repeats in between, so that the log stays small enough to audit. */
const NEW_EVERY_MS = 15_000;

const counts = { requests: 0, megabytes: 0, statuses: {} };
const surprises = new Set();
let serial = 0;

const many = (count, itemOf) => Array.from({ length: count }, (_, index) => itemOf(index));
const named = (count, prefix, value) => Object.fromEntries(many(count, (index) => [`${prefix}${index}`, value(index)]));
const longText = (seed) => `${seed}`.padEnd(12, '-') + '語'.repeat(244);
const longDimensions = (seed) => named(32, 'd', (index) => longText(`${seed}.${index}`));
const bytesOf = (value) => Buffer.from(JSON.stringify(value));

/** Settles when the answer has ended, or has gone unread for `unreadMs`. */
function send(path, body, { node = serial++, unreadMs = 0 } = {}) {
  const key = body || path.startsWith('reservations') ? serviceKey : readerKey;
  const bytes = body && (Buffer.isBuffer(body) ? body : bytesOf(body));
  const options = { agent, method: body ? 'POST' : 'GET', headers: { authorization: `Bearer ${key}` } };
  return new Promise((resolve) => {
    const sent = request(`${urls[node % urls.length]}/v1/${path}`, options, (answer) => {
      const { statusCode: status } = answer;
      counts.requests++;
      counts.megabytes += (bytes?.length ?? 0) / 2 ** 20;
      counts.statuses[status] = (counts.statuses[status] ?? 0) + 1;
      if (status === 500) surprises.add(`the hostile tenant got a 500 from ${path.slice(0, 60)}`);
      answer.on('close', resolve).on('error', resolve);
      if (unreadMs) setTimeout(() => resolve(sent.destroy()), unreadMs);
      else answer.resume();
    });
    // A node may be down.
    sent.on('error', () => setTimeout(resolve, 100)).end(bytes);
  });
}

/** As many items as a body holds. */
function filled(most, itemOf) {
  return many(Math.min(most, Math.floor(MAX_BODY / (bytesOf(itemOf(most)).length + 100))), itemOf);
}

function renewed(bodyOf) {
  let [body, madeMs] = [undefined, -Infinity];
  return () => {
    if (performance.now() > madeMs + NEW_EVERY_MS) [body, madeMs] = [bytesOf(bodyOf(serial++)), performance.now()];
    return body;
  };
}

const largest = (id) => ({ dimensions: longDimensions(id), metadata: { note: '語'.repeat(8100) } });
const reserve = (id, rest) => ({
  command: 'reserve',
  operation_id: id,
  estimate: { cost: 0.001 },
  subject: { user_id: id },
  ...rest,
});
const usageEvent = (id, data) => ({ specversion: '1.0', type: 'usage', source: 'hostile', id, data });

const largestBatch = renewed((round) => ({
  commands: filled(1000, (index) => reserve(`large-${round}-${index}`, largest(index))),
}));
const largestUsage = renewed((round) =>
  filled(10_000, (index) => usageEvent(`large-${round}-${index}`, { usage: { cost: 1 }, ...largest(index) })),
);
const mostUsage = renewed((round) =>
  many(10_000, (index) => usageEvent(`many-${round}-${index}`, { usage: { cost: 1, [`r${round}_${index}`]: 1 } })),
);
const mostResources = bytesOf(usageEvent('resources', { usage: named(1_300_000, 'r', () => 1) }));
const widestReport = bytesOf({ provider_usage: named(300_000, 'k', () => 0) });

/** One node writes a long operation, and the other has to load it to end it. */
async function longOperation(stepOf, steps) {
  const [id, node] = [`long-${serial}`, serial++];
  const commands = many(steps, (index) => ({ operation_id: id, ...stepOf(index) }));
  await send('batch', { commands: [reserve(id), ...commands] }, { node });
  for (const endMs = performance.now() + NEW_EVERY_MS; performance.now() < endMs;) {
    await send('batch', { commands: many(20, () => ({ command: 'release', operation_id: id })) }, { node: node + 1 });
    await send(`reservations/${id}`);
  }
}

const SLOW_READS = [
  'events?limit=10000',
  'events?limit=10000&type=HaltLifted',
  `spend?group_by=operation_id,${many(11, (index) => `d${index}`)}&limit=100000`,
  'spend?group_by=operation_id,model,user_id&interval=hour&format=csv&limit=100000',
  'refusals?group_by=user_id,model,d0,d1&limit=10000',
  'balances?user_id=1',
];

/** How many connections do each thing, over and over. */
const ATTACKS = [
  [2, () => send('batch', largestBatch())],
  [2, () => send('usage', largestUsage())],
  [1, () => send('usage', mostUsage())],
  [1, () => send('usage', mostResources)],
  [1, () => send('reservations/none/settle', widestReport)],
  [
    1,
    () =>
      longOperation(
        (index) => ({ command: 'attempt', attempt_id: `a${index}`, dimensions: longDimensions(index) }),
        99,
      ),
  ],
  [1, () => longOperation((index) => ({ command: 'extend', ttl_ms: 600_000 + index * 1000 }), 999)],
  // Each has a model and a user that no cache has seen.
  [
    200,
    () =>
      send('reservations', {
        operation_id: `small-${serial}`,
        estimate: { input_tokens: 1, cost: 0.001 },
        dimensions: { model: `model-${serial}` },
        subject: { user_id: `${serial}` },
      }),
  ],
  // These wait for permits that are never given back.
  [
    24,
    () => {
      const waits = { subject: { user_id: `waiter-${serial % 12}` }, wait_ms: 30_000, ttl_ms: 3_600_000 };
      return send('batch', { commands: many(1000, (index) => reserve(`wait-${serial}-${index}`, waits)) });
    },
  ],
  [300, () => send(SLOW_READS[Math.floor(serial / urls.length) % SLOW_READS.length])],
  [30, () => send('events?limit=10000', undefined, { unreadMs: 10_000 })],
];

async function repeat(attack) {
  await sleep(Math.random() * 500);
  for (;;) await attack();
}

for (const [connections, attack] of ATTACKS) many(connections, () => repeat(attack));
parentPort.on('message', () => parentPort.postMessage({ ...counts, surprises: [...surprises] }));
parentPort.postMessage('started');
