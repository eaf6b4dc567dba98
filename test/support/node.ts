import { randomUUID } from 'node:crypto';
import pino from 'pino';
import { expect } from 'vitest';
import { startNode } from '../../apps/cli/src/node.js';
import { atEndOfFile } from './cleanup.js';
import { freshDatabase, sharedRedisUrl } from './servers.js';

export const ADMIN_KEY = 'emk_admin-key-for-tests';

/** A clock that moves only when told to. */
export function fakeClock(start = '2027-01-15T12:00:00Z') {
  let nowMs = Date.parse(start);
  return Object.assign(() => nowMs, {
    set: (time) => void (nowMs = Date.parse(time)),
    advance: (ms) => void (nowMs += ms),
  });
}

/**
 * Waits until Redis has all that a node in this process has to tell it. A write is answered without waiting for that,
 * so another node, or another connection to Redis, can otherwise overtake it.
 */
export async function published({ ledger }) {
  // Redis answers in order.
  await ledger.counters.highWaterMark();
}

/**
 * Calls a node over HTTP. Commands go to the tenant `acme` unless they name another, or the key is a bound one.
 * Each call ends by waiting for `afterwards`.
 */
export function api(url, key = ADMIN_KEY, tenant = { tenant_id: 'acme' }, afterwards?) {
  const call = async (method, path, body?, headers = {}) => {
    const response = await fetch(url + path, {
      method,
      headers: {
        authorization: `Bearer ${key}`,
        ...(body !== undefined && { 'content-type': 'application/json' }),
        ...headers,
      },
      body: body === undefined || typeof body === 'string' ? body : JSON.stringify(body),
    });
    const text = await response.text();
    await afterwards?.();
    const isJson = /json\b/.test(response.headers.get('content-type') ?? '');
    return { status: response.status, headers: response.headers, body: isJson ? JSON.parse(text) : text };
  };
  const get = (path, query = {}) => call('GET', `${path}?${new URLSearchParams(query)}`);
  const on =
    (verb) =>
    (id, body = {}) =>
      call('POST', `/v1/reservations/${encodeURIComponent(id)}/${verb}`, { ...tenant, ...body });
  const succeeded = async (answer) => {
    const { status, body } = await answer;
    expect(status, JSON.stringify(body)).toBeLessThan(300);
    return body;
  };
  const balances = async (attributes = {}) =>
    (await succeeded(get('/v1/balances', { ...tenant, ...attributes }))).balances;
  return {
    url,
    key,
    call,
    get,
    post: (path, body, headers?) => call('POST', path, body, headers),
    /** A number or a string is a cost. */
    reserve: (estimate, rest = {}) =>
      call('POST', '/v1/reservations', {
        ...tenant,
        operation_id: randomUUID(),
        estimate: typeof estimate === 'object' ? estimate : { cost: estimate },
        ...rest,
      }),
    attempt: on('attempts'),
    charge: on('charges'),
    settle: on('settle'),
    release: on('release'),
    extend: on('extend'),
    reservation: (id) => get(`/v1/reservations/${encodeURIComponent(id)}`, tenant),
    balances,
    balance: async (ruleId, attributes = {}) => (await balances(attributes)).find(({ rule_id }) => rule_id === ruleId),
    events: async (query = {}) => (await succeeded(get('/v1/events', { limit: 10_000, ...query }))).events,
    setPolicy: (policy) => succeeded(call('PUT', '/v1/policy', policy)),
    /** The same node through a new key. */
    withKey: async (body) =>
      api(url, (await succeeded(call('POST', '/v1/keys', body))).key, body.tenant_id ? {} : tenant),
  };
}

/** A policy in which `acme` has these rules, and the platform none. */
export const acme = (rules, rest = {}) => ({ platform: { rules: [] }, tenants: { acme: { rules } }, ...rest });

/**
 * A node in this process, on a new database unless `databaseUrl` is given. It is closed at the end of the file at the latest.
 * Takes any of `NodeSettings`, and a `policy` to start with.
 */
export async function testNode({ policy, ...given }: Record<string, any> = {}) {
  const settings = {
    databaseUrl: given.databaseUrl ?? (await freshDatabase()),
    redisUrl: sharedRedisUrl(),
    logger: pino({ level: process.env.EARMARK_LOG_LEVEL ?? 'error' }),
    host: '127.0.0.1',
    port: 0,
    adminKey: () => ADMIN_KEY,
    ...given,
  };
  const node = await startNode(settings);
  atEndOfFile(node.close);
  const client = api(node.url);
  if (policy) await client.setPolicy(policy);
  return {
    ...client,
    ...node,
    settings,
    /** Another node on the same stores and clock. */
    another: (changes = {}) => testNode({ ...settings, port: 0, ...changes }),
  };
}
