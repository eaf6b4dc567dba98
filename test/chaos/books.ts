// Holds what Earmark publishes (its log, balances, spend and Kafka topic) against the auditor's own books.
import { spawn } from 'node:child_process';
import { closeSync, createReadStream, openSync } from 'node:fs';
import { join } from 'node:path';
import { StringDecoder } from 'node:string_decoder';
import { setTimeout as sleep } from 'node:timers/promises';
import { crc32 } from 'node:zlib';
import { tether } from '#stack/processes';
import { atEndOfFile } from '../support/cleanup.js';
import { tempDir } from '../support/servers.js';
import { NEIGHBOURS, TENANTS, usd } from './workload.js';

const PAGE = 10_000;
const SAMPLED_BALANCES = 200;
/** How long expiry, the rollups or the relay may go without getting further. */
const PATIENCE_MS = 30_000;
const SCOPES = { task: 'task_id', workflow: 'workflow_id', permits: 'user_id' };

const digestOf = (...fields) => crc32(JSON.stringify(fields));

/** The test broker keeps little, so kcat copies the topic to a file as it arrives. */
export async function recordTopic(brokers) {
  const path = join(await tempDir(), 'topic');
  const file = openSync(path, 'w');
  const settings = [
    'fetch.wait.max.ms=20',
    'fetch.error.backoff.ms=20',
    'topic.metadata.refresh.interval.ms=1000',
    'auto.offset.reset=earliest',
  ];
  const args = ['-b', brokers[0], '-C', '-t', 'earmark.events', '-o', 'beginning', '-q', '-u', '-E'];
  const kcat = spawn('kcat', [...args, ...settings.flatMap((setting) => ['-X', setting])], {
    stdio: ['ignore', file, 'ignore'],
  });
  closeSync(file);
  tether(kcat, 'SIGKILL');
  atEndOfFile(() => kcat.kill('SIGKILL'));
  return path;
}

/** Repeats the look until nothing is outstanding, or the number has stopped falling. */
async function outstanding(look, patienceMs = PATIENCE_MS) {
  let lowest = Infinity;
  for (let sinceMs = Date.now(); ; await sleep(200)) {
    const left = await look();
    if (left < lowest) [lowest, sinceMs] = [left, Date.now()];
    if (left === 0 || Date.now() - sinceMs > patienceMs) return left;
  }
}

const totalOf = (node, tenant) => node.balance('total', { tenant_id: tenant });

/** Gives a digest of each event, by position. */
async function auditLog(auditor, node) {
  const digests = [0];
  const read = async (after) => (await node.get('/v1/events', { after, limit: PAGE })).body.events;
  for (let page = read(0), events; (events = await page).length > 0;) {
    page = read(events.at(-1).position);
    for (const event of events) {
      auditor.read(event);
      digests[event.position] = digestOf(
        `earmark.${event.type}`,
        event.tenant_id,
        event.operation_id,
        event.time,
        event.data,
      );
    }
  }
  auditor.conclude();
  return digests;
}

async function auditBalances(auditor, node) {
  const counters = [...auditor.counters.values()];
  const stride = Math.ceil(counters.length / SAMPLED_BALANCES);
  const expected = [
    ...TENANTS.map((tenant) => ({ tenant, rule: 'total', level: auditor.spent.get(tenant) ?? 0 })),
    ...counters.filter(({ rule }, index) => rule === 'permits' || index % stride === 0),
  ];
  for (const { tenant, rule, scope, level } of expected) {
    const { used, held } = await node.balance(rule, {
      tenant_id: tenant,
      ...(rule in SCOPES && { [SCOPES[rule]]: scope }),
    });
    if (held !== '0' || used !== usd(level))
      auditor.report(
        'leaked',
        `${tenant} ${rule} ${scope} has used ${used} and held ${held}; it should be ${usd(level)} and 0`,
      );
  }
}

async function auditSpend(auditor, node) {
  let body;
  await outstanding(async () => {
    ({ body } = await node.get('/v1/spend', { from: '2020-01-01T00:00:00Z', group_by: 'tenant_id' }));
    return Math.max(0, auditor.head - (body.position ?? 0));
  });
  for (const [tenant, spent] of auditor.spent) {
    const cost = body.rows?.find((row) => row.tenant_id === tenant)?.cost;
    if (cost !== usd(spent)) auditor.report('rollups', `${tenant} has ${cost}, not ${usd(spent)}`);
  }
}

async function auditTopic(auditor, path, digests) {
  const seen = new Uint8Array(digests.length);
  let missing = auditor.head;
  let start = 0;
  let rest = '';
  const decoder = new StringDecoder();
  await outstanding(async () => {
    for await (const chunk of createReadStream(path, { start, highWaterMark: 1 << 20 })) {
      start += chunk.length;
      const lines = (rest + decoder.write(chunk)).split('\n');
      rest = lines.pop();
      for (const line of lines) {
        const { position, type, tenantid, subject, time, data } = JSON.parse(line);
        // The neighbours' queued commands and expiries go on after the log has been read.
        if (position > auditor.head && NEIGHBOURS.includes(tenantid)) continue;
        if (digests[position] !== digestOf(type, tenantid, subject, time, data))
          auditor.report('kafka', `position ${position} differs`);
        else if (!seen[position]) [seen[position], missing] = [1, missing - 1];
      }
    }
    return missing;
  });
  for (let position = 1; position <= auditor.head; position++)
    if (!seen[position]) auditor.report('kafka', `position ${position} is missing`);
}

/** Callers move on from a node that never recovers, so each is asked. */
async function auditRecovery(auditor, node) {
  let body;
  const unready = async () => Number(({ body } = await node.get('/readyz')).body.status !== 'ready');
  if (await outstanding(unready)) auditor.report('conduct', `a node did not recover: ${JSON.stringify(body.checks)}`);
}

export async function auditBooks(auditor, nodes, topicPath, expiryPatienceMs?) {
  for (const each of nodes) await auditRecovery(auditor, each);
  const node = nodes.at(-1);
  // Abandoned holds are left to expire.
  for (const tenant of TENANTS)
    await outstanding(async () => Number((await totalOf(node, tenant)).held), expiryPatienceMs);
  const digests = await auditLog(auditor, node);
  await Promise.all([auditBalances(auditor, node), auditSpend(auditor, node), auditTopic(auditor, topicPath, digests)]);
}
