import { availableParallelism } from 'node:os';
import { serveProcess } from '../support/process.js';
import { tcpProxy } from '../support/proxy.js';
import { ownKafka, ownPostgres, ownRedis, query } from '../support/servers.js';
import { Auditor, CHECKS } from './auditor.js';
import { auditBooks, recordTopic } from './books.js';
import { Callers } from './callers.js';
import { inflict } from './faults.js';
import { startNeighbours } from './neighbours.js';
import { POLICY, seeded } from './workload.js';

/** Three nodes on servers of their own. The first is behind proxies on every side. */
async function startSystem() {
  const [postgres, redis, kafka] = await Promise.all([
    // Frequent checkpoints keep each crash's recovery short.
    ownPostgres({ settings: { max_wal_size: '128MB' } }),
    ownRedis(),
    ownKafka(),
  ]);
  const proxies = { postgres: await tcpProxy(postgres.url), redis: await tcpProxy(redis.url) };
  const nodes = await Promise.all(
    [proxies, { postgres, redis }, { postgres, redis }].map((stores) =>
      serveProcess({
        EARMARK_DATABASE_URL: stores.postgres.url,
        EARMARK_REDIS_URL: stores.redis.url,
        EARMARK_KAFKA_BROKERS: kafka.brokers.join(),
      }),
    ),
  );
  return { postgres, redis, kafka, nodes, proxies: { ...proxies, http: await tcpProxy(nodes[0].url) } };
}

/** In this run's own database, the append stops refusing a batch that would pass a cap. */
async function removeGuard(databaseUrl) {
  const [{ source }] = await query(databaseUrl, "select pg_get_functiondef('earmark.append'::regproc) as source");
  if (!source.includes("'guard'")) throw new Error('earmark.append has no guard to remove.');
  await query(databaseUrl, source.replaceAll("'guard'", 'null'));
}

/** Traffic goes on until there have been both enough operations and enough faults, or the time is up. */
export async function chaos({ seed, operations, faults, seconds, lull = 0, guard = true, neighbours = true }) {
  const system = await startSystem();
  const { nodes, proxies } = system;
  const topicPath = await recordTopic(system.kafka.brokers);
  await nodes[1].setPolicy(POLICY);
  const { key } = await nodes[1].withKey({ role: 'service' });
  if (!guard) await removeGuard(system.postgres.url);
  // The first node is left out, since this thread runs its proxies.
  const stopNeighbours = neighbours ? await startNeighbours(nodes.slice(1)) : undefined;

  const startedMs = performance.now();
  const deadline = AbortSignal.timeout(seconds * 1000);
  const callers = new Callers([proxies.http.url, nodes[1].url, nodes[2].url], key, seed, deadline);
  const lullMs = neighbours ? lull * 1000 : 0;
  let inflicted;
  await Promise.all([
    inflict(system, callers, { count: faults, operations, lullMs, random: seeded(~seed), deadline }).then(
      (result) => (inflicted = result),
    ),
    callers.run(() => !inflicted || callers.operations.length < operations),
  ]);
  const trafficMs = performance.now() - startedMs;
  const { hostile, quiet } = (await stopNeighbours?.(inflicted.lulls)) ?? {};

  const auditor = new Auditor(callers);
  if (deadline.aborted) auditor.report('conduct', `the traffic was not done after ${seconds} s`);
  for (const surprise of [...callers.surprises, ...(hostile?.surprises ?? [])]) auditor.report('conduct', surprise);
  for (const refusal of quiet?.refusals ?? []) auditor.report('isolation', refusal);
  for (const { crashes, log } of nodes) if (crashes > 0) auditor.report('conduct', `a node crashed:\n${log}`);
  // Without the guard some holds are bound to leak, so they are not waited for long.
  await auditBooks(auditor, nodes, topicPath, guard ? undefined : 1000);
  return {
    seed,
    operations: callers.operations.length,
    admitted: callers.operations.filter(({ steps }) => steps[0].done).length,
    refusals: callers.refusals.length,
    ...callers.counts,
    events: auditor.head,
    faults: inflicted.counts,
    hostile,
    quiet,
    violations: auditor.violations,
    examples: auditor.examples,
    trafficMs,
    auditMs: performance.now() - startedMs - trafficMs,
  };
}

export const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

/** As Markdown. */
export function summary(run) {
  const n = (count) => count.toLocaleString('en-US');
  const table = (heading, rows) =>
    [heading, ['---', '---:'], ...rows].map((row) => `| ${row.join(' | ')} |`).join('\n');
  const faults = Object.keys(run.faults)
    .toSorted()
    .map((kind) => `${kind} ${run.faults[kind]}`);
  return [
    `Seed ${run.seed}, on ${availableParallelism()} cores: ${Math.round(run.trafficMs / 1000)} s of traffic, then ${Math.round(run.auditMs / 1000)} s of audit. Faults: ${faults.join(', ') || 'none'}.`,
    table(
      ['Run', 'Count'],
      [
        ['Operations', n(run.operations)],
        ['Operations admitted', n(run.admitted)],
        ['Refusals at a cap', n(run.refusals)],
        ['Commands sent, repeats included', n(run.sent)],
        ['Commands sent to two nodes at once', n(run.doubled)],
        ['Commands left in doubt, and sent again', n(run.unanswered)],
        ['Commands turned away with 503, and sent again', n(run.turnedAway)],
        ['Events', n(run.events)],
        ['Faults', n(sum(run.faults))],
      ],
    ),
    ...(run.quiet
      ? [
          table(
            ['Neighbours', 'Figure'],
            [
              ["Hostile tenant's requests answered", n(run.hostile.requests)],
              ['Megabytes in them', n(Math.round(run.hostile.megabytes))],
              ["Quiet tenant's reserves in the lulls", n(run.quiet.reserves)],
              [
                'Their median, p99 and longest, ms',
                [run.quiet.medianMs, run.quiet.p99Ms, run.quiet.longestMs].join(', '),
              ],
            ],
          ),
        ]
      : []),
    table(
      ['Check', 'Violations'],
      Object.entries(CHECKS).map(([check, name]) => [name, n(run.violations[check])]),
    ),
    ...run.examples,
  ].join('\n\n');
}
