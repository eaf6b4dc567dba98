import { randomUUID } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { Earmark } from '#client/earmark';
import { testNode } from '../support/node.js';

// No worker, which would expire a short lease during a stall.
export const service = await testNode({
  role: 'api',
  policy: {
    platform: { rules: [] },
    groups: { smart: ['gpt-5', 'gpt-5-mini'] },
    prices: [
      { model: 'prod-chat', per_million: { input_tokens: 10, output_tokens: 30 } },
      { model: 'deepseek-own', per_million: { input_tokens: 0.14, cache_read_tokens: 0.0028, output_tokens: 0.28 } },
    ],
  },
});

export const cost = (amount) => ({ estimate: { cost: amount } });
export const budget = (limit) => ({ id: 'budget', kind: 'budget', limit, window: 'lifetime' });
export const permits = (limit) => ({ id: 'permits', kind: 'concurrency', limit });

/** A new tenant with this policy, and a client of its own. `errors` collects what reaches `onError`. */
export async function tenant(policy = {}, options = {}) {
  const tenantId = randomUUID();
  const { status, body } = await service.call('PUT', `/v1/policy/tenants/${tenantId}`, policy);
  if (status !== 200) throw new Error(body.detail);
  const errors = [];
  const connect = (changes) => {
    const onError = (error) => errors.push(error);
    const client = new Earmark({ url: service.url, key: service.key, tenantId, onError, ...options, ...changes });
    onTestFinished(() => client.close(100));
    return client;
  };
  const balance = async () => (await connect({ url: service.url, journal: undefined }).balances())[0];
  return { earmark: connect(), connect, errors, balance };
}
