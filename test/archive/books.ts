import { execFile } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { dirname, join } from 'node:path';
import { Readable } from 'node:stream';
import { promisify } from 'node:util';
import pino from 'pino';
import { expect } from 'vitest';
import { Ledger } from '#ledger/ledger';
import { readerPositions } from '#postgres/readers';
import { findCommands } from '#stack/programs';
import { atEndOfFile } from '../support/cleanup.js';
import { acme } from '../support/node.js';
import { query, sharedRedisUrl, tempDir } from '../support/servers.js';
import { spent } from '../usage/events.js';

export const POLICY = acme([{ id: 'all', kind: 'budget', limit: 100, window: 'lifetime' }]);

export const run = promisify(execFile);

export const POSTGRES_BIN = dirname(findCommands(['pg_dump'])[0]);

/** Reports usage, for `acme` unless the data names another tenant. */
export async function use(node, cost, time?, data = {}) {
  const event = spent(randomUUID(), cost, { time, data: { tenant_id: 'acme', usage: { cost }, ...data } });
  const { status, body } = await node.post('/v1/usage', event, { 'content-type': 'application/cloudevents+json' });
  expect(status, JSON.stringify(body)).toBe(200);
}

/** A whole operation. */
export async function spend(node, cost, rest = {}) {
  const { status, body } = await node.reserve(cost, rest);
  expect(status, JSON.stringify(body)).toBe(201);
  expect((await node.settle(body.operation_id, { usage: { cost } })).status).toBe(200);
}

export const close = (node, month) => node.post(`/v1/months/${month}/close`);
export const statements = async (node, month) => (await node.get(`/v1/months/${month}/statements`)).body;

export async function exported(node, parameters = '') {
  const response = await fetch(`${node.url}/v1/exports/events${parameters}`, {
    headers: { authorization: `Bearer ${node.key}` },
  });
  expect(response.status).toBe(200);
  return response.text();
}

/** Waits until Kafka has all of the log. */
export function relayed(node) {
  const lag = async () =>
    (await readerPositions(node.ledger.database, ['relay'])).map((one) => one.head - one.position);
  return expect.poll(lag).toEqual([0]);
}

export const bytes = (text) => Readable.from([Buffer.from(text)]);

export const storedEvents = (url) =>
  query(
    url,
    'select position, time, version, schema_version, type, tenant_id, operation_id, data::text from earmark.events order by 1',
  );

export const ledgerRow = async (url) =>
  (await query(url, 'select id, epoch::float8, lost_position::float8 from earmark.ledger'))[0];

/** As a command that works on the stores opens it. */
export async function openLedger({ databaseUrl, redisUrl = sharedRedisUrl(), clock = undefined as any }) {
  const ledger = await Ledger.open({ databaseUrl, redisUrl, clock, logger: pino({ level: 'silent' }) });
  atEndOfFile(() => ledger.close());
  return ledger;
}

/** Takes a pg_dump, and gives a function that restores it over the same database, with any nodes left running. */
export async function backUp(url) {
  const file = join(await tempDir(), 'earmark.dump');
  await run(join(POSTGRES_BIN, 'pg_dump'), ['--format=custom', `--file=${file}`, url]);
  const options = ['--clean', '--if-exists', '--single-transaction', `--dbname=${url}`, file];
  // Dropping tables under a running node can deadlock, which undoes the whole restore.
  return () => expect.poll(() => run(join(POSTGRES_BIN, 'pg_restore'), options)).toBeTruthy();
}

export const tamper = (url, sql) =>
  query(
    url,
    `alter table earmark.events disable trigger append_only; ${sql}; alter table earmark.events enable trigger append_only`,
  );
