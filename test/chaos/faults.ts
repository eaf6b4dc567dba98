import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { redisCall } from '../support/servers.js';

/** Longer than Earmark waits for any store. */
const LONG_MS = 3200;
const LONG_ONE_IN = 8;
/** At least this much between two faults, so that traffic meets each of them. */
const SPACING_MS = 700;
/** There is a lull after every so many faults, and after the last. */
const LULL_EVERY = 6;

async function pause(server, ms) {
  server.pause();
  await sleep(ms);
  server.resume();
}

async function crash(server) {
  await server.kill();
  await server.restart();
}

/** A node does not start while Postgres is away, so it is tried again, as a supervisor would. */
async function crashNode(node, deadline) {
  await node.stop('SIGKILL');
  while (
    !(await node.start().then(
      () => true,
      () => deadline.aborted,
    ))
  );
}

/** Each fault's target, which suffers one at a time, and how to inflict it. */
function faultsOn({ postgres, redis, kafka, proxies }, node, ms, deadline, timeUp) {
  const lose = (proxy, text) => [proxy, () => Promise.race([proxy.loseReplyTo(text), timeUp])];
  return {
    'node killed': [node, () => crashNode(node, deadline)],
    'node paused': [node, () => pause(node, ms)],
    'Postgres killed': [postgres, () => crash(postgres)],
    'Postgres paused': [postgres, () => pause(postgres, ms)],
    'Redis killed': [redis, () => crash(redis)],
    'Redis paused': [redis, () => pause(redis, ms)],
    'Redis flushed': [redis, () => redisCall(redis.url, 'flushdb')],
    'Redis rolled back': [
      redis,
      () =>
        redisCall(redis.url, 'save')
          .then(() => sleep(Math.min(ms, 500)))
          .then(() => crash(redis)),
    ],
    'Kafka paused': [kafka, () => pause(kafka, ms)],
    'commit reply lost': lose(proxies.postgres, 'fingerprint'),
    'Redis reply lost': lose(proxies.redis, ':admit:'),
    'HTTP reply lost': lose(proxies.http, 'POST /v1/batch'),
  };
}

/** Begins once every node is ready again. The callers rest, or they would take the machine's cores. Gives its start and its end. */
async function lull({ nodes }, callers, lullMs, deadline) {
  const isReady = (node) =>
    node.get('/readyz').then(
      ({ body }) => body.status === 'ready',
      () => false,
    );
  callers.resting = true;
  while (!deadline.aborted && !(await Promise.all(nodes.map(isReady))).every(Boolean)) await sleep(100);
  const startMs = Date.now();
  await sleep(lullMs);
  callers.resting = false;
  return { startMs, endMs: Date.now() };
}

/**
 * Inflicts every kind in turn, in a shuffled order, spread evenly over the callers' `operations`. Faults on
 * different targets overlap. Gives how many of each kind there were, and the lulls between them.
 */
export async function inflict(system, callers, { count, operations, lullMs, random, deadline }) {
  const counts = {};
  const lulls = [];
  const busy = new Map();
  const timeUp = once(deadline, 'abort');
  const reach = async (share) => {
    while (callers.operations.length < share * operations && !deadline.aborted) await sleep(10);
  };
  let deck = [];
  for (let index = 0; index < count && !deadline.aborted; index++) {
    const ms = random(LONG_ONE_IN) === 0 ? LONG_MS : 100 + random(600);
    const faults = faultsOn(system, system.nodes[random(system.nodes.length)], ms, deadline, timeUp);
    if (deck.length === 0) deck = Object.keys(faults);
    const [kind] = deck.splice(random(deck.length), 1);
    const [target, run] = faults[kind];
    if (index > 0 && index % LULL_EVERY === 0) {
      await Promise.all(busy.values());
      lulls.push(await lull(system, callers, lullMs, deadline));
    }
    await reach((index + 0.5) / count);
    await Promise.all([busy.get(target), sleep(SPACING_MS)]);
    busy.set(target, run());
    counts[kind] = (counts[kind] ?? 0) + 1;
  }
  await Promise.all(busy.values());
  await reach(1);
  lulls.push(await lull(system, callers, lullMs, deadline));
  return { counts, lulls };
}
